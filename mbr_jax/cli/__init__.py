"""The `mbr-jax` command. Only this package reads arguments, gin files or the environment."""
