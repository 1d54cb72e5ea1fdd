"""``gradgap reproduce``: the paper's experiments, from the request to the figures."""
