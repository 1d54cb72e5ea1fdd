"""Compares the mean errors of a model and of its twin, with intervals, for ``gradgap check``."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradgap._evidence import Floats
from gradgap._results.errors import RATES, Difference, Errors
from gradgap._stats.means import (
    TAIL,
    Mean,
    alike_in_spread,
    cluster_mean,
    margin,
    norm,
    with_extremes,
)


def compare(
    measure: str,
    model: Floats,
    twin: Floats,
    *,
    control: NDArray[np.intp],
    held_out: NDArray[np.intp],
    half: NDArray[np.intp],
    clusters: NDArray[Any],
) -> Errors:
    """Estimate how much higher the error is on the held-out rows, and how much the twin gains.

    The intervals include the sampling error of the rows, cluster by cluster. With several repeats
    they also include the variation between trainings.

    Args:
        measure: the name of the error, which says whether it is a rate.
        model, twin: the error of each, as repeats × rows.
        control, held_out: the indices of those rows.
        half: the indices of the held-out rows that the twin has not trained on either.
        clusters: for each row, a label that it shares with the rows that it depends on.
    """
    rate = measure in RATES
    on_held_out = model[:, held_out]
    on_control = model[:, control]
    gains = model[:, half] - twin[:, half]
    # For single rows, the made-up extremes give the interval of Agresti and Caffo (2000), and for
    # the paired gains that of Bonett and Price (2012).
    error_extremes, gain_extremes = ((0, 1), (-1, 1)) if rate else ((), ())
    held_out_mean = _mean(on_held_out, clusters[held_out], error_extremes)
    control_mean = _mean(on_control, clusters[control], error_extremes)
    gain_mean = _mean(gains, clusters[half], gain_extremes)

    sides = held_out_mean, control_mean
    if not rate:
        sides = alike_in_spread(*sides)
    excesses = on_held_out.mean(axis=1) - on_control.mean(axis=1)
    excess = _difference(excesses, held_out_mean.value - control_mean.value, sides)
    gain = _difference(gains.mean(axis=1), gain_mean.value, [gain_mean])
    if rate:
        excess = _within_one(excess)
        gain = _within_one(gain)
    return Errors(
        measure=measure,
        control=float(on_control.mean()),
        held_out=float(on_held_out.mean()),
        excess=excess,
        model_on_half=float(model[:, half].mean()),
        twin_on_half=float(twin[:, half].mean()),
        gain=gain,
        twin_on_control=float(twin[:, control].mean()),
    )


def _mean(values: Floats, clusters: NDArray[Any], extremes: Sequence[float]) -> Mean:
    """The mean of repeats × rows. Its ``rows`` are the effective number of clusters."""
    _, cluster_of_row = np.unique(clusters, return_inverse=True)
    totals = np.bincount(cluster_of_row, values.mean(axis=0)).astype(float)
    sizes = np.bincount(cluster_of_row).astype(float)
    mean = cluster_mean(*with_extremes(totals, sizes, extremes), rows=len(clusters))
    return mean._replace(rows=mean.freedom + 1)


def _difference(per_repeat: Floats, centre: float, parts: Sequence[Mean]) -> Difference:
    """The mean over the repeats, with an interval around ``centre`` from the errors of ``parts``.

    Made-up extremes move the centre away from the mean, so the interval is widened to hold both.
    """
    value = float(per_repeat.mean())
    repeats = len(per_repeat)
    if repeats > 1:
        error = norm(per_repeat - value) / math.sqrt(repeats * (repeats - 1))
        parts = [*parts, Mean(value, error, freedom=repeats - 1, rows=repeats)]
    half_width = margin(parts, TAIL)
    return Difference(value, min(value, centre - half_width), max(value, centre + half_width))


def _within_one(difference: Difference) -> Difference:
    return Difference(difference.value, max(difference.low, -1.0), min(difference.high, 1.0))
