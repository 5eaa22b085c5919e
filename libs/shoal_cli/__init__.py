"""The `shoal` command, and the cluster that it runs on one host."""
