"""Means with standard errors, and Welch's interval for their sum or difference."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradgap._evidence import Floats

TAIL = 0.025
"""The chance that a 95% interval lies wholly above the truth."""

_EPSILON = float(np.finfo(float).eps)


class Mean(NamedTuple):
    """An estimated mean, and how well it is known."""

    value: float
    error: float
    """The standard error."""
    freedom: float
    """The degrees of freedom of that error."""
    rows: float
    """The number of rows that it is from."""


def cluster_mean(totals: Floats, counts: Floats, rows: float) -> Mean:
    """Return ``totals.sum() / counts.sum()`` with its cluster-robust standard error.

    Each entry of the two arrays is one independent cluster of rows.
    """
    count = counts.sum()
    value = totals.sum() / count
    shares = counts / count
    # A large cluster draws the mean toward itself, which hides that share of its deviation.
    visible = np.sqrt(np.maximum(1 - shares, _EPSILON))
    error = norm((totals - value * counts) / count / visible)
    clusters = float(1 / shares.dot(shares))
    return Mean(float(value), error, max(clusters - 1, 1.0), rows)


def with_extremes(
    totals: Floats, counts: Floats, extremes: Sequence[float]
) -> tuple[Floats, Floats]:
    """Add a made-up cluster of average size for each of ``extremes``, with that as its mean.

    Without those, ten right answers would prove an error rate of exactly 0.
    """
    sizes = np.full(len(extremes), counts.mean())
    return np.concatenate([totals, sizes * extremes]), np.concatenate([counts, sizes])


def alike_in_spread(first: Mean, second: Mean) -> tuple[Mean, Mean]:
    """Raise the smaller sample's standard error to at least what the larger one's spread implies.

    Returns both means, in any order.

    A few large values make most of a loss or a gradient. A small sample that happens to have none
    of them would look more certain than it is.
    """
    if first.rows == second.rows:
        return first, second
    small, large = sorted((first, second), key=lambda mean: mean.rows)
    least_error = large.error * math.sqrt(large.rows / small.rows)
    return small._replace(error=max(small.error, least_error)), large


def margin(means: Sequence[Mean], tail: float) -> float:
    """Return half the width of Welch's interval for a sum or difference of independent means.

    ``tail`` is the chance that the interval lies wholly on one given side of the truth.
    """
    error = math.hypot(*(mean.error for mean in means))
    if error == 0:
        return 0.0
    freedom = 1 / sum((mean.error / error) ** 4 / mean.freedom for mean in means)
    return t_quantile(freedom, 1 - tail) * error


def t_quantile(freedom: float, probability: float) -> float:
    """Return a quantile of Student's t distribution."""
    # SciPy takes longer to import than most stored runs take to open, and few of them need it.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))


def norm(values: Floats) -> float:
    """Return the Euclidean norm. Nothing is squared, since tiny values would round to zero."""
    return float(np.hypot.reduce(values, initial=0))
