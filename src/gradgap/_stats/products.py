"""Estimates gg, gh and hh for whole data sets from the Gram matrix of their chunks.

A probe needs these for the whole model and for every layer, group and source. Each case is far too
small to keep NumPy busy, so all are stacked along a first axis and computed at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradgap._evidence import BLOCKS, TRAIN, Evidence, Floats

# A sum of Gram entries below this share of their size is rounding error, not a gradient.
_ROUNDING = 1e-14

# The subsets of chunks that estimates are made from: first all of them, then all but each one.
_SUBSETS = np.vstack([np.ones(BLOCKS), 1 - np.eye(BLOCKS)])


class Pair(NamedTuple):
    """Two data sets in ``evidence``: the training data, and the one named ``other``."""

    evidence: Evidence
    other: str


class SampleStack(NamedTuple):
    """One data set's ``Sample`` and Gram matrix in each of several pairs, as arrays."""

    gram: Floats
    counts: Floats
    drawn: Floats
    rows: Floats
    share: Floats
    random: NDArray[np.bool_]
    complete: NDArray[np.bool_]


class PairStack(NamedTuple):
    """Several pairs of data sets, as arrays whose first axis is the pair."""

    train: SampleStack
    other: SampleStack
    cross: Floats
    """Inner products of the training chunks with the other data set's chunks."""


class Debiased(NamedTuple):
    """Estimates of (gg, gh, hh, m/n) for each pair. One is NaN if too few tokens were drawn."""

    values: Floats
    """From all chunks: pairs × 4."""
    without_train_chunk: Floats
    """With each training chunk left out in turn, for the jackknife: pairs × chunks × 4."""
    without_other_chunk: Floats


def stack(pairs: Sequence[Pair], units: Floats) -> PairStack:
    """Gather the chunks of several pairs into arrays, with inner products in each pair's unit."""
    units = units[:, None, None]
    return PairStack(
        train=_stack_samples([(evidence, TRAIN) for evidence, _ in pairs], units),
        other=_stack_samples(pairs, units),
        cross=np.array([evidence.between(TRAIN, other) for evidence, other in pairs]) / units,
    )


def debiased(pairs: PairStack) -> Debiased:
    """Estimate each pair's inner products without the bias that sampling noise adds to a norm."""
    train, other = pairs.train, pairs.other
    # Axis 1 is the subset of the training chunks, and axis 2 that of the other data set's.
    table = np.empty((len(pairs.cross), len(_SUBSETS), len(_SUBSETS), 4))
    with np.errstate(divide="ignore", invalid="ignore"):
        counts = _subset_sums(train.counts)[:, :, None] * _subset_sums(other.counts)[:, None]
        table[..., 0] = _squared_norm(train)[:, :, None]
        table[..., 1] = _SUBSETS @ pairs.cross @ _SUBSETS.T / counts
        table[..., 2] = _squared_norm(other)[:, None]
        table[..., 3] = _size(other)[:, None] / _size(train)[:, :, None]
    table[~(train.complete & other.complete), ..., 3] = 1
    table[np.isinf(table)] = np.nan
    return Debiased(table[:, 0, 0], table[:, 1:, 0], table[:, 0, 1:])


def plain(evidence: Evidence, other: str) -> tuple[float, float, float]:
    """Return gg, gh and hh of the sample means as they are, with no debiasing."""

    def mean_product(first: str, second: str) -> float:
        gram = evidence.between(first, second)
        total = gram.sum()
        if first == second and total <= _ROUNDING * gram.trace():
            return 0.0
        counts = evidence.samples[first].counts.sum() * evidence.samples[second].counts.sum()
        return float(total / counts)

    gg = mean_product(TRAIN, TRAIN)
    gh = mean_product(TRAIN, other)
    hh = mean_product(other, other)
    bound = float(np.sqrt(gg) * np.sqrt(hh))  # rounding can take gh past Cauchy and Schwarz's bound
    return gg, min(max(gh, -bound), bound), hh


def sizes(evidence: Evidence, other: str) -> tuple[float, float]:
    """Return the sizes n and m of the two data sets, counted in what the loss averages over.

    If either size is unknown, the two are taken to be equal.
    """
    samples = evidence.samples[TRAIN], evidence.samples[other]
    if not all(sample.complete for sample in samples):
        return 1.0, 1.0
    n, m = (float(each.rows * each.counts.sum() / each.drawn.sum()) for each in samples)
    return n, m


def _stack_samples(data_sets: Sequence[tuple[Evidence, str]], units: Floats) -> SampleStack:
    samples = [evidence.samples[name] for evidence, name in data_sets]
    return SampleStack(
        gram=np.array([evidence.between(name, name) for evidence, name in data_sets]) / units,
        counts=np.array([sample.counts for sample in samples]),
        drawn=np.array([sample.drawn for sample in samples]),
        rows=np.array([sample.rows for sample in samples], dtype=float),
        share=np.array([sample.share for sample in samples]),
        random=np.array([sample.random for sample in samples]),
        complete=np.array([sample.complete for sample in samples]),
    )


def _squared_norm(samples: SampleStack) -> Floats:
    """Estimate |g|² for the whole data set from each subset of its chunks.

    The squared norm of a sample mean is too large by its variance. Products of different chunks
    are not, and the part of the data set that was drawn has no sampling error to remove.
    """
    all_products = (_SUBSETS @ samples.gram * _SUBSETS).sum(axis=2)
    all_weights = _subset_sums(samples.counts) ** 2
    as_is = all_products / all_weights

    own_products = _subset_sums(samples.gram.diagonal(axis1=1, axis2=2))
    own_weights = _subset_sums(samples.counts**2)
    unbiased = (all_products - own_products) / (all_weights - own_weights)

    known = _subset_sums(samples.drawn) / samples.rows[:, None]
    # A random gradient stays uncertain, however many of the rows were drawn.
    known[samples.random] = 0
    blended = unbiased + known * (as_is - unbiased)
    estimates: Floats = np.where(samples.share[:, None] == 1, as_is, blended)
    return estimates


def _size(samples: SampleStack) -> Floats:
    """The same as ``sizes``, from each subset of the chunks."""
    size: Floats = samples.rows[:, None] * _subset_sums(samples.counts)
    return size / _subset_sums(samples.drawn)


def _subset_sums(per_chunk: Floats) -> Floats:
    # One product per pair, so that a pair's rounding does not depend on what it is stacked with.
    sums: Floats = (_SUBSETS @ per_chunk[:, :, None])[:, :, 0]
    return sums
