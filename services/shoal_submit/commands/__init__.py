"""The commands: each is a table of options and a function."""
