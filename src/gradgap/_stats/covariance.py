"""How far the estimates of gg, gh and hh may lie from their values on the whole data sets.

An inner product of two noisy means errs in two ways: signal × noise, and noise × noise. Late in
training the second dominates, and a jackknife counts it about twice, and erratically. So it is
taken out of the jackknife's result, and put back as estimated from all pairs of chunks.
"""

import numpy as np

from gradgap._evidence import BLOCKS, TRAIN, Evidence, Floats, Sample
from gradgap._stats import products

_ALL_BUT_ONE = 1 - np.eye(BLOCKS)

# Ours draws its signs from one table, which can double the variance: so it does for a constant.
_SHARED_SIGNS = 2


def covariance(evidence: Evidence, other: str) -> Floats:
    """Of (gg, gh, hh, m/n), where m/n is uncertain only if the loss counts tokens."""
    jackknife = _jackknife(evidence, other)
    if not np.isfinite(jackknife).all():
        return np.full_like(jackknife, np.nan)
    a, b = evidence.samples[TRAIN].share, evidence.samples[other].share
    noise = np.array(
        [
            _own_noise(_residuals(evidence, TRAIN, TRAIN)),
            _cross_noise(_residuals(evidence, TRAIN, other)),
            _own_noise(_residuals(evidence, other, other)),
            0,
        ]
    )
    # How often the jackknife counts the noise term, and how much of it a finite data set leaves.
    own = 2 * (BLOCKS - 1) / (BLOCKS - 2)
    counted = noise * [own * (1 - a), 2 - a - b, own * (1 - b), 0]
    real = noise * [1 - a * a, 1 - a * b, 1 - b * b, 0]
    scale = np.sqrt(np.diag(jackknife) + real)
    total: Floats = _without_negative_part(jackknife - np.diag(counted), scale) + np.diag(real)
    return total if evidence.sketch is None else total + _of_sketch(evidence, other)


def _of_sketch(evidence: Evidence, other: str) -> Floats:
    """What a sketch adds. The spread of the chunks shows only a part: they share their signal.

    An ideal count sketch of length d gives Cov(a·b, c·e) = (a·c b·e + a·e b·c) / d.
    """
    assert evidence.sketch is not None
    gg, gh, hh = products.plain(evidence, other)
    ideal = [
        [2 * gg * gg, 2 * gg * gh, 2 * gh * gh, 0],
        [2 * gg * gh, gg * hh + gh * gh, 2 * gh * hh, 0],
        [2 * gh * gh, 2 * gh * hh, 2 * hh * hh, 0],
        [0, 0, 0, 0],
    ]
    return np.array(ideal, dtype=np.float64) * (_SHARED_SIGNS / evidence.sketch)


def _jackknife(evidence: Evidence, other: str) -> Floats:
    """Leave out each chunk in turn. A data set's part shrinks by the share that was drawn."""
    first, second = evidence.samples[TRAIN], evidence.samples[other]
    total = np.zeros((4, 4))
    for sample, kept_g, kept_h in [
        (first, _ALL_BUT_ONE, products.ALL_CHUNKS),
        (second, products.ALL_CHUNKS, _ALL_BUT_ONE),
    ]:
        if sample.share < 1:
            replicates = products.estimates(evidence, other, kept_g, kept_h)
            deviations = replicates - replicates.mean(axis=0)
            total += (1 - sample.share) * (BLOCKS - 1) / BLOCKS * deviations.T @ deviations
    return total


def _residuals(evidence: Evidence, first: str, second: str) -> Floats:
    """Inner products of the chunks' deviations from their data set's mean gradient."""

    def centring(sample: Sample) -> Floats:
        shares = sample.counts / sample.counts.sum()
        matrix: Floats = (np.eye(BLOCKS) - shares[:, None]) / sample.counts.mean()
        return matrix

    left, right = centring(evidence.samples[first]), centring(evidence.samples[second])
    return left @ evidence.between(first, second) @ right.T


def _own_noise(residuals: Floats) -> float:
    """The variance of noise × noise in a squared norm, from its 28 pairs of different chunks."""
    pairs = residuals * _ALL_BUT_ONE
    rows = pairs.sum(axis=1)
    # What is left of each pair once both of its chunks' own effects are removed.
    left = (
        pairs - (rows[:, None] + rows) / (BLOCKS - 2) + rows.sum() / ((BLOCKS - 1) * (BLOCKS - 2))
    )
    per_pair = ((left * _ALL_BUT_ONE) ** 2).sum() / (BLOCKS * (BLOCKS - 3))
    return float(2 * per_pair / (BLOCKS * (BLOCKS - 1)))


def _cross_noise(residuals: Floats) -> float:
    """The variance of noise × noise in gh, from its 64 pairs of chunks."""
    return float((residuals**2).sum() / (BLOCKS - 1) ** 2 / BLOCKS**2)


def _without_negative_part(matrix: Floats, scale: Floats) -> Floats:
    """The nearest matrix, in units of ``scale``, that gives no negative variance."""
    units = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(matrix / units[:, None] / units)
    kept: Floats = (vectors * np.maximum(values, 0)) @ vectors.T * scale[:, None] * scale
    return kept
