"""Runs a private copy of an unknown sampler for some epochs, and counts what it draws.

The counts become the rows' weights, so that a probe measures the data that training really draws.
"""

import copy
import types
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, Sampler

from gradgap._datasets.rows import Indices
from gradgap._datasets.wrappers import is_known_class, unsharded_sampler
from gradgap._errors import GradgapError, describe
from gradgap._evidence import Floats
from gradgap._isolation import (
    GENERATORS,
    LIBRARIES,
    Generators,
    package_of,
    untouched,
    with_wrapped,
)
from gradgap._trees import ARRAYS, SCALARS

# An epoch is taken to be endless once it outlasts its sampler's length and both of these.
_ENDLESS_DRAWS = 2**17
_ENDLESS_PASSES = 4

# Counts that are the same in every epoch are believed after this many draws or epochs.
_STEADY_DRAWS = 2**12
_STEADY_EPOCHS = 32

# Random counts are believed after this many draws, if at most this share of rows came only once.
_RANDOM_DRAWS = 2**18
_SHARE_SEEN_ONCE = 0.01

# Counting stops once it has reached both the draws and the passes over the data, or the epochs.
_MOST_DRAWS = 2**24
_MOST_PASSES = 4
_MOST_EPOCHS = 1024

# Two counts differ clearly if their square roots differ by this: three Poisson standard deviations.
_CLEAR_GAP = 1.5

# A larger array holds data, not an order of rows, and a deeper object is no part of the sampler.
_LARGEST_COPY = 2**28
_DEEPEST_COPY = 4

_SAMPLERS = (Sampler, BatchSampler)
_NEVER_COPIED = (type, types.ModuleType, types.FunctionType, nn.Module, DataLoader)


@dataclass(frozen=True, eq=False)
class DrawnEpoch:
    """What a sampler drew in one epoch."""

    rows: Indices
    batch_sizes: Indices
    """The length of each batch in ``rows``. For a sampler of single rows, all are 1."""


def as_epoch(drawn: Iterable[Any], length: int, name: str) -> DrawnEpoch:
    """Read row numbers, or batches of them, that were drawn from a dataset of this length."""
    items = _as_list(drawn)
    sizes = np.ones(len(items), np.intp)
    if items and np.iterable(items[0]) and not isinstance(items[0], tuple | str):
        sizes = np.array([len(batch) for batch in items], np.intp)
        items = [row for batch in items for row in _as_list(batch)]
    if not items:
        return DrawnEpoch(np.empty(0, np.intp), np.empty(0, np.intp))
    with suppress(ValueError):  # the keys are ragged
        rows = np.array(items)
        are_integers = rows.ndim == 1 and rows.dtype.kind in "iu"
        if are_integers and -length <= int(rows.min()) and int(rows.max()) < length:
            return DrawnEpoch(rows.astype(np.intp) % length, sizes[sizes > 0])
    raise GradgapError(
        f"The sampler of {name} gives keys that are not row numbers of its dataset. "
        "Pass a list of the examples, or gradgap.Batches(loader)."
    )


def _as_list(values: Iterable[Any]) -> list[Any]:
    listed: list[Any] = values.tolist() if isinstance(values, ARRAYS) else list(values)
    return listed


@contextmanager
def replayed(sampler: Any, dataset: Any, name: str, *, batched: bool = False) -> Iterator["Replay"]:
    """Yield a replay of a sampler, or of a batch sampler. The user's own does not notice."""
    copier = _SamplerCopier(shared=with_wrapped(dataset))
    own_sampler = copier.copy(sampler)
    try:
        # The copy still shares the dataset, and whatever its code names.
        with untouched(own_sampler, dataset) as generators:
            yield Replay(own_sampler, copier.objects, generators, len(dataset), name, batched)
    except GradgapError:
        raise
    except Exception as error:
        raise GradgapError(
            f"gradgap runs a copy of the sampler of {name} to see which rows it draws, and that "
            f"raised {describe(error)}. Pass as {name} a DataLoader that draws the same rows with "
            "one of PyTorch's own samplers, or with a list of batches."
        ) from error


