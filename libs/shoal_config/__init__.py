"""A cluster's description, and the reader of the slurm.conf that it comes from."""
