"""The test against the control.

With no shift, held-out and control chunks are exchangeable, however much the model overfits. So
the true labelling is ranked among all 12,870 ways to call 8 of the 16 chunks held-out.
"""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from gradgap._evidence import BLOCKS, Contrast, Floats
from gradgap._results import NOT_DETECTED, SYSTEMATIC, Outcome

LEVEL = 0.05

# Both statistics are of order 1. Closer values than this differ by rounding alone, and are ties.
_TIE = 1e-11


def outcome(contrasts: Sequence[Contrast]) -> Outcome:
    """Test one probe, or all probes of a run at once.

    Probes share rows, so their p-values cannot be combined. But chunk k comes from block k in
    every probe, so their evidence can be added up and relabelled as one.
    """
    gram = np.mean([_unit_gram(contrast.gram) for contrast in contrasts], axis=0)
    losses = np.mean([_unit_losses(contrast.losses) for contrast in contrasts], axis=0)
    ranks = {
        "direction": _as_extreme(_cosines(gram)),
        "loss": _as_extreme(-np.einsum("rj,j->r", _labellings(), losses) / BLOCKS),
    }
    best = np.minimum(ranks["direction"], ranks["loss"])
    # Each statistic's p-value, corrected for the fact that two were tried.
    p_values = {name: float(np.mean(best <= rank[0])) for name, rank in ranks.items()}
    fired = tuple(name for name, p_value in p_values.items() if p_value <= LEVEL)
    return Outcome(SYSTEMATIC if fired else NOT_DETECTED, min(p_values.values()), fired)


@cache
def _labellings() -> Floats:
    """A row of 0s and 1s per labelling. The true one is first; row −1−r is row r's complement."""
    chosen = np.array(list(combinations(range(2 * BLOCKS), BLOCKS)))
    labellings = np.zeros((len(chosen), 2 * BLOCKS))
    np.put_along_axis(labellings, chosen, 1.0, axis=1)
    return labellings


def _unit_gram(gram: Floats) -> Floats:
    norms = np.sqrt(np.diag(gram))
    norms[norms == 0] = 1
    unit: Floats = gram / norms[:, None] / norms
    return unit


def _unit_losses(losses: Floats) -> Floats:
    return losses / (float(np.abs(losses).mean()) or 1.0)


def _cosines(gram: Floats) -> Floats:
    """Per labelling, the cosine between the two sides' sums; 0 where a side is zero."""
    sides = _labellings()
    # einsum, not @: NumPy's BLAS threads would go on spinning beside the training threads.
    own = np.einsum("rk,rk->r", np.einsum("rj,jk->rk", sides, gram), sides)
    other = own[::-1]
    cross = (gram.sum() - (own + other)) / 2
    defined = (own > _TIE) & (other > _TIE)
    return np.where(defined, cross / np.sqrt(np.where(defined, own * other, 1)), 0)


def _as_extreme(statistic: Floats) -> NDArray[np.intp]:
    """Per labelling, how many labellings have a statistic at least as low."""
    order = np.argsort(statistic)
    ranks = np.empty_like(order)
    ranks[order] = np.searchsorted(statistic[order], statistic[order] + _TIE, side="right")
    return ranks
