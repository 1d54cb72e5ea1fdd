"""Inner products of two data sets' mean gradients, estimated from their chunks."""

import numpy as np

from gradgap._evidence import BLOCKS, TRAIN, Evidence, Floats, Sample

# A sum of Gram entries below this share of their size is rounding error, not a gradient.
_ROUNDING = 1e-14

ALL_CHUNKS = np.ones((1, BLOCKS))


def estimates(
    evidence: Evidence, other: str, kept_g: Floats = ALL_CHUNKS, kept_h: Floats = ALL_CHUNKS
) -> Floats:
    """Rows of debiased (gg, gh, hh, m/n), where h is the gradient of the ``other`` data set.

    Each row of ``kept_g`` and ``kept_h`` marks the chunks to use. A product is NaN if they hold
    too few tokens to give it.
    """
    first, second = evidence.samples[TRAIN], evidence.samples[other]
    kept_g, kept_h = np.broadcast_arrays(kept_g, kept_h)
    cross = np.einsum("rj,jk,rk->r", kept_g, evidence.between(TRAIN, other), kept_h)
    with np.errstate(divide="ignore", invalid="ignore"):
        gg = _squared_norm(evidence.between(TRAIN, TRAIN), first, kept_g)
        hh = _squared_norm(evidence.between(other, other), second, kept_h)
        gh = cross / ((kept_g @ first.counts) * (kept_h @ second.counts))
        n, m = sizes(evidence, other, kept_g, kept_h)
        products = np.column_stack([gg, gh, hh, m / n])
    return np.where(np.isfinite(products), products, np.nan)


def plain(evidence: Evidence, other: str) -> tuple[float, float, float]:
    """gg, gh and hh of the sample means as they are."""

    def mean_product(first: str, second: str) -> float:
        gram = evidence.between(first, second)
        if first == second and gram.sum() <= _ROUNDING * np.trace(gram):
            return 0.0
        counts = evidence.samples[first].counts.sum() * evidence.samples[second].counts.sum()
        return float(gram.sum() / counts)

    gg, hh = mean_product(TRAIN, TRAIN), mean_product(other, other)
    bound = float(np.sqrt(gg) * np.sqrt(hh))
    return gg, min(max(mean_product(TRAIN, other), -bound), bound), hh


def sizes(
    evidence: Evidence, other: str, kept_g: Floats = ALL_CHUNKS, kept_h: Floats = ALL_CHUNKS
) -> tuple[Floats, Floats]:
    """n and m, counted in what the loss averages over. If one is unknown, they are equal."""
    first, second = evidence.samples[TRAIN], evidence.samples[other]
    if not (first.complete and second.complete):
        return np.ones(len(kept_g)), np.ones(len(kept_h))
    return (
        first.rows * (kept_g @ first.counts) / (kept_g @ first.drawn),
        second.rows * (kept_h @ second.counts) / (kept_h @ second.drawn),
    )


def _squared_norm(gram: Floats, sample: Sample, kept: Floats) -> Floats:
    """Estimate |g|² for the whole data set from a sample of it.

    The squared norm of a sample mean is too large by its variance. Products of different chunks
    are not, and the part of the data set that was drawn has no sampling error to remove.
    """
    total, weight = np.einsum("rj,jk,rk->r", kept, gram, kept), (kept @ sample.counts) ** 2
    as_is: Floats = total / weight
    if sample.share == 1:
        return as_is
    unbiased = (total - kept @ np.diag(gram)) / (weight - kept @ sample.counts**2)
    # A random gradient's chunks spread as much as their mean errs, however many rows were drawn.
    known = 0.0 if sample.random else kept @ sample.drawn / sample.rows
    blended: Floats = unbiased + known * (as_is - unbiased)
    return blended
