"""The submit service: it knows who is calling, and parses and prints for the Slurm commands."""