@dataclass(frozen=True, eq=False)
class Replay:
    """A copy of a sampler, which draws for all ranks."""

    sampler: Any
    objects: list[Any]
    """The sampler and its helpers, all of them copies."""
    generators: Generators
    dataset_length: int
    name: str
    batched: bool

    def epoch(self, number: int) -> DrawnEpoch:
        """Return the draws of all ranks in this epoch. They depend on no generator's state."""
        sharded = [value for value in self.objects if _world_size(value) > 1]
        drawn = []
        for rank in range(max(map(_world_size, sharded), default=1)):
            for value in sharded:
                value.rank = rank
            self.generators.seed_all(number)
            for value in self.objects:
                if hasattr(value, "set_epoch"):
                    value.set_epoch(number)
            drawn += self._iterate()
        return as_epoch(drawn, self.dataset_length, self.name)

    def _iterate(self) -> list[Any]:
        # Whole passes, so that an endless chain of permutations draws each row equally often.
        length = max(self.dataset_length, 1)
        most_rows = length * max(_ENDLESS_PASSES, _ENDLESS_DRAWS // length)
        stated_length = _stated_length(self.sampler)
        drawn = []
        rows = 0
        for item in self.sampler:
            if self.batched or isinstance(item, list):
                item = _as_list(item)  # the sampler may fill the same list again
                rows += len(item) or 1
            else:
                rows += 1
            drawn.append(item)
            if rows >= most_rows and len(drawn) >= stated_length:
                break
        return drawn


def _stated_length(sampler: Any) -> int:
    """Return a sampler's length, or 0 if it has none. An endless one may claim a huge length."""
    try:
        length = len(sampler)
    except (TypeError, NotImplementedError, OverflowError, ValueError):
        return 0
    return length if length < 10**8 else 0


def _world_size(sampler: Any) -> int:
    """Return the number of ranks among which a sampler shares its rows."""
    attributes = vars(sampler)
    if isinstance(attributes.get("rank"), int):
        for name in ("num_replicas", "world_size"):
            if isinstance(attributes.get(name), int):
                return int(attributes[name])
    return 1


class DrawCounts:
    """How often each row of a dataset was drawn, and which rows have shared a batch."""

    def __init__(self, length: int) -> None:
        self._halves = np.zeros((2, length))
        """The counts of the even and of the odd epochs. Their difference shows the noise."""
        self._buckets = np.arange(length)
        self._batch_sizes: list[Indices] = []
        self._epochs = 0
        self._is_steady = True
        """Whether the epochs have all given the same counts."""

    @classmethod
    def from_replay(cls, replay: Replay) -> "DrawCounts":
        """Count as many epochs as it takes. That number does not depend on the clock."""
        counts = cls(replay.dataset_length)
        while True:
            for _ in range(2):
                counts.add(replay.epoch(counts._epochs))
            counts._is_steady &= np.array_equal(counts._halves[0], counts._halves[1])
            if counts._is_enough():
                return counts

    def add(self, epoch: DrawnEpoch) -> None:
        length = len(self._buckets)
        sizes = epoch.batch_sizes
        self._halves[self._epochs % 2] += np.bincount(epoch.rows, minlength=length)
        self._epochs += 1
        self._batch_sizes.append(sizes[sizes > 1])

        # Merge each row's bucket with that of the first row of its batch.
        first_rows = np.repeat(epoch.rows[np.cumsum(sizes) - sizes], sizes)
        own_buckets = self._buckets[epoch.rows]
        first_buckets = self._buckets[first_rows]
        if not np.array_equal(own_buckets, first_buckets):
            ones = np.ones(len(first_rows))
            links = coo_array((ones, (first_buckets, own_buckets)), shape=(length, length))
            _, merged = connected_components(links, directed=False)
            self._buckets = merged[self._buckets]

    def batch_size(self) -> int:
        """Return the size of a typical batch."""
        sizes = np.concatenate(self._batch_sizes)
        return int(np.quantile(sizes, 0.5, method="higher")) if len(sizes) else 1

    def buckets(self) -> Indices | None:
        """Return each row's bucket, or ``None`` if any rows may share a batch.

        Two rows are in one bucket if they have shared a batch, or are linked by rows that have.
        """
        of_drawn_rows = self._buckets[self._halves.any(axis=0)]
        if self.batch_size() == 1 or (of_drawn_rows == of_drawn_rows[0]).all():
            return None
        return self._buckets.astype(np.intp)

    def rates(self) -> Floats:
        """Return the counts. Rows whose counts differ only by chance get the mean of theirs."""
        counts: Floats = self._halves.sum(axis=0)
        if self._is_steady:
            return counts
        noise = (self._halves[0] - self._halves[1]) ** 2
        for rows in self._rows_with_similar_counts(counts):
            # An F test at four standard deviations. Where it fails, the counts are still unbiased.
            if counts[rows].var() <= noise[rows].mean() * np.exp(8 / np.sqrt(len(rows))):
                counts[rows] = counts[rows].mean()
        return counts

    def _is_enough(self) -> bool:
        counts = self._halves.sum(axis=0)
        draws = int(counts.sum())
        if self._is_steady:
            return draws >= _STEADY_DRAWS or self._epochs >= _STEADY_EPOCHS
        if self._epochs >= _MOST_EPOCHS or draws >= max(_MOST_DRAWS, _MOST_PASSES * len(counts)):
            return True
        # While many rows have been drawn only once, many others are still to come.
        few_seen_once = (counts == 1).sum() < _SHARE_SEEN_ONCE * (counts > 0).sum()
        return draws >= _RANDOM_DRAWS and bool(few_seen_once)

    def _rows_with_similar_counts(self, counts: Floats) -> list[Indices]:
        """Sort each bucket's rows by their counts, and cut them wherever those leave a gap."""
        buckets = self.buckets()
        if buckets is None:
            buckets = np.zeros(len(counts), np.intp)
        order = np.lexsort((counts, buckets))
        has_gap = np.diff(np.sqrt(counts[order])) > _CLEAR_GAP
        ends_bucket = np.diff(buckets[order]) != 0
        similar = np.split(order, 1 + np.flatnonzero(has_gap | ends_bucket))
        return [rows for rows in similar if len(rows) > 1]


class _SamplerCopier:
    """Works like ``copy.deepcopy``, but shares the datasets, models and trainers that it meets."""

    def __init__(self, shared: list[Any]) -> None:
        self._copies = {id(value): value for value in shared}
        self.objects: list[Any] = []
        """The copies of the sampler and of its helpers."""

    def copy(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, SCALARS):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = self._new_copy(value, depth)
        return self._copies[id(value)]

    def _new_copy(self, value: Any, depth: int) -> Any:
        if is_known_class(value, "Mixer"):
            return unsharded_sampler(value)
        if isinstance(value, ARRAYS):
            if value.nbytes > _LARGEST_COPY:
                return value
            return value.detach().clone() if isinstance(value, torch.Tensor) else value.copy()
        if isinstance(value, GENERATORS):
            with suppress(NotImplementedError):  # SystemRandom has no state
                return copy.deepcopy(value)
            return value
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self.copy(value.__self__, depth))
        if type(value) in (list, tuple, set, deque):
            return type(value)(self.copy(item, depth) for item in value)
        if isinstance(value, dict):
            mapping = copy.copy(value)
            self._copies[id(value)] = mapping  # before its items, which may refer back to it
            mapping.update({key: self.copy(item, depth) for key, item in value.items()})
            return mapping
        if _belongs_to_sampler(value, depth):
            return self._copy_object(value, depth)
        if isinstance(value, Iterator):
            return _copy_iterator(value)
        return copy.copy(value) if depth == 0 else value

    def _copy_object(self, value: Any, depth: int) -> Any:
        result = object.__new__(type(value))
        self._copies[id(value)] = result  # before its attributes, which may refer back to it
        for name, item in vars(value).items():
            vars(result)[name] = self.copy(item, depth + 1)
        self.objects.append(result)
        return result


def _belongs_to_sampler(value: Any, depth: int) -> bool:
    """Return whether an object is the sampler itself, or helps it to draw."""
    if isinstance(value, _NEVER_COPIED) or not hasattr(value, "__dict__"):
        return False
    if depth == 0 or isinstance(value, _SAMPLERS):
        return True
    if any(isinstance(attribute, _SAMPLERS) for attribute in vars(value).values()):
        return True
    holds_data = isinstance(value, Sized) and hasattr(value, "__getitem__")
    kind: Any = type(value)
    is_plain = kind.__new__ is object.__new__ and package_of(kind) not in LIBRARIES
    return is_plain and not holds_data and depth <= _DEEPEST_COPY


def _copy_iterator(iterator: Iterator[Any]) -> Iterator[Any]:
    """Copy an iterator. One that cannot be copied is a fault only if the sampler reads from it."""

    def refusing() -> Iterator[Any]:
        raise TypeError("it reads from a running iterator, which cannot be copied")
        yield

    try:
        return copy.deepcopy(iterator)
    except (TypeError, NotImplementedError, DeprecationWarning):
        return refusing()
