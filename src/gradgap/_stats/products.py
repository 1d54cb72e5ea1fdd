"""Inner products of two data sets' mean gradients, estimated from their chunks."""

from dataclasses import dataclass

import numpy as np

from gradgap._evidence import BLOCKS, TRAIN, Evidence, Floats, Sample

# A sum of Gram entries below this share of their size is rounding error, not a gradient.
_ROUNDING = 1e-14

_ALL = np.ones((BLOCKS, BLOCKS))
_ALL_BUT_ONE = 1 - np.eye(BLOCKS)


@dataclass(frozen=True, eq=False)
class Products:
    """Debiased gg, gh and hh, and the sizes n and m, each with its jackknife replicates.

    Entry 0 of each array is the estimate. Eight entries follow that each leave out one training
    chunk, then eight that each leave out one chunk of the other data set.
    """

    gg: Floats
    gh: Floats
    hh: Floats
    n: Floats
    m: Floats
    samples: tuple[Sample, Sample]

    @property
    def exact(self) -> bool:
        return all(sample.share == 1 for sample in self.samples)

    def covariance(self, first: Floats, second: Floats) -> float:
        """The jackknife covariance of two functions of the products.

        The target is the value on the whole data sets, so each one's part shrinks by the share
        of it that was drawn.
        """
        a, b = first[1:].reshape(2, BLOCKS), second[1:].reshape(2, BLOCKS)
        spread = ((a - a.mean(1, keepdims=True)) * (b - b.mean(1, keepdims=True))).mean(1)
        unseen = np.array([1 - sample.share for sample in self.samples])
        return (BLOCKS - 1) * float(spread @ unseen)


def products(evidence: Evidence, other: str) -> Products:
    """The products of the training gradient g and the gradient h of the ``other`` data set."""
    first, second = evidence.samples[TRAIN], evidence.samples[other]
    kept_g = np.vstack([_ALL[:1], _replicates(first), _ALL])
    kept_h = np.vstack([_ALL[:1], _ALL, _replicates(second)])
    # A replicate with no token left is NaN, which makes the estimate unresolved.
    with np.errstate(divide="ignore", invalid="ignore"):
        cross = np.einsum("rj,jk,rk->r", kept_g, evidence.between(TRAIN, other), kept_h)
        n, m = _size(first, kept_g), _size(second, kept_h)
        if not (first.complete and second.complete):
            n = m = np.ones_like(n)
        return Products(
            gg=_squared_norm(evidence.between(TRAIN, TRAIN), first, kept_g),
            gh=cross / ((kept_g @ first.counts) * (kept_h @ second.counts)),
            hh=_squared_norm(evidence.between(other, other), second, kept_h),
            n=n,
            m=m,
            samples=(first, second),
        )


def plain_products(evidence: Evidence, other: str) -> tuple[float, float, float]:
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


def _replicates(sample: Sample) -> Floats:
    return _ALL if sample.share == 1 else _ALL_BUT_ONE


def _squared_norm(gram: Floats, sample: Sample, kept: Floats) -> Floats:
    """Estimate |g|² for the whole data set, once per row of ``kept``.

    The squared norm of a sample mean is too large by its variance. Products of different chunks
    are not, and the part of the data set that was drawn has no sampling error to remove.
    """
    total, weight = np.einsum("rj,jk,rk->r", kept, gram, kept), (kept @ sample.counts) ** 2
    plain: Floats = total / weight
    if sample.share == 1:
        return plain
    unbiased = (total - kept @ np.diag(gram)) / (weight - kept @ sample.counts**2)
    debiased: Floats = unbiased + (kept @ sample.drawn / sample.rows) * (plain - unbiased)
    return debiased


def _size(sample: Sample, kept: Floats) -> Floats:
    """The data set's size, in what the loss averages over."""
    size: Floats = sample.rows * (kept @ sample.counts) / (kept @ sample.drawn)
    return size
