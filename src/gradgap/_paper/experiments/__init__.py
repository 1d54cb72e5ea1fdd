"""The paper's recipes and models, and a training loop that uses gradgap as any user would."""
