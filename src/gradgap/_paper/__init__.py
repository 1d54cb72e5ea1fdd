"""The paper's experiments and our studies. Only ``gradgap reproduce`` imports this."""
