"""Checks that ``loss_fn`` gives a mean, on one batch.

The probe adds up batches of its own choosing. That gives the data set's gradient only if the loss
of a batch is the mean of what its rows contribute.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from gradgap._errors import GradgapError
from gradgap._evidence import TRAIN, Floats
from gradgap._probe.gradients import Passes, Tally
from gradgap._probe.rows import Examples, Indices, Rows, reading

_MOST_ROWS = 64
_MOST_PIECES = 8

# bfloat16 alone moves a gradient by about 1% between batch sizes.
_TOLERANCE = 0.03
_REPEATABLE = 0.001

_SUMMED = (
    "loss_fn returns the sum over its batch, not the mean, and is read as a sum. "
    "Return the mean, or gradgap.Sum(total, count), to say what you intend."
)
_NOT_A_MEAN = (
    "The loss of a batch is not the mean of its examples' losses, so these numbers depend on "
    "batch_size. If the mean is over tokens or class weights, pass a loss_fn that returns "
    "gradgap.Sum(total, count). If examples in a batch affect each other, expect an approximation."
)
_RANDOM = (
    "The loss of the same rows differs from one call to the next, as with random transforms. So "
    "the numbers are exact for one random draw only, though every row was used."
)


@dataclass(frozen=True)
class LossKind:
    summed: bool = False
    notes: tuple[str, ...] = ()


def check_loss(
    passes_in: Callable[[str, bool], AbstractContextManager[Passes]],
    train: Rows,
    *,
    most_rows: int,
    mode: str,
    all_drawn: bool,
    seed: int,
) -> LossKind | None:
    """What kind of loss this is, or ``None`` if the rows that were tried cannot tell.

    ``passes_in(mode, summed)`` isolates the model. ``all_drawn`` says that results claim to be
    exact.
    """
    data = Rows((max(train.parts, key=len),))
    size = min(most_rows, _MOST_ROWS, len(data)) // 2 * 2
    if not size:
        return LossKind()
    rows = np.random.default_rng(seed).choice(len(data), size, replace=False)
    summed: bool | None = False
    try:
        with passes_in(mode, False) as passes:
            summed = _is_summed(_Trial(passes, data, rows))
    except GradgapError:
        if size > 2:  # else the half is a lone row, which some models refuse
            raise
    if summed is None:
        return None

    notes = [_SUMMED] if summed else []
    try:
        # In eval mode, since batch statistics and dropout would hide the answer.
        with passes_in("eval", summed) as passes:
            notes += _doubts(_Trial(passes, data, rows), all_drawn and mode == "eval")
    except GradgapError:
        if size > 2 and mode == "eval":  # else the probe itself may well work
            raise
    return LossKind(summed, tuple(notes))


class _Trial:
    """Mean gradients over the same rows, batched in different ways."""

    def __init__(self, passes: Passes, data: Rows, rows: Indices) -> None:
        self._passes, self._fresh = passes, (data, rows)
        self._sums = passes.sums([0] * 5)
        self.tallies: list[Tally] = []
        self.size = len(rows)
        (part,) = data.parts
        if isinstance(part, Examples):
            with reading(TRAIN):
                data, rows = Rows((part.fixed(rows),)), np.arange(len(rows))
        self._fixed = data, rows

    def add(self, places: Indices | slice, batch_size: int, *, fresh: bool = False) -> Floats:
        """Take one more gradient. Returns the Gram matrix of the first and this one."""
        data, rows = self._fresh if fresh else self._fixed
        index = len(self.tallies)
        tally = self._passes.add(self._sums, index, TRAIN, data, rows[places], batch_size, index)
        self.tallies.append(tally)
        counts = np.array([self.tallies[0].count or math.nan, tally.count or math.nan])
        products = self._sums.gram(precise=True)[np.ix_([0, index], [0, index])]
        gram: Floats = products / np.outer(counts, counts)
        return gram


def _is_summed(trial: _Trial) -> bool | None:
    """Repeating a batch's rows doubles a sum and leaves a mean alone, even under BatchNorm."""
    half = np.arange(trial.size // 2)
    trial.add(half, len(half))
    if not trial.tallies[0].bare:
        return False
    gram = trial.add(np.tile(half, 2), trial.size)
    once, twice = (tally.loss / tally.count for tally in trial.tallies)
    if not (once and math.isfinite(once + twice) and 0 < gram[0, 0] < math.inf):
        return None
    # Dropout blurs both. The gradient rules out a contrastive loss, whose value alone can double.
    return bool(1.5 < twice / once < 2.7 and gram[1, 1] > 1.5 * gram[0, 0])


def _doubts(trial: _Trial, claims_exact: bool) -> list[str]:
    every, piece = slice(None), max(trial.size // _MOST_PIECES, min(2, trial.size // 2))
    whole = trial.add(every, trial.size)[0, 0]
    # Near a minimum the rows' gradients cancel, and only their rounding is left to compare.
    scale = max(whole, 1e-4 * trial.add(slice(piece), piece)[1, 1])

    def differs(gram: Floats, tolerance: float) -> bool:
        return bool(gram[0, 0] - 2 * gram[0, 1] + gram[1, 1] > tolerance**2 * scale)

    doubts = []
    # Pieces of one size hide a count that does not add up, which short batches would show.
    pieces = differs(trial.add(every, piece), _TOLERANCE)
    uneven = not math.isclose(trial.tallies[0].count, trial.tallies[-1].count, rel_tol=_TOLERANCE)
    # A random loss differs from itself too, and shows nothing.
    if (pieces or uneven) and not differs(trial.add(every, trial.size), _REPEATABLE):
        doubts.append(_NOT_A_MEAN)
    if claims_exact and differs(trial.add(every, trial.size, fresh=True), _REPEATABLE):
        doubts.append(_RANDOM)
    return doubts
