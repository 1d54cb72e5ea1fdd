"""Errors per row and repeat → differences between mean errors, with intervals."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from gradgap._evidence import Floats
from gradgap._results.errors import RATES, Difference, Errors

Rows = NDArray[np.intp]


class _Noise(NamedTuple):
    variance: float
    freedom: float


def compare(
    measure: str,
    model: Floats,
    twin: Floats,
    *,
    control: Rows,
    held_out: Rows,
    half: Rows,
    clusters: NDArray[Any],
) -> Errors:
    """``model`` and ``twin`` are repeats × rows. Neither has trained on ``half``.

    An interval allows for the rows that happen to be there, cluster by cluster, and with several
    repeats for the luck of a training too.
    """
    rate = measure in RATES
    unseen, seen = model[:, held_out], model[:, control]
    high, high_noise = _mean(unseen, clusters[held_out], (0, 1) if rate else ())
    low, low_noise = _mean(seen, clusters[control], (0, 1) if rate else ())
    excess = _difference(unseen.mean(axis=1) - seen.mean(axis=1), high - low, high_noise, low_noise)
    gains = model[:, half] - twin[:, half]
    gain = _difference(gains.mean(axis=1), *_mean(gains, clusters[half], (-1, 1) if rate else ()))
    return Errors(
        measure=measure,
        control=float(seen.mean()),
        held_out=float(unseen.mean()),
        excess=_within_one(excess) if rate else excess,
        model_on_half=float(model[:, half].mean()),
        twin_on_half=float(twin[:, half].mean()),
        gain=_within_one(gain) if rate else gain,
        twin_on_control=float(twin[:, control].mean()),
    )


def _mean(
    values: Floats, clusters: NDArray[Any], extremes: tuple[int, ...]
) -> tuple[float, _Noise]:
    """The mean and its cluster-robust variance, with one made-up cluster at each of ``extremes``.

    Without those, ten right answers would prove a rate of exactly 0. For single rows they give the
    intervals of Agresti and Caffo (2000) and, for pairs, of Bonett and Price (2012).
    """
    members = np.unique(clusters, return_inverse=True)[1]
    totals, sizes = np.bincount(members, values.mean(axis=0)), np.bincount(members)
    totals = np.append(totals, sizes.mean() * np.array(extremes))
    weights = np.append(sizes, [sizes.mean()] * len(extremes))
    mean, count = totals.sum() / weights.sum(), weights.sum() ** 2 / (weights**2).sum()
    shares = weights / weights.sum()
    # A large cluster draws the mean toward itself, which hides that share of its deviation.
    variance = (((totals - mean * weights) / weights.sum()) ** 2 / (1 - shares)).sum()
    return float(mean), _Noise(float(variance), max(count - 1, 1))


def _difference(repeats: Floats, centre: float, *noises: _Noise) -> Difference:
    """Student's interval, with Welch and Satterthwaite's degrees of freedom."""
    if len(repeats) > 1:
        noises += (_Noise(float(repeats.var(ddof=1)) / len(repeats), len(repeats) - 1),)
    value, variance, reach = float(repeats.mean()), sum(n.variance for n in noises), 0.0
    if variance:
        freedom = 1 / sum((n.variance / variance) ** 2 / n.freedom for n in noises)
        reach = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return Difference(value, min(value, centre - reach), max(value, centre + reach))


def _within_one(difference: Difference) -> Difference:
    return Difference(difference.value, max(difference.low, -1.0), min(difference.high, 1.0))
