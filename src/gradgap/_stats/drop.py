"""The drop: how much worse the model scores on the held-out data than on the control.

The rows count as samples of their populations, so an interval has width even if all were scored.
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from gradgap._evidence import CONTROL, HELD_OUT, Floats, Sample, Scores
from gradgap._results import Estimate
from gradgap._stats.intervals import Range
from gradgap._stats.means import TAIL, Mean, alike_in_spread, reach

_RATE, _ANY = Range(-1.0, 1.0), Range(-math.inf, math.inf)

_ROUNDING = 1e-6
"""Means that differ by this share of their size may differ by float32's rounding alone."""

# An interval needs no more rows if it reaches no further than this from its value.
_SHARE_OF_DROP, _POINTS, _SHARE_OF_MEAN = 1 / 3, 0.01, 0.02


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
    low, high = interval(first, second, TAIL / among)
    value = _average(first) - _average(second)
    if not within.is_narrow(low, high):
        return within.unresolved()
    return Estimate(value, low, high, resolved=True)


def unknown() -> Estimate:
    """The drop of weights that could not be scored."""
    return _ANY.unresolved()


def of_losses(samples: Mapping[str, Sample]) -> dict[str, Scores]:
    """The losses of a probe's own chunks as scores, for a probe that has no others."""
    return {
        name: Scores(sample.loss_sums, sample.counts, sample.drawn)
        for name, sample in samples.items()
        if name in (HELD_OUT, CONTROL)
    }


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
    return (found.high - found.low) / 2 <= max(_SHARE_OF_DROP * abs(found.value), negligible)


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


def _mean(totals: Floats, counts: Floats, rows: Floats) -> Mean:
    """A ratio of sums, with its cluster-robust standard error."""
    shares = counts / counts.sum()
    value = totals.sum() / counts.sum()
    # A large unit draws the mean toward itself, which hides that share of its deviation.
    hidden = np.sqrt(np.maximum(1 - shares, np.finfo(float).eps))
    deviations = (totals - value * counts) / counts.sum() / hidden
    units = 1 / (shares**2).sum()
    error = float(np.hypot.reduce(deviations))
    return Mean(float(value), error, max(float(units) - 1, 1.0), float(rows.sum()))


def _between_means(first: Scores, second: Scores, tail: float) -> tuple[float, float]:
    a, b = (_mean(scores.totals, scores.counts, scores.rows) for scores in (first, second))
    margin = reach(alike_in_spread(a, b), tail) + _ROUNDING * max(abs(a.value), abs(b.value))
    return a.value - b.value - margin, a.value - b.value + margin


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
    totals, counts = np.append(scores.totals, [0, size]), np.append(scores.counts, [size, size])
    padded = _mean(totals, counts, scores.rows)
    rows = padded.value * (1 - padded.value) / padded.error**2
    if scores.rows.max() > 1:  # the variance is itself an estimate, from few clusters
        rows *= float(ndtri(tail) / stdtrit(padded.freedom, tail)) ** 2
    rows = min(rows, padded.rows)
    right = _average(scores) * rows
    wrong = rows - right
    low = betaincinv(right, wrong + 1, tail) if right > 0 else 0.0
    high = betaincinv(right + 1, wrong, 1 - tail) if wrong > 0 else 1.0
    return float(low), float(high)
