"""Estimates the drop: how much worse the model scores on the held-out data than on the control.

The rows count as samples of their populations, so an interval has width even if all were scored.
"""

import math
from collections.abc import Mapping

import numpy as np

from gradgap._evidence import CONTROL, HELD_OUT, Sample, Scores
from gradgap._results import Estimate
from gradgap._stats.intervals import Range
from gradgap._stats.means import (
    TAIL,
    Mean,
    alike_in_spread,
    cluster_mean,
    margin,
    t_quantile,
    with_extremes,
)

_OF_RATES = Range(-1.0, 1.0)
_UNBOUNDED = Range(-math.inf, math.inf)

UNKNOWN = _UNBOUNDED.unresolved()
"""The drop of a model that could not be scored."""

# Means that differ by this share of their size may differ by float32's rounding alone.
_ROUNDING = 1e-6

# A drop is settled once its interval reaches no further than one of these from its value.
_SETTLED_SHARE_OF_DROP = 1 / 3
_SETTLED_RATE = 0.01
_SETTLED_SHARE_OF_MEAN = 0.02


def drop(scores: Mapping[str, Scores], metric: str | None, *, among: int = 1) -> Estimate | None:
    """Estimate the drop, which is above 0 if the model does worse on the held-out data.

    With a ``metric`` it is the control's mean minus the held-out one, and without one the held-out
    loss minus the control's. The interval has Bonferroni's correction for ``among`` comparisons.
    Returns ``None`` unless both data sets were scored.
    """
    if HELD_OUT not in scores or CONTROL not in scores:
        return None
    first = _without_empty_units(scores[CONTROL])
    second = _without_empty_units(scores[HELD_OUT])
    if metric is None:
        first, second = second, first
    if first.rate and second.rate:
        within, interval = _OF_RATES, _difference_of_rates
    else:
        within, interval = _UNBOUNDED, _difference_of_means
    if not (_has_error_bar(first) and _has_error_bar(second)):
        return within.unresolved()
    low, high = interval(first, second, TAIL / among)
    if not within.is_narrow(low, high):
        return within.unresolved()
    return Estimate(_average(first) - _average(second), low, high, resolved=True)


def losses_as_scores(samples: Mapping[str, Sample]) -> dict[str, Scores]:
    """Turn the losses of a probe's own chunks into scores, for a probe that has no others."""
    return {
        name: Scores(sample.loss_sums, sample.counts, sample.drawn)
        for name, sample in samples.items()
        if name in (HELD_OUT, CONTROL)
    }


def is_settled(scores: Mapping[str, Scores], metric: str | None) -> bool:
    """Return whether the drop is known well enough that scoring more rows is needless.

    That is so if it is known to a third of its size, or to one point of a rate, or to 2% of the
    control's mean. It is also so without a control.
    """
    estimate = drop(scores, metric)
    if estimate is None:
        return True
    if estimate.value is None:
        return False
    if scores[HELD_OUT].rate and scores[CONTROL].rate:
        negligible = _SETTLED_RATE
    else:
        negligible = _SETTLED_SHARE_OF_MEAN * abs(_average(_without_empty_units(scores[CONTROL])))
    half_width = (estimate.high - estimate.low) / 2
    return half_width <= max(_SETTLED_SHARE_OF_DROP * abs(estimate.value), negligible)


def mean_scores(scores: Mapping[str, Scores]) -> dict[str, float]:
    """Return the mean metric or loss of each data set that has a finite one."""
    means = {}
    for name, units in scores.items():
        counted = _without_empty_units(units)
        if len(counted.counts) > 0:
            means[name] = _average(counted)
    return {name: mean for name, mean in means.items() if math.isfinite(mean)}


def _without_empty_units(scores: Scores) -> Scores:
    kept = scores.counts > 0
    return Scores(scores.totals[kept], scores.counts[kept], scores.rows[kept], scores.rate)


def _has_error_bar(scores: Scores) -> bool:
    return len(scores.counts) > 1 and bool(np.isfinite(scores.totals).all())


def _average(scores: Scores) -> float:
    return float(scores.totals.sum() / scores.counts.sum())


def _mean(scores: Scores) -> Mean:
    return cluster_mean(scores.totals, scores.counts, float(scores.rows.sum()))


def _difference_of_means(first: Scores, second: Scores, tail: float) -> tuple[float, float]:
    a = _mean(first)
    b = _mean(second)
    half_width = margin(alike_in_spread(a, b), tail) + _ROUNDING * max(abs(a.value), abs(b.value))
    difference = a.value - b.value
    return difference - half_width, difference + half_width


def _difference_of_rates(first: Scores, second: Scores, tail: float) -> tuple[float, float]:
    """Combine each rate's own interval, as Newcombe (1998) does."""
    a = _average(first)
    b = _average(second)
    a_low, a_high = _rate_interval(first, tail)
    b_low, b_high = _rate_interval(second, tail)
    low = a - b - math.hypot(a - a_low, b_high - b)
    high = a - b + math.hypot(a_high - a, b - b_low)
    return low, high


def _rate_interval(scores: Scores, tail: float) -> tuple[float, float]:
    """Clopper and Pearson's interval, for as many independent rows as give the same variance.

    That is the method of Korn and Graubard (1998). The variance includes one made-up unit that is
    all wrong and one that is all right, since clusters without errors cannot show how errors bunch.
    """
    from scipy.special import betaincinv, ndtri  # imported late for the reason in t_quantile

    totals, counts = with_extremes(scores.totals, scores.counts, (0, 1))
    padded = cluster_mean(totals, counts, float(scores.rows.sum()))
    rows = padded.value * (1 - padded.value) / padded.error**2
    if scores.rows.max() > 1:  # the variance is itself an estimate, from few clusters
        rows *= (float(ndtri(tail)) / t_quantile(padded.freedom, tail)) ** 2
    rows = min(rows, padded.rows)

    right = _average(scores) * rows
    wrong = rows - right
    low, high = 0.0, 1.0
    if right > 0:
        low = float(betaincinv(right, wrong + 1, tail))
    if wrong > 0:
        high = float(betaincinv(right + 1, wrong, 1 - tail))
    return low, high
