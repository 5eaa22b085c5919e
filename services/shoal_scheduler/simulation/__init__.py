"""The real scheduler, on virtual time."""
