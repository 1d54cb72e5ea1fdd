"""Checks that ``loss_fn`` gives a mean, by comparing one batch with its own pieces.

The probe adds up batches of its own choosing. That gives the data set's gradient only if the loss
of a batch is the mean of what its rows contribute.
"""

import math
from dataclasses import dataclass

import numpy as np

from gradgap._evidence import TRAIN, Floats
from gradgap._probe.gradients import Passes
from gradgap._probe.rows import Examples, Rows, reading
from gradgap._probe.vectors import Vectors

_MOST_ROWS = 64
_MOST_PIECES = 8

# bfloat16 alone moves a gradient by about 1% between batch sizes.
_TOLERANCE = 0.03

_SUMMED = (
    "loss_fn returns the sum over its batch, not the mean, and is read as a sum. "
    "Return the mean, or gradgap.Sum(total, count), to say what you intend."
)
_NOT_A_MEAN = (
    "The loss of a batch is not the mean of its examples' losses, so these numbers depend on "
    "batch_size. If the mean is over tokens or class weights, return gradgap.Sum(total, count). "
    "If examples in a batch affect each other, expect an approximation."
)


@dataclass(frozen=True)
class LossKind:
    summed: bool = False
    notes: tuple[str, ...] = ()


def check_loss(
    passes: Passes, train: Rows, *, most_rows: int, mode: str, seed: int
) -> LossKind | None:
    """What kind of loss this is, or ``None`` if the rows that were tried cannot tell."""
    part = max(train.parts, key=len)
    size = min(most_rows, _MOST_ROWS, len(part))
    # Batch statistics need two rows, and some models' squeeze() does too.
    piece = max(size // _MOST_PIECES, 2 if size >= 4 or mode == "train" else 1)
    pieces = min(size // piece, _MOST_PIECES)
    if pieces < 2:
        return LossKind()
    rows = np.random.default_rng(seed).choice(len(part), piece * pieces, replace=False)
    if isinstance(part, Examples):
        with reading(TRAIN):
            part, rows = part.fixed(rows), np.arange(len(rows))
    data = Rows((part,))

    vectors = Vectors(passes.parameters, 3)
    whole = passes.add(vectors, 0, TRAIN, data, rows, len(rows))
    pieced = passes.add(vectors, 1, TRAIN, data, rows, piece)
    if not all(
        n and math.isfinite(n) for n in (whole.loss, whole.count, pieced.loss, pieced.count)
    ):
        return None
    summed = whole.bare and abs(whole.loss / pieced.loss / pieces - 1) < 0.25
    notes = [_SUMMED] if summed else []

    to_means = 1 / np.array([whole.count, pieced.count / (pieces if summed else 1), whole.count])
    # In train mode, batch statistics tie examples together by the user's own choice.
    if mode == "eval" and _differ(vectors.gram(), to_means, 1):
        passes.add(vectors, 2, TRAIN, data, rows, len(rows))
        # A random loss differs from itself too, and shows nothing.
        if not _differ(vectors.gram(), to_means, 2, _TOLERANCE / 3):
            notes.append(_NOT_A_MEAN)
    return LossKind(summed, tuple(notes))


def _differ(gram: Floats, scales: Floats, other: int, tolerance: float = _TOLERANCE) -> bool:
    """Whether the other vector, once scaled, is further from the first than the tolerance."""
    gram = gram * scales[:, None] * scales
    return bool(gram[0, 0] - 2 * gram[0, other] + gram[other, other] > tolerance**2 * gram[0, 0])
