"""Studies of ``gradgap.implicit_bias``: which fit gradient descent picks, and how good it is."""
