"""Studies of ``diagnose``: each plants a cause, and compares the answer with real retraining."""
