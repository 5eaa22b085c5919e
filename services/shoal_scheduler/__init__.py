"""The scheduler: it makes every decision, and is the only writer of the log."""
