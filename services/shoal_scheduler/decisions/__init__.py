"""Requests and the time go in, events come out. Nothing here does I/O or reads a clock."""
