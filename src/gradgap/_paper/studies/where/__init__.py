"""Studies of whether the rankings of sources, layers and groups point at a known cause."""
