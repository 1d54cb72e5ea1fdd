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
    error: float
    """The standard error."""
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
    if not rate:
        high_noise, low_noise = _at_least(high_noise, low_noise), _at_least(low_noise, high_noise)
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
    """The mean and its cluster-robust noise, with one made-up cluster at each of ``extremes``.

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
    error = _norm((totals - mean * weights) / weights.sum() / np.sqrt(1 - shares))
    return float(mean), _Noise(error, max(count - 1, 1))


def _at_least(noise: _Noise, other: _Noise) -> _Noise:
    """The smaller side is taken to vary at least as much as the larger one.

    A few large errors make most of a loss. A small sample that happens to have none of them would
    look both better and surer than it is.
    """
    if noise.freedom >= other.freedom:
        return noise
    borrowed = other.error * math.sqrt((other.freedom + 1) / (noise.freedom + 1))
    return _Noise(max(noise.error, borrowed), noise.freedom)


def _difference(repeats: Floats, centre: float, *noises: _Noise) -> Difference:
    """Student's interval, with Welch and Satterthwaite's degrees of freedom."""
    if len(repeats) > 1:
        count = len(repeats)
        luck = _norm(repeats - repeats.mean()) / math.sqrt(count * (count - 1))
        noises += (_Noise(luck, count - 1),)
    value, error, reach = float(repeats.mean()), math.hypot(*(n.error for n in noises)), 0.0
    if error:
        freedom = 1 / sum((n.error / error) ** 4 / n.freedom for n in noises)
        reach = float(stdtrit(freedom, 0.975)) * error
    return Difference(value, min(value, centre - reach), max(value, centre + reach))


def _norm(values: Floats) -> float:
    """Without squaring, which would lose a target in tiny units."""
    return float(np.hypot.reduce(values, initial=0))


def _within_one(difference: Difference) -> Difference:
    return Difference(difference.value, max(difference.low, -1.0), min(difference.high, 1.0))
