"""NATS, used with care: the connection, the log, stored payloads, and calls that are retried."""
