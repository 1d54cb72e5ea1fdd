"""Training code that the demo, ``check`` and the paper's experiments share."""
