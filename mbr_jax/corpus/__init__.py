"""From bitext to token ids on disk."""
