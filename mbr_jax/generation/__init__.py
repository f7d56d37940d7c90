"""Sampling and beam search, over one jitted step of the decoder."""
