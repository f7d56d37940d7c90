"""The Python interface. `mbr_jax` exports its public names."""
