"""Published checkpoints to our networks. No reader here runs code from a file."""
