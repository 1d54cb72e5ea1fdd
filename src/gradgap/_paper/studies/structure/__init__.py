"""Models that are built to meet the paper's requirement, beside their standard twins."""

SEEN_UP_TO = 1.25
"""The ratio up to which ``check_structure`` calls inputs seen."""
