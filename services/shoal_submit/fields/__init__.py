"""Output fields: one row each, in a table for each command."""
