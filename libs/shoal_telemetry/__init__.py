"""Structured logs, and the trace context that messages carry."""
