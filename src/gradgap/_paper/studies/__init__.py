"""Experiments beyond the paper's. Each asks one question, over several seeds."""
