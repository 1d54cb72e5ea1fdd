"""Means with standard errors, and Welch's interval for their sum or difference."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import stdtrit

TAIL = 0.025
"""The chance that a 95% interval lies wholly above the truth."""


class Mean(NamedTuple):
    value: float
    error: float
    """The standard error."""
    freedom: float
    """The degrees of freedom of that error."""
    rows: float


def alike_in_spread(first: Mean, second: Mean) -> tuple[Mean, Mean]:
    """Both means, with the one of fewer rows taken to vary at least as much per row as the other.

    A few large values make most of a loss or a gradient. A small sample that happens to have none
    of them would look surer than it is.
    """
    if first.rows == second.rows:
        return first, second
    few, many = sorted((first, second), key=lambda mean: mean.rows)
    borrowed = many.error * math.sqrt(many.rows / few.rows)
    return few._replace(error=max(few.error, borrowed)), many


def reach(means: Sequence[Mean], tail: float) -> float:
    """How far the independent errors of ``means`` add up to, but for a chance of ``tail``."""
    error = math.hypot(*(mean.error for mean in means))
    if not error:
        return 0.0
    freedom = 1 / sum((mean.error / error) ** 4 / mean.freedom for mean in means)
    return float(stdtrit(freedom, 1 - tail)) * error
