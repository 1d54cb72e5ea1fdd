"""How a transformers Trainer reads its data and calls its loss, for the callback to do the same."""
