"""The test against the control.

With no shift, held-out and control chunks are exchangeable, however much the model overfits. So
the true labelling is ranked among all 12,870 ways to call 8 of the 16 chunks held-out.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gradgap._evidence import BLOCKS, Contrast, Floats
from gradgap._results import NOT_DETECTED, SYSTEMATIC, Outcome

LEVEL = 0.05

# Both statistics are of order 1. Closer values than this differ by rounding alone, and are ties.
_TIE = 1e-11

# A row of 0s and 1s for each subset of one data set's chunks. A labelling is two of these, so most
# of its work is shared with others.
_SUBSETS: Floats = (np.arange(2**BLOCKS)[:, None] >> np.arange(BLOCKS) & 1).astype(float)


def outcome(contrasts: Sequence[Contrast]) -> Outcome:
    found = p_values(contrasts)
    fired = tuple(name for name, p_value in found.items() if p_value <= LEVEL)
    return Outcome(SYSTEMATIC if fired else NOT_DETECTED, min(found.values()), fired)


def p_values(contrasts: Sequence[Contrast]) -> dict[str, float]:
    """Per statistic, for one probe or for all probes of a run at once.

    Probes share rows, so their p-values cannot be combined. But chunk k comes from block k in
    every probe, so their evidence can be added up and relabelled as one.
    """
    gram = _unit_grams(np.array([contrast.gram for contrast in contrasts])).mean(axis=0)
    losses = _unit_losses(np.array([contrast.losses for contrast in contrasts])).mean(axis=0)
    first, second = _labellings()
    sums = [np.einsum("rj,j->r", _SUBSETS, part) for part in (losses[:BLOCKS], losses[BLOCKS:])]
    return _p_values(
        {"direction": _cosines(gram), "loss": -(sums[0][first] + sums[1][second]) / BLOCKS}
    )


def layer_p_value(grams: Sequence[Floats]) -> float:
    """From one layer's Gram matrix of the test's chunks in each probe.

    The statistic is the inner product of the two sides' sums of unit chunks. In a layer of few
    parameters, their cosine would be near −1 for too many labellings to give a small p-value.
    """
    _, cross = _products(_unit_grams(np.array(grams)).mean(axis=0))
    return float(np.mean(cross <= cross[0] + _TIE))


@cache
def _labellings() -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Per labelling, the subsets of the two data sets' chunks that it calls held-out.

    The true labelling is first, and number −1−r is the complement of number r.
    """
    sizes = _SUBSETS.sum(axis=1)
    first, second = np.nonzero(sizes[:, None] + sizes == BLOCKS)
    return first[::-1].copy(), second[::-1].copy()


def _unit_grams(grams: Floats) -> Floats:
    norms = np.sqrt(np.einsum("pii->pi", grams))
    norms[norms == 0] = 1
    unit: Floats = grams / norms[:, :, None] / norms[:, None]
    return unit


def _unit_losses(losses: Floats) -> Floats:
    sizes = np.abs(losses).mean(axis=1, keepdims=True)
    unit: Floats = losses / np.where(sizes > 0, sizes, 1.0)
    return unit


def _cosines(gram: Floats) -> Floats:
    """Per labelling, the cosine between the two sides' sums; 0 where a side is zero."""
    own, cross = _products(gram)
    other = own[::-1]
    defined = (own > _TIE) & (other > _TIE)
    return np.where(defined, cross / np.sqrt(np.where(defined, own * other, 1)), 0)


def _products(gram: Floats) -> tuple[Floats, Floats]:
    """Per labelling, the product of the held-out side's sum with itself and with the other's."""
    first, second = _labellings()
    # einsum, not @: NumPy's BLAS threads would go on spinning beside the training threads.
    upper, lower = (
        np.einsum("rj,jk->rk", _SUBSETS, rows) for rows in (gram[:BLOCKS], gram[BLOCKS:])
    )
    own = (upper[:, :BLOCKS] * _SUBSETS).sum(axis=1)[first]
    own += (lower[:, BLOCKS:] * _SUBSETS).sum(axis=1)[second]
    own += 2 * np.einsum("rk,ks->rs", upper[:, BLOCKS:], _SUBSETS.T.copy())[first, second]
    return own, (gram.sum() - (own + own[::-1])) / 2


def _p_values(statistics: dict[str, Floats]) -> dict[str, float]:
    """Each statistic's p-value, corrected for the fact that several were tried. Low is extreme.

    A labelling's rank is the number of labellings whose statistic is at least as low. The p-value
    is the share of labellings whose best rank is at least as good as the true one's in this one.
    """
    ordered = [np.append(np.sort(values), np.inf) for values in statistics.values()]
    found = {}
    for name, values in statistics.items():
        rank = np.count_nonzero(values <= values[0] + _TIE)
        pairs = zip(statistics.values(), ordered, strict=True)
        as_good = np.any([other + _TIE < order[rank] for other, order in pairs], axis=0)
        found[name] = float(np.count_nonzero(as_good) / len(values))
    return found
