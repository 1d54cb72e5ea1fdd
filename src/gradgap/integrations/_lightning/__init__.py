"""How a Lightning trainer reads its data and calls its loss, for the callback to do the same."""
