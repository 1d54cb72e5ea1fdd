"""Compares mean errors with intervals: of two sets of rows, or of two models on the same rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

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


class RowValues(NamedTuple):
    """A number for each of some rows, such as an error."""

    values: Floats
    """One per row or, with several trainings, repeats × rows."""
    clusters: NDArray[Any]
    """For each row, a label that it shares with the rows that it depends on."""
    weights: Floats | None = None

    @property
    def per_repeat(self) -> Floats:
        """The mean over the rows, in each training."""
        means: Floats = np.average(np.atleast_2d(self.values), axis=1, weights=self.weights)
        return means

    @property
    def mean(self) -> float:
        return float(self.per_repeat.mean())


def difference(first: RowValues, second: RowValues, *, rate: bool, among: int = 1) -> Difference:
    """Estimate the first mean minus the second, where the two are over different rows.

    With ``rate``, the values lie between 0 and 1. The interval has Bonferroni's correction for
    ``among`` comparisons. For single rows and a rate, it is that of Agresti and Caffo (2000).
    """
    extremes = (0, 1) if rate else ()
    sides = _mean(first, extremes), _mean(second, extremes)
    centre = sides[0].value - sides[1].value
    if not rate:
        sides = alike_in_spread(*sides)
    found = _difference(first.per_repeat - second.per_repeat, centre, sides, among)
    return _within_one(found) if rate else found


def mean_gain(gains: RowValues, *, rate: bool, among: int = 1) -> Difference:
    """Estimate the mean of each row's gain from one model to another.

    For single rows and a rate, the interval is that of Bonett and Price (2012), who make up one
    row that gains and one that loses. A made-up cluster changes as much as any real one does.
    """
    extremes: tuple[float, ...] = ()
    if rate:
        totals, sizes = _by_cluster(gains)
        one_row = len(sizes) / len(gains.clusters)
        is_drawn = sizes > 0
        largest = max(float(np.abs(totals[is_drawn] / sizes[is_drawn]).max()), one_row)
        extremes = (-largest, largest)
    mean = _mean(gains, extremes)
    found = _difference(gains.per_repeat, mean.value, [mean], among)
    return _within_one(found) if rate else found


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
    excess = difference(
        RowValues(on_held_out, clusters[held_out]),
        RowValues(on_control, clusters[control]),
        rate=rate,
    )
    gain = mean_gain(RowValues(gains, clusters[half]), rate=rate)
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


def _mean(rows: RowValues, extremes: Sequence[float]) -> Mean:
    """The mean over rows and repeats. Its ``rows`` are the effective number of clusters."""
    mean = cluster_mean(*with_extremes(*_by_cluster(rows), extremes), rows=len(rows.clusters))
    return mean._replace(rows=mean.freedom + 1)


def _by_cluster(rows: RowValues) -> tuple[Floats, Floats]:
    """Return each cluster's weighted sum of the values, and its weight."""
    _, cluster_of_row = np.unique(rows.clusters, return_inverse=True)
    weights = np.ones(len(cluster_of_row)) if rows.weights is None else rows.weights
    values = np.atleast_2d(rows.values).mean(axis=0)
    totals = np.bincount(cluster_of_row, weights * values).astype(float)
    return totals, np.bincount(cluster_of_row, weights).astype(float)


def _difference(per_repeat: Floats, centre: float, parts: Sequence[Mean], among: int) -> Difference:
    """The mean over the repeats, with an interval around ``centre`` from the errors of ``parts``.

    Made-up extremes move the centre away from the mean, so the interval is widened to hold both.
    """
    value = float(per_repeat.mean())
    repeats = len(per_repeat)
    if repeats > 1:
        error = norm(per_repeat - value) / math.sqrt(repeats * (repeats - 1))
        parts = [*parts, Mean(value, error, freedom=repeats - 1, rows=repeats)]
    half_width = margin(parts, TAIL / among)
    return Difference(value, min(value, centre - half_width), max(value, centre + half_width))


def _within_one(difference: Difference) -> Difference:
    return Difference(difference.value, max(difference.low, -1.0), min(difference.high, 1.0))
