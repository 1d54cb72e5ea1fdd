"""Rank correlations along the last axis of an array, and bootstrap intervals for them.

Unlike SciPy's, they work on many bootstrap samples at once. An undefined correlation is NaN.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

Floats = NDArray[np.float64]

_RESAMPLES = 2000


def spearman(x: Floats, y: Floats) -> Floats:
    """Return Pearson's correlation of the ranks. Ties share their mean rank."""
    a = _centred_ranks(x)
    b = _centred_ranks(y)
    return _divide((a * b).sum(axis=-1), np.sqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1)))


def partial_spearman(x: Floats, y: Floats, given: Floats) -> Floats:
    """Return the correlation that is left once the ranks of ``given`` are regressed out of both."""
    xy = spearman(x, y)
    xz = spearman(x, given)
    yz = spearman(y, given)
    return _divide(xy - xz * yz, np.sqrt(np.maximum((1 - xz**2) * (1 - yz**2), 0)))


def bootstrap_samples(clusters: NDArray[np.intp]) -> NDArray[np.intp]:
    """Resample indices with replacement, and return one sample to a row.

    ``clusters`` is a matrix of indices. Those in one row of it are drawn together.
    """
    drawn = np.random.default_rng(0).integers(len(clusters), size=(_RESAMPLES, len(clusters)))
    return clusters[drawn].reshape(_RESAMPLES, -1)


def bootstrap_interval(values: Floats) -> list[float] | None:
    """Return the 95% interval of the mean over seeds, or ``None`` if that is never defined.

    ``values`` has a row per seed and a column per bootstrap sample.
    """
    defined = ~np.isnan(values)
    means = _divide(np.where(defined, values, 0).sum(axis=0), defined.sum(axis=0).astype(float))
    means = means[~np.isnan(means)]
    if not len(means):
        return None
    return [float(end) for end in np.percentile(means, [2.5, 97.5])]


def without_nan(values: Floats) -> list[float]:
    """Return the correlations that are defined."""
    return [float(value) for value in values[~np.isnan(values)]]


def _centred_ranks(values: Floats) -> Floats:
    ranks: Floats = rankdata(values, axis=-1) - (values.shape[-1] + 1) / 2
    return ranks


def _divide(numerator: Floats, denominator: Floats) -> Floats:
    ratio: Floats = numerator / np.where(denominator > 0, denominator, np.nan)
    return ratio
