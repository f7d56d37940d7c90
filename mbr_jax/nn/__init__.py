"""One attention, one encoder and one encoder-decoder. Model families are configuration."""
