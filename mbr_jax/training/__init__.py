"""One training loop, and the translation models that it trains."""
