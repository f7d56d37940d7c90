"""Text to token ids and back. Special tokens are added by whoever lays out the network's input."""
