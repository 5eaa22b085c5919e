"""Slurm's small languages: host lists, times, sizes, task sets, dependencies, constraints, options.

Parsers raise ValueError, with a message that names the cause in words a user can act on.
"""
