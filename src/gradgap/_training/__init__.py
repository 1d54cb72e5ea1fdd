"""The training loop, objectives and layers that the demo, ``check`` and the paper share."""
