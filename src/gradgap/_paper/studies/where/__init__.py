"""Whether layers, groups and sources point at a cause that was planted, or is known."""
