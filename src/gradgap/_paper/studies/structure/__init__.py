"""Studies of models built to meet the paper's structural requirement, beside standard ones."""
