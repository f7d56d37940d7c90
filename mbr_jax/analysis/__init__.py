"""Statistics of scores and ratings. Nothing here runs a network."""
