"""The permutation test of the held-out data against the control.

With no shift, held-out and control chunks are exchangeable, however much the model overfits. So
the true labelling is ranked among all 12,870 ways to label 8 of the 16 chunks as held-out.

Arrays with an entry per labelling have the true labelling first. Reversing such an array gives
the entry of the opposite labelling, in which the two sides have changed places.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from gradgap._evidence import BLOCKS, Contrast, Floats
from gradgap._results import NOT_DETECTED, SYSTEMATIC, Outcome

LEVEL = 0.05
"""The significance level. A statistic *fires* if its p-value is at most this."""

# Both statistics are of order 1. Closer values than this differ by rounding alone, and are ties.
_TIE = 1e-11

# A row of 0s and 1s for each subset of one data set's chunks, from the largest to the empty one.
_SUBSETS = np.array(sorted(itertools.product((1.0, 0.0), repeat=BLOCKS), key=sum, reverse=True))
_ONES = np.ones(len(_SUBSETS))

# Where the subsets of each size lie among those rows.
_ENDS = itertools.accumulate((math.comb(BLOCKS, size) for size in range(BLOCKS + 1)), initial=0)
_BY_SIZE = [slice(start, stop) for start, stop in itertools.pairwise(_ENDS)]


def outcome(contrasts: Sequence[Contrast]) -> Outcome:
    """Test one probe, or all probes of a run at once, and return the verdict."""
    by_statistic = p_values(contrasts)
    fired = tuple(name for name, p_value in by_statistic.items() if p_value <= LEVEL)
    verdict = SYSTEMATIC if fired else NOT_DETECTED
    return Outcome(verdict, min(by_statistic.values()), fired)


def p_values(contrasts: Sequence[Contrast]) -> dict[str, float]:
    """Return the p-values of the two statistics, ``"direction"`` and ``"loss"``.

    The first is the cosine between the held-out and the control's gradient, and a low one is
    extreme. The second is the held-out chunks' mean loss, and a high one is extreme.

    Probes share rows, so their p-values cannot be combined. But chunk k comes from block k in
    every probe, so their evidence can be added up and relabelled as one.
    """
    gram = _mean_unit_gram([contrast.gram for contrast in contrasts])
    losses = _mean_relative_losses([contrast.losses for contrast in contrasts])
    return _corrected_p_values({"direction": _cosines(gram), "loss": -_held_out_means(losses)})


def layer_p_value(grams: Sequence[Floats]) -> float:
    """Test one layer's direction, given its Gram matrix of the test's chunks in each probe.

    The statistic is the inner product of the two sides' sums of unit chunks. In a layer of few
    parameters, their cosine would be near −1 for too many labellings to give a small p-value.
    """
    _, cross = _products(_mean_unit_gram(grams))
    return float(np.count_nonzero(cross <= cross[0] + _TIE) / len(cross))


def _mean_unit_gram(grams: Sequence[Floats]) -> Floats:
    """Scale every chunk's gradient to length 1, and average the probes' Gram matrices."""
    stacked = np.array(grams)
    norms = np.sqrt(stacked.diagonal(axis1=1, axis2=2))
    norms[norms == 0] = 1
    mean: Floats = (stacked / norms[:, :, None] / norms[:, None]).mean(axis=0)
    return mean


def _mean_relative_losses(losses: Sequence[Floats]) -> Floats:
    """Divide each probe's losses by their typical size, and average over the probes."""
    stacked = np.array(losses)
    sizes = np.abs(stacked).mean(axis=1, keepdims=True)
    sizes[sizes == 0] = 1
    mean: Floats = (stacked / sizes).mean(axis=0)
    return mean


def _held_out_means(losses: Floats) -> Floats:
    """Per labelling, the mean loss of the chunks that it labels held-out."""
    first = np.column_stack([_SUBSETS @ losses[:BLOCKS], _ONES])
    second = np.column_stack([_ONES, _SUBSETS @ losses[BLOCKS:]])
    return _per_labelling(first, second) / BLOCKS


def _cosines(gram: Floats) -> Floats:
    """Per labelling, the cosine between the two sides' sums, or 0 if either sum is zero."""
    squared_norms, cross = _products(gram)
    squared_norms[squared_norms <= _TIE] = np.inf
    cosines: Floats = cross / np.sqrt(squared_norms * squared_norms[::-1])
    return cosines


def _products(gram: Floats) -> tuple[Floats, Floats]:
    """Per labelling, the product of the held-out side's sum with itself and with the other's.

    That sum is a + b, where a is over chunks of the first data set and b over those of the second.
    Its squared norm is 2 a·b + |a|² + |b|².
    """
    a_times_chunks = _SUBSETS @ gram[:BLOCKS]
    a_squared = (a_times_chunks[:, :BLOCKS] * _SUBSETS).sum(axis=1)
    b_squared = (_SUBSETS @ gram[BLOCKS:, BLOCKS:] * _SUBSETS).sum(axis=1)
    first = np.column_stack([2 * a_times_chunks[:, BLOCKS:], a_squared, _ONES])
    second = np.column_stack([_SUBSETS, _ONES, b_squared])
    squared_norms = _per_labelling(first, second)
    cross = (gram.sum() - (squared_norms + squared_norms[::-1])) / 2
    return squared_norms, cross


def _per_labelling(first: Floats, second: Floats) -> Floats:
    """Per labelling, the inner product of a row of ``first`` with a row of ``second``.

    A labelling takes k chunks from the first data set and 8 − k from the second. Each argument has
    a row per subset of its data set's chunks.
    """
    # Each product is too small for BLAS to start threads, which would spin beside the training.
    sizes = zip(_BY_SIZE, reversed(_BY_SIZE), strict=True)
    return np.concatenate([(first[rows] @ second[columns].T).ravel() for rows, columns in sizes])


def _corrected_p_values(statistics: Mapping[str, Floats]) -> dict[str, float]:
    """Each statistic's p-value, corrected for the fact that several were tried. Low is extreme.

    A labelling's rank in a statistic is the number of labellings whose value is at least as low.
    The p-value is the share of labellings whose best rank in any statistic is at least as good as
    the true labelling's rank in this one.
    """
    with_ties = {name: values + _TIE for name, values in statistics.items()}
    corrected = dict.fromkeys(statistics, 1.0)
    for name, values in statistics.items():
        rank = np.count_nonzero(values <= values[0] + _TIE)
        if rank == len(values):
            continue
        as_good = np.zeros(len(values), dtype=bool)
        for other, other_values in statistics.items():
            lowest_of_worse_rank = np.partition(other_values, rank)[rank]
            as_good |= with_ties[other] < lowest_of_worse_rank
        corrected[name] = float(np.count_nonzero(as_good) / len(values))
    return corrected
