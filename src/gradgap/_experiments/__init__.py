"""Models, and a training loop that uses gradgap as any user would."""
