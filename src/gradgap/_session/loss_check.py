"""Finds out, on a batch of training rows, how the losses of several batches add up.

A probe adds up batches of its own choosing. That gives the data set's gradient only if each is
weighted by what its loss is a mean over, and if the rows of a batch do not affect each other.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from gradgap._datasets import Examples, Indices, Part, Rows, reading, sample_rows
from gradgap._distributed import Ranks
from gradgap._errors import GradgapError, NotReady, OutOfMemory
from gradgap._evidence import TRAIN, Floats
from gradgap._session.batch_norm import without_batch_statistics
from gradgap._session.consumers.gram import GramMatrix
from gradgap._session.loss import LossKind, LossReader, LossTotal
from gradgap._session.memory import MemoryPlan
from gradgap._session.models import switch_off_noise
from gradgap._session.passes import Passes
from gradgap._session.selection import Selection

_MOST_ROWS = 64
_MOST_SMALL_BATCHES = 8
_MOST_PARTS = 3
_MOST_GRADIENTS = 5

# bfloat16 alone moves a gradient by about 1% between batch sizes.
_TOLERANCE = 0.03
_REPEATABLE = 0.001
_SAME_LOSS = 1e-5

# A random loss depends on its batch if smaller batches move it by this many standard deviations.
_DEVIATIONS = 8
_REPEATS = 8

Isolate = Callable[[bool], AbstractContextManager[Passes]]
"""Isolates the model, in train mode if its argument is true."""


@dataclass(frozen=True)
class _Outcome:
    """What the rows of one part of the training data have shown."""

    kind: LossKind
    count_per_row: float | None = None
    """What the loss is a mean over, per row, if all rows have the same."""


def find_kind(
    isolate: Isolate, train: Rows, memory: MemoryPlan, *, most_rows: int, mode: str, seed: int
) -> LossKind | None:
    """Return what kind of loss this is, or ``None`` if the rows that were tried cannot tell."""
    batches = _training_batches(train, min(most_rows, _MOST_ROWS), seed)

    def check(*, train_only: bool) -> LossKind | None:
        # Dropout and batch statistics would hide the answer.
        with isolate(train_only) as passes, without_batch_statistics():
            passes.isolated.generators.seed_all(seed)
            if train_only:
                switch_off_noise(passes.isolated.model)
            outcomes = [_check(_Trial(passes, memory, seed, part, rows)) for part, rows in batches]
        return _combined(outcomes, train_only)

    try:
        return check(train_only=False)
    except (OutOfMemory, NotReady):
        raise
    except GradgapError as error:
        try:
            kind = check(train_only=True)
        except OutOfMemory:
            raise
        except GradgapError:
            raise error from error.__cause__
        if mode == "eval":
            hint = 'It runs in train mode, so leave mode at its default, or pass mode="train".'
            raise GradgapError(f"{error} {hint}") from error.__cause__
        return kind or LossKind(train_only=True)


def is_random(passes: Passes, name: str, data: Rows, batch_size: int, seed: int) -> bool:
    """Return whether the same rows give another loss each time, as with a random transform."""
    selection = Selection(
        name, replace(data, weights=None), sample_rows(len(data), _MOST_ROWS, seed)
    )
    first = passes.total_loss(selection, batch_size, seed).loss
    second = passes.total_loss(replace(selection, key=1), batch_size, seed).loss
    return abs(first - second) > _SAME_LOSS * abs(first)


def _training_batches(train: Rows, size: int, seed: int) -> list[tuple[Part, Indices]]:
    """Draw a batch from each of a few parts, which may be tasks with losses of their own."""
    generator = np.random.default_rng(seed)
    batches = {}
    for _ in range(4 * _MOST_PARTS):
        part, rows = train.training_batch(size, generator)
        buckets = getattr(part, "buckets", None)
        bucket = 0 if buckets is None else int(buckets[rows[0]])
        batches[id(part), bucket] = part, rows
    return sorted(batches.values(), key=lambda batch: -len(batch[1]))[:_MOST_PARTS]


def _combined(outcomes: list[_Outcome | None], train_only: bool) -> LossKind | None:
    known = [outcome for outcome in outcomes if outcome is not None]
    if not known:
        return None
    # Training weighs a batch of large images as it does one of small images, and so do we.
    counts = {outcome.count_per_row for outcome in known}
    uneven = None not in counts and len(counts) > 1
    return LossKind(
        summed=known[0].kind.summed,
        by_rows=uneven or any(outcome.kind.by_rows for outcome in known),
        coupled=any(outcome.kind.coupled for outcome in known),
        train_only=train_only,
    )


@dataclass(frozen=True, eq=False)
class _Trial:
    """Some training rows of one part, and what is needed to run them."""

    passes: Passes
    memory: MemoryPlan
    seed: int
    part: Part
    rows: Indices

    def first(self, count: int) -> "_Trial":
        return replace(self, rows=self.rows[:count])


class _Comparison:
    """Mean gradients over the rows of one trial, batched in different ways."""

    def __init__(self, trial: _Trial) -> None:
        self.size = len(trial.rows)
        self.totals: list[LossTotal] = []
        self._passes = trial.passes
        self._seed = trial.seed
        owners = [0] * _MOST_GRADIENTS
        stream = trial.passes.stream(owners, trial.seed, Ranks(), trial.memory)
        self._gram = GramMatrix(stream, precise=True)
        part, rows = trial.part, trial.rows
        if isinstance(part, Examples):
            with reading(TRAIN):
                part = part.fixed(rows)
            rows = np.arange(len(rows))
        self._selection = Selection(TRAIN, Rows((part,)), rows)

    @property
    def mixed(self) -> bool:
        return self._passes.loss_reader.mixed

    def count_as(self, kind: LossKind) -> None:
        """Weigh the batches of all later gradients as this kind of loss asks."""
        self._passes.loss_reader = LossReader(kind)

    def gradient(self, batch_size: int, positions: Indices | None = None) -> Floats:
        """Take one more gradient, and return the Gram matrix of the first and this one.

        ``positions`` picks some of the rows.
        """
        index = len(self.totals)
        selection = replace(self._selection, key=index)
        if positions is not None:
            selection = replace(selection, rows=selection.rows[positions])
        total = self._passes.add_gradient(self._gram, index, selection, batch_size, self._seed)
        self.totals.append(total)
        self._gram.finish()
        counts = np.array([self.totals[0].count or math.nan, total.count or math.nan])
        products = self._gram.matrix[np.ix_([0, index], [0, index])]
        of_means: Floats = products / np.outer(counts, counts)
        return of_means

    def mean_loss(self, batch_size: int, key: int) -> float:
        selection = replace(self._selection, key=key)
        return self._passes.total_loss(selection, batch_size, self._seed).mean


def _check(trial: _Trial) -> _Outcome | None:
    count = len(trial.rows)
    if count >= 4:
        return _check_even_rows(trial.first(count // 2 * 2))
    # Half of these rows would be a lone row, which some models refuse. So first see that all run.
    comparison = _Comparison(trial)
    comparison.count_as(LossKind())
    comparison.gradient(count or 1)
    if count == 1:
        return _Outcome(LossKind())
    try:
        return _check_even_rows(trial.first(2))
    except OutOfMemory:
        raise
    except GradgapError:
        return _Outcome(LossKind())


def _check_even_rows(trial: _Trial) -> _Outcome | None:
    summed = _is_summed(_Comparison(trial))
    if summed is None:
        return None
    return _how_batches_add(_Comparison(trial), summed)


def _is_summed(comparison: _Comparison) -> bool | None:
    """Repeat a batch's rows, which doubles a sum and leaves a mean alone."""
    half = np.arange(comparison.size // 2)
    comparison.count_as(LossKind(by_rows=True))
    comparison.gradient(len(half), half)
    if not comparison.totals[0].scalar:
        return False
    gram = comparison.gradient(comparison.size, np.tile(half, 2))
    once, twice = (total.mean for total in comparison.totals)
    if once == 0 or not math.isfinite(once + twice) or not 0 < gram[0, 0] < math.inf:
        return None
    # Noise blurs both. The gradient rules out a contrastive loss, whose value alone can double.
    return bool(1.5 < twice / once < 2.7 and gram[1, 1] > 1.5 * gram[0, 0])


def _how_batches_add(comparison: _Comparison, summed: bool) -> _Outcome:
    """Compare one batch with smaller ones, weighted by their divisors or else by their rows."""
    size = comparison.size
    small = max(size // _MOST_SMALL_BATCHES, min(2, size // 2))
    by_divisors = LossKind(summed=summed)
    by_rows = LossKind(summed=summed, by_rows=True)
    coupled = replace(by_rows, coupled=True)

    comparison.count_as(by_divisors)
    whole_square = comparison.gradient(size)[0, 0]
    small_square = comparison.gradient(small, np.arange(small))[1, 1]
    # Near a minimum the rows' gradients cancel, and only their rounding is left to compare.
    scale = max(whole_square, 1e-4 * small_square)

    def differs(gram: Floats, tolerance: float) -> bool:
        squared_distance = gram[0, 0] - 2 * gram[0, 1] + gram[1, 1]
        return bool(squared_distance > tolerance**2 * scale)

    in_small_batches = comparison.gradient(small)
    mixed = comparison.mixed
    whole_count, small_count, added_count = (total.count for total in comparison.totals)
    # A count of pairs does not add up. A random mask's does, but not to the same number.
    counts_add_up = not mixed and (whole_count == 0 or 0.5 < added_count / whole_count < 2)
    if counts_add_up and not differs(in_small_batches, _TOLERANCE):
        even = whole_count == added_count and small_count * size == whole_count * small
        if even and comparison.totals[0].scalar:
            return _Outcome(by_divisors, whole_count / size)
        return _Outcome(by_divisors)

    is_noisy = differs(comparison.gradient(size), _REPEATABLE)
    if is_noisy:
        if mixed or _random_loss_is_coupled(comparison, small):
            return _Outcome(coupled)
        return _Outcome(by_divisors if counts_add_up else by_rows)

    comparison.count_as(by_rows)
    if differs(comparison.gradient(small), _REPEATABLE if mixed else _TOLERANCE):
        return _Outcome(coupled)
    return _Outcome(by_rows)


def _random_loss_is_coupled(comparison: _Comparison, small: int) -> bool:
    losses = np.array([comparison.mean_loss(comparison.size, key) for key in range(_REPEATS)])
    allowed = max(_DEVIATIONS * losses.std(ddof=1), 0.1 * abs(losses.mean()))
    return bool(abs(comparison.mean_loss(small, 0) - losses.mean()) > allowed)
