"""``gradgap demo``: its data, its models and its story."""
