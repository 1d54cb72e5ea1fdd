"""Rank correlations along the last axis. An undefined one, as with a constant side, is NaN."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

Floats = NDArray[np.float64]

_RESAMPLES = 2000


def spearman(x: Floats, y: Floats) -> Floats:
    """Pearson's correlation of the ranks. Ties share their mean rank."""
    a, b = (rankdata(side, axis=-1) - (side.shape[-1] + 1) / 2 for side in (x, y))
    return _ratio((a * b).sum(axis=-1), np.sqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1)))


def partial_spearman(x: Floats, y: Floats, given: Floats) -> Floats:
    """The correlation that is left once the ranks of ``given`` are regressed out of both."""
    xy, xz, yz = spearman(x, y), spearman(x, given), spearman(y, given)
    return _ratio(xy - xz * yz, np.sqrt(np.maximum((1 - xz**2) * (1 - yz**2), 0)))


def resamples(clusters: NDArray[np.intp]) -> NDArray[np.intp]:
    """Bootstrap samples of the columns that ``clusters`` lists, a row of which stays together."""
    drawn = np.random.default_rng(0).integers(len(clusters), size=(_RESAMPLES, len(clusters)))
    return clusters[drawn].reshape(_RESAMPLES, -1)


def interval(values: Floats) -> list[float] | None:
    """Seeds × resamples → the middle 95% of the mean over seeds, where that is defined."""
    defined = ~np.isnan(values)
    means = _ratio(np.where(defined, values, 0).sum(axis=0), defined.sum(axis=0).astype(float))
    means = means[~np.isnan(means)]
    return [float(end) for end in np.percentile(means, [2.5, 97.5])] if len(means) else None


def _ratio(above: Floats, below: Floats) -> Floats:
    ratio: Floats = above / np.where(below > 0, below, np.nan)
    return ratio
