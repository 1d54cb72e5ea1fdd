"""What helps: re-weighting the training sources, and a check of the model's structure."""
