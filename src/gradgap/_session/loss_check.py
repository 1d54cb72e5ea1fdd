"""Finds out, on a batch of training rows, how the losses of several batches add up.

The probe adds up batches of its own choosing. That gives the data set's gradient only if each is
weighted by what its loss is a mean over, and if the rows of a batch do not affect each other.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from gradgap._datasets.rows import Examples, Indices, Part, Rows, reading
from gradgap._datasets.sampling import drawn
from gradgap._errors import GradgapError, NotReady, OutOfMemory
from gradgap._evidence import TRAIN, Floats
from gradgap._session.batch_norm import without_batch_statistics
from gradgap._session.loss import Counting, LossKind
from gradgap._session.modes import switch_off_noise
from gradgap._session.passes import Passes, Tally

_MOST_ROWS, _MOST_PIECES, _MOST_PARTS = 64, 8, 3

# bfloat16 alone moves a gradient by about 1% between batch sizes.
_TOLERANCE = 0.03
_REPEATABLE = 0.001
_SAME_LOSS = 1e-5

# A random loss depends on its batch if smaller batches move it by this many standard deviations.
_REPEATS, _DEVIATIONS = 8, 8

PassesIn = Callable[[str, bool], AbstractContextManager[Passes]]
"""Isolates the model in a mode. The second argument says whether the loss is a sum."""


@dataclass(frozen=True)
class _Finding:
    kind: LossKind
    per_row: float | None = None
    """What the loss is a mean over, per row, if all rows have the same."""


def check_loss(
    passes_in: PassesIn, train: Rows, *, most_rows: int, mode: str, seed: int
) -> LossKind | None:
    """What kind of loss this is, or ``None`` if the rows that were tried cannot tell."""
    generator = np.random.default_rng(seed)
    size = min(most_rows, _MOST_ROWS)
    drawn_batches = (train.training_batch(size, generator) for _ in range(4 * _MOST_PARTS))
    batches = {_pool(part, rows): (part, rows) for part, rows in drawn_batches}
    largest = sorted(batches.values(), key=lambda batch: -len(batch[1]))[:_MOST_PARTS]
    try:
        return _check(passes_in, largest, train_only=False)
    except (OutOfMemory, NotReady):
        raise
    except GradgapError as error:
        try:
            kind = _check(passes_in, largest, train_only=True)
        except OutOfMemory:
            raise
        except GradgapError:
            raise error from error.__cause__
        if mode == "eval":
            hint = 'It runs in train mode, so leave mode at its default, or pass mode="train".'
            raise GradgapError(f"{error} {hint}") from error.__cause__
        return kind or LossKind(train_only=True)


def is_random(passes: Passes, name: str, data: Rows, batch_size: int, seed: int) -> bool:
    """Whether the same rows give another loss each time, as with noise or a random transform."""
    rows = drawn(len(data), _MOST_ROWS, seed)
    data = replace(data, weights=None)
    first, second = (passes.tally(name, data, rows, batch_size, key).loss for key in (0, 1))
    return abs(first - second) > _SAME_LOSS * abs(first)


def _pool(part: Part, rows: Indices) -> tuple[int, int]:
    """Equal for batches whose rows could be in one batch."""
    buckets = getattr(part, "buckets", None)
    return id(part), 0 if buckets is None else int(buckets[rows[0]])


def _check(
    passes_in: PassesIn, batches: list[tuple[Part, Indices]], *, train_only: bool
) -> LossKind | None:
    """The parts of the training data may be tasks, each with a loss of its own."""
    with _steady(passes_in, train_only) as passes:
        found = [_of_batch(passes, part, rows) for part, rows in batches]
    known = [finding for finding in found if finding is not None]
    if not known:
        return None
    # Training weighs a batch of large images as it does one of small images, and so do we.
    sizes = [finding.per_row for finding in known]
    uneven = None not in sizes and len(set(sizes)) > 1
    return LossKind(
        summed=known[0].kind.summed,
        by_rows=uneven or any(finding.kind.by_rows for finding in known),
        coupled=any(finding.kind.coupled for finding in known),
        train_only=train_only,
    )


@contextmanager
def _steady(passes_in: PassesIn, train_only: bool) -> Iterator[Passes]:
    """Without dropout and batch statistics, which would hide the answer."""
    with passes_in("train" if train_only else "eval", False) as passes, without_batch_statistics():
        if train_only:
            switch_off_noise(passes.model)
        yield passes


def _of_batch(passes: Passes, part: Part, rows: Indices) -> _Finding | None:
    if len(rows) < 4:  # half of them would be a lone row, which some models refuse
        return _of_few_rows(passes, part, rows)
    rows = rows[: len(rows) // 2 * 2]
    summed = _is_summed(_Trial(passes, part, rows))
    return None if summed is None else _how_batches_add(_Trial(passes, part, rows), summed)


def _of_few_rows(passes: Passes, part: Part, rows: Indices) -> _Finding | None:
    _Trial(passes, part, rows).add(LossKind(), len(rows) or 1)
    if len(rows) == 1:
        return _Finding(LossKind())
    try:
        summed = _is_summed(_Trial(passes, part, rows[:2]))
        if summed is None:
            return None
        return _how_batches_add(_Trial(passes, part, rows[:2]), summed)
    except OutOfMemory:
        raise
    except GradgapError:
        return _Finding(LossKind())


class _Trial:
    """Mean gradients over the same rows, batched in different ways."""

    def __init__(self, passes: Passes, part: Part, rows: Indices) -> None:
        self._passes, self._sums = passes, passes.sums([0] * 5)
        self.tallies: list[Tally] = []
        self.size = len(rows)
        if isinstance(part, Examples):
            with reading(TRAIN):
                part, rows = part.fixed(rows), np.arange(len(rows))
        self._data, self._rows = Rows((part,)), rows

    @property
    def mixed(self) -> bool:
        return self._passes.counting.mixed

    def add(self, kind: LossKind | None, batch_size: int, places: Indices | None = None) -> Floats:
        """Take one more gradient. Returns the Gram matrix of the first and this one.

        With no ``kind``, the loss is counted as it was the last time.
        """
        if kind is not None:
            self._passes.counting = Counting(kind)
        index, rows = len(self.tallies), self._rows if places is None else self._rows[places]
        tally = self._passes.add(self._sums, index, TRAIN, self._data, rows, batch_size, index)
        self.tallies.append(tally)
        counts = np.array([self.tallies[0].count or math.nan, tally.count or math.nan])
        products = self._sums.gram(precise=True)[np.ix_([0, index], [0, index])]
        gram: Floats = products / np.outer(counts, counts)
        return gram

    def loss(self, batch_size: int, key: int) -> float:
        return self._passes.tally(TRAIN, self._data, self._rows, batch_size, key).mean


def _is_summed(trial: _Trial) -> bool | None:
    """Repeating a batch's rows doubles a sum and leaves a mean alone."""
    half = np.arange(trial.size // 2)
    trial.add(LossKind(by_rows=True), len(half), half)
    if not trial.tallies[0].bare:
        return False
    gram = trial.add(None, trial.size, np.tile(half, 2))
    once, twice = (tally.mean for tally in trial.tallies)
    if not (once and math.isfinite(once + twice) and 0 < gram[0, 0] < math.inf):
        return None
    # Noise blurs both. The gradient rules out a contrastive loss, whose value alone can double.
    return bool(1.5 < twice / once < 2.7 and gram[1, 1] > 1.5 * gram[0, 0])


def _how_batches_add(trial: _Trial, summed: bool) -> _Finding:
    """Compare one batch with its pieces: weighted by their divisors, or else by their rows."""
    piece = max(trial.size // _MOST_PIECES, min(2, trial.size // 2))
    by_divisors, by_rows = LossKind(summed=summed), LossKind(summed=summed, by_rows=True)
    coupled = replace(by_rows, coupled=True)
    whole = trial.add(by_divisors, trial.size)[0, 0]
    # Near a minimum the rows' gradients cancel, and only their rounding is left to compare.
    scale = max(whole, 1e-4 * trial.add(None, piece, np.arange(piece))[1, 1])

    def differs(gram: Floats, tolerance: float) -> bool:
        return bool(gram[0, 0] - 2 * gram[0, 1] + gram[1, 1] > tolerance**2 * scale)

    in_pieces, mixed = trial.add(None, piece), trial.mixed
    all_rows, one_piece, all_pieces = (tally.count for tally in trial.tallies)
    # A count of pairs does not add up. A random mask's does, but not to the same number.
    counted = not mixed and (not all_rows or 0.5 < all_pieces / all_rows < 2)
    if counted and not differs(in_pieces, _TOLERANCE):
        even = all_rows == all_pieces and one_piece * trial.size == all_rows * piece
        guessed = even and trial.tallies[0].bare
        return _Finding(by_divisors, all_rows / trial.size if guessed else None)
    if differs(trial.add(None, trial.size), _REPEATABLE):
        if mixed or _random_loss_is_coupled(trial, piece):
            return _Finding(coupled)
        return _Finding(by_divisors if counted else by_rows)
    tolerance = _REPEATABLE if mixed else _TOLERANCE
    return _Finding(coupled if differs(trial.add(by_rows, piece), tolerance) else by_rows)


def _random_loss_is_coupled(trial: _Trial, piece: int) -> bool:
    losses = np.array([trial.loss(trial.size, key) for key in range(_REPEATS)])
    allowed = max(_DEVIATIONS * losses.std(ddof=1), 0.1 * abs(losses.mean()))
    return bool(abs(trial.loss(piece, 0) - losses.mean()) > allowed)
