"""The paper's experiments: their recipes, data and models, how one is run, and its figures."""
