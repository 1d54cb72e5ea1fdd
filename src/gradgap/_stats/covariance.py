"""The covariance of the estimates of (gg, gh, hh, m/n), which every interval is computed from.

An inner product of two noisy means has two kinds of error: signal × noise, and noise × noise. Late
in training the second dominates, and a jackknife counts it about twice, and erratically. So it is
subtracted from the jackknife's result, and added back as estimated from all pairs of chunks.

The ratio m/n of the data sets' sizes is uncertain only if the loss counts tokens.
"""

import numpy as np

from gradgap._evidence import BLOCKS, Floats
from gradgap._stats.products import Debiased, PairStack, SampleStack

_OFF_DIAGONAL = 1 - np.eye(BLOCKS)

# How often the jackknife counts the noise × noise variance of a squared norm.
_TIMES_COUNTED = 2 * (BLOCKS - 1) / (BLOCKS - 2)

# Our sketch takes its signs from one table, which can double an ideal sketch's variance.
_SHARED_SIGNS = 2


def of_sampling(pairs: PairStack, estimates: Debiased) -> Floats:
    """Return the covariance that comes from sampling rows: a 4 × 4 matrix per pair of data sets.

    A pair's matrix is NaN if one chunk holds all the tokens of a data set.
    """
    # The share of each data set that was drawn, and so has no sampling error.
    a = pairs.train.share
    b = pairs.other.share
    jackknife = _jackknife(estimates.without_train_chunk, a)
    jackknife += _jackknife(estimates.without_other_chunk, b)
    undefined = ~np.isfinite(jackknife).all(axis=(1, 2))
    jackknife[undefined] = 0  # eigh refuses a whole stack for one NaN

    noise = _noise_variances(pairs)
    zero = np.zeros_like(a)
    times_counted = [_TIMES_COUNTED * (1 - a), 2 - a - b, _TIMES_COUNTED * (1 - b), zero]
    left_in_finite_data = [1 - a * a, 1 - a * b, 1 - b * b, zero]
    counted = noise * np.transpose(times_counted)
    actual = noise * np.transpose(left_in_finite_data)

    scale = np.sqrt(jackknife.diagonal(axis1=1, axis2=2) + actual)
    total = _without_negative_part(jackknife - _diagonal(counted), scale) + _diagonal(actual)
    total[undefined] = np.nan
    return total


def of_sketch(gg: float, gh: float, hh: float, length: float) -> Floats:
    """Return the covariance that comes from sketching the gradients to ``length`` numbers.

    The spread of the chunks shows only a part of it, since they share their signal. An ideal count
    sketch of length d gives Cov(a·b, c·e) = (a·c b·e + a·e b·c) / d.
    """
    ideal = [
        [2 * gg * gg, 2 * gg * gh, 2 * gh * gh, 0],
        [2 * gg * gh, gg * hh + gh * gh, 2 * gh * hh, 0],
        [2 * gh * gh, 2 * gh * hh, 2 * hh * hh, 0],
        [0, 0, 0, 0],
    ]
    return np.array(ideal, dtype=np.float64) * (_SHARED_SIGNS / length)


def _jackknife(replicates: Floats, share: Floats) -> Floats:
    """One data set's part of the covariance, which shrinks by the ``share`` that was drawn."""
    deviations = replicates - replicates.mean(axis=1, keepdims=True)
    deviations[share == 1] = 0  # even where they are NaN
    factor = (1 - share) * (BLOCKS - 1) / BLOCKS
    covariance: Floats = factor[:, None, None] * (deviations.swapaxes(1, 2) @ deviations)
    return covariance


def _noise_variances(pairs: PairStack) -> Floats:
    """The variance of noise × noise in (gg, gh, hh, m/n), as if the data sets were infinite."""
    train = _centring(pairs.train)
    other = _centring(pairs.other)
    variances = np.zeros((len(pairs.cross), 4))
    variances[:, 0] = _noise_in_norm(train @ pairs.train.gram @ train.swapaxes(1, 2))
    variances[:, 1] = _noise_in_cross_product(train @ pairs.cross @ other.swapaxes(1, 2))
    variances[:, 2] = _noise_in_norm(other @ pairs.other.gram @ other.swapaxes(1, 2))
    return variances


def _centring(samples: SampleStack) -> Floats:
    """The matrices that turn the chunks' gradients into their deviations from the mean."""
    total = samples.counts.sum(axis=1)[:, None, None]
    shares = samples.counts[:, :, None] / total
    matrices: Floats = (np.eye(BLOCKS) - shares) / (total / BLOCKS)
    return matrices


def _noise_in_norm(deviations: Floats) -> Floats:
    """The variance of noise × noise in a squared norm, gg or hh.

    ``deviations`` holds the inner products of the chunks' deviations from their mean.
    """
    different = deviations * _OFF_DIAGONAL
    per_chunk = different.sum(axis=2, keepdims=True)
    overall = per_chunk.sum(axis=1, keepdims=True)
    # As in a two-way analysis of variance, remove the effect of each of a product's two chunks.
    residuals = different - (per_chunk + per_chunk.swapaxes(1, 2)) / (BLOCKS - 2)
    residuals += overall / ((BLOCKS - 1) * (BLOCKS - 2))
    squares: Floats = ((residuals * _OFF_DIAGONAL) ** 2).sum(axis=(1, 2))
    per_product = squares / (BLOCKS * (BLOCKS - 3))
    return 2 * per_product / (BLOCKS * (BLOCKS - 1))


def _noise_in_cross_product(deviations: Floats) -> Floats:
    """The variance of noise × noise in gh.

    ``deviations`` holds the inner products of one data set's deviations with the other's.
    """
    squares: Floats = (deviations**2).sum(axis=(1, 2))
    return squares / (BLOCKS - 1) ** 2 / BLOCKS**2


def _without_negative_part(matrices: Floats, scale: Floats) -> Floats:
    """The nearest matrices, in units of ``scale``, that give no negative variance."""
    units = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(matrices / units[:, :, None] / units[:, None])
    clipped = (vectors * np.maximum(values, 0)[:, None]) @ vectors.swapaxes(1, 2)
    rescaled: Floats = clipped * scale[:, :, None] * scale[:, None]
    return rescaled


def _diagonal(variances: Floats) -> Floats:
    return variances[:, None] * np.eye(4)
