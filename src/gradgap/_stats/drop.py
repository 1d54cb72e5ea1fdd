"""The drop: how much worse the model scores on the held-out data than on the control.

The rows count as samples of their populations, so an interval has width even if all were scored.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from gradgap._evidence import CONTROL, HELD_OUT, Floats, Scores
from gradgap._results import Estimate
from gradgap._stats.intervals import Range

_RATE, _ANY = Range(-1.0, 1.0), Range(-math.inf, math.inf)

_TAIL = 0.025
"""The chance that a 95% interval lies wholly above the truth."""

_ROUNDING = 1e-6
"""Means that differ by this share of their size may differ by float32's rounding alone."""

# An interval needs no more rows if it reaches no further than this from its value.
_SHARE_OF_DROP, _POINTS, _SHARE_OF_MEAN = 1 / 3, 0.01, 0.02


class _Mean(NamedTuple):
    value: float
    error: float
    """The standard error."""
    freedom: float


def drop(scores: Mapping[str, Scores], metric: str | None, *, among: int = 1) -> Estimate | None:
    """The control's mean metric minus the held-out one, or the held-out loss minus the control's.

    ``None`` unless both were scored. With ``among``, the interval has Bonferroni's correction for
    that many comparisons.
    """
    if HELD_OUT not in scores or CONTROL not in scores:
        return None
    first, second = (_counted(scores[name]) for name in _order(metric))
    rates = first.rate and second.rate
    within = _RATE if rates else _ANY
    if not (_has_spread(first) and _has_spread(second)):
        return within.unresolved()
    interval = _between_rates if rates else _between_means
    low, high = interval(first, second, _TAIL / among)
    value = _average(first) - _average(second)
    if not math.isfinite(high - low) or high - low > (within.high - within.low) / 2:
        return within.unresolved()
    return Estimate(value, low, high, resolved=True)


def is_settled(scores: Mapping[str, Scores], metric: str | None) -> bool:
    """Whether scoring four times as many rows is needless.

    That is so if the drop is known to a third of its size, or to one point of a rate, or to 2% of
    the control's mean. It is also so without a control.
    """
    found = drop(scores, metric)
    if found is None:
        return True
    if found.value is None:
        return False
    rates = scores[HELD_OUT].rate and scores[CONTROL].rate
    negligible = _POINTS if rates else _SHARE_OF_MEAN * abs(_average(_counted(scores[CONTROL])))
    reach = (found.high - found.low) / 2
    return reach <= max(_SHARE_OF_DROP * abs(found.value), negligible)


def means(scores: Mapping[str, Scores]) -> dict[str, float]:
    """Each data set's mean metric or loss, where it is a number."""
    counted = {name: _counted(each) for name, each in scores.items()}
    found = {name: _average(each) for name, each in counted.items() if len(each.counts)}
    return {name: mean for name, mean in found.items() if math.isfinite(mean)}


def _order(metric: str | None) -> tuple[str, str]:
    """The drop is the first one's mean minus the second one's."""
    return (HELD_OUT, CONTROL) if metric is None else (CONTROL, HELD_OUT)


def _counted(scores: Scores) -> Scores:
    """Without the units that have nothing to average over."""
    kept = scores.counts > 0
    return Scores(scores.totals[kept], scores.counts[kept], scores.rows[kept], scores.rate)


def _has_spread(scores: Scores) -> bool:
    return len(scores.counts) > 1 and bool(np.isfinite(scores.totals).all())


def _average(scores: Scores) -> float:
    return float(scores.totals.sum() / scores.counts.sum())


def _mean(totals: Floats, counts: Floats) -> _Mean:
    """A ratio of sums, with its cluster-robust standard error."""
    shares = counts / counts.sum()
    value = totals.sum() / counts.sum()
    # A large unit draws the mean toward itself, which hides that share of its deviation.
    hidden = np.sqrt(np.maximum(1 - shares, np.finfo(float).eps))
    deviations = (totals - value * counts) / counts.sum() / hidden
    units = 1 / (shares**2).sum()
    return _Mean(float(value), float(np.hypot.reduce(deviations)), max(float(units) - 1, 1.0))


def _between_means(first: Scores, second: Scores, tail: float) -> tuple[float, float]:
    """Welch's interval, in which the side with fewer rows varies at least as much as the other.

    A few large errors make most of a loss. A small sample that happens to have none of them would
    look both better and surer than it is.
    """
    smaller, larger = sorted((first, second), key=lambda scores: float(scores.rows.sum()))
    few, many = _mean(smaller.totals, smaller.counts), _mean(larger.totals, larger.counts)
    if (ratio := float(larger.rows.sum() / smaller.rows.sum())) > 1:
        few = few._replace(error=max(few.error, many.error * math.sqrt(ratio)))
    reach = _ROUNDING * max(abs(few.value), abs(many.value))
    if error := math.hypot(few.error, many.error):
        freedom = 1 / sum((side.error / error) ** 4 / side.freedom for side in (few, many))
        reach += float(stdtrit(freedom, 1 - tail)) * error
    value = _average(first) - _average(second)
    return value - reach, value + reach


def _between_rates(first: Scores, second: Scores, tail: float) -> tuple[float, float]:
    """Each rate's own interval, combined as Newcombe (1998) does."""
    a, b = _average(first), _average(second)
    a_low, a_high = _rate_interval(first, tail)
    b_low, b_high = _rate_interval(second, tail)
    return a - b - math.hypot(a - a_low, b_high - b), a - b + math.hypot(a_high - a, b - b_low)


def _rate_interval(scores: Scores, tail: float) -> tuple[float, float]:
    """Clopper and Pearson's, for as many independent rows as would give the same variance.

    That is the method of Korn and Graubard (1998). The variance includes one made-up unit that is
    all wrong and one that is all right, since clusters without errors cannot show how errors bunch.
    """
    size = scores.counts.mean()
    padded = _mean(np.append(scores.totals, [0, size]), np.append(scores.counts, [size, size]))
    rows = padded.value * (1 - padded.value) / padded.error**2
    if scores.rows.max() > 1:  # the variance is itself an estimate, from few clusters
        rows *= float(ndtri(tail) / stdtrit(padded.freedom, tail)) ** 2
    rows = min(rows, float(scores.rows.sum()))
    right = _average(scores) * rows
    wrong = rows - right
    low = betaincinv(right, wrong + 1, tail) if right > 0 else 0.0
    high = betaincinv(right + 1, wrong, 1 - tail) if wrong > 0 else 1.0
    return float(low), float(high)
