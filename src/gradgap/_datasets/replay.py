"""Runs a private copy of a sampler, to see what it draws. The user's own does not notice."""

import copy
import types
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, Sampler

from gradgap._datasets.loader_wrappers import is_named, whole_sampler
from gradgap._datasets.rows import Indices
from gradgap._errors import GradgapError, describe
from gradgap._isolation import (
    GENERATORS,
    LIBRARIES,
    Generators,
    package_of,
    untouched,
    with_wrapped,
)
from gradgap._trees import ARRAYS, SCALARS

# An epoch that outlasts its sampler's length and both of these is taken to be endless.
_ENDLESS_DRAWS = 2**17
_ENDLESS_PASSES = 4

# A larger array holds data, not an order of rows, and a deeper object is no part of the sampler.
_LARGEST_COPY = 2**28
_DEEPEST_COPY = 4

_SAMPLERS = (Sampler, BatchSampler)
_NEVER_COPIED = (type, types.ModuleType, types.FunctionType, nn.Module, DataLoader)
_RANK_COUNTS = ("num_replicas", "world_size")


@dataclass(frozen=True, eq=False)
class Epoch:
    """What a sampler drew in one pass."""

    rows: Indices
    sizes: Indices
    """The length of each batch, end to end. For a sampler of single rows, all are 1."""


def as_epoch(drawn: Iterable[Any], length: int, name: str) -> Epoch:
    """``drawn`` holds row numbers or batches of them, for a dataset of this length."""
    items = drawn.tolist() if isinstance(drawn, ARRAYS) else list(drawn)
    sizes = np.ones(len(items), np.intp)
    if items and np.iterable(items[0]) and not isinstance(items[0], tuple | str):
        sizes = np.array([len(batch) for batch in items], np.intp)
        batches = (batch.tolist() if isinstance(batch, ARRAYS) else batch for batch in items)
        items = [row for batch in batches for row in batch]
    rows = np.empty((0, 0))
    with suppress(ValueError):
        rows = np.array(items, None if items else np.intp)
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or ((rows < -length) | (rows >= length)).any():
        raise GradgapError(
            f"The sampler of {name} gives keys that are not row numbers of its dataset. "
            "Pass a list of the examples, or gradgap.Batches(loader)."
        )
    return Epoch(rows.astype(np.intp) % max(length, 1), sizes[sizes > 0])


@contextmanager
def replayed(sampler: Any, dataset: Any, name: str, *, batched: bool = False) -> Iterator["Replay"]:
    """A replay of a sampler, or if ``batched`` of a batch sampler."""
    copier = _Copier(shared=with_wrapped(dataset))
    twin = copier.copied(sampler)
    try:
        # The copy still shares the dataset, and whatever its code names.
        with untouched(twin, dataset) as generators:
            yield Replay(twin, copier.objects, generators, len(dataset), name, batched)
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
    """A copy of a sampler that draws for all ranks."""

    sampler: Any
    objects: list[Any]
    """The sampler and its helpers, all of them copies."""
    generators: Generators
    length: int
    """That of the dataset."""
    name: str
    batched: bool

    def epoch(self, number: int) -> Epoch:
        """The draws of all ranks in this epoch. They depend on no generator of the user's."""
        sharded = [value for value in self.objects if _ranks(value) > 1]
        drawn = []
        for rank in range(max(map(_ranks, sharded), default=1)):
            for value in sharded:
                value.rank = rank
            self.generators.seed_all(number)
            for value in self.objects:
                if hasattr(value, "set_epoch"):
                    value.set_epoch(number)
            drawn += self._one_pass()
        return as_epoch(drawn, self.length, self.name)

    def _one_pass(self) -> list[Any]:
        # Whole passes, so that an endless chain of permutations draws each row equally often.
        length = max(self.length, 1)
        most_rows = length * max(_ENDLESS_PASSES, _ENDLESS_DRAWS // length)
        promised = _promised(self.sampler)
        drawn, rows = [], 0
        for item in self.sampler:
            if self.batched or isinstance(item, list):
                item = item.tolist() if isinstance(item, ARRAYS) else list(item)  # it may be reused
                rows += len(item) or 1
            else:
                rows += 1
            drawn.append(item)
            if rows >= most_rows and len(drawn) >= promised:
                break
        return drawn


def _promised(sampler: Any) -> int:
    """Its length, or 0 if it has none. An endless sampler may claim a huge one."""
    with suppress(TypeError, NotImplementedError, OverflowError, ValueError):
        return len(sampler) if len(sampler) < 10**8 else 0
    return 0


def _ranks(sampler: Any) -> int:
    """The number of ranks that it deals its rows out to."""
    counts = (vars(sampler).get(name) for name in _RANK_COUNTS)
    if not isinstance(vars(sampler).get("rank"), int):
        return 1
    return next((count for count in counts if isinstance(count, int)), 1)


class _Copier:
    """Like ``copy.deepcopy``, but shares the data sets, models and trainers that it meets."""

    def __init__(self, shared: list[Any]) -> None:
        self._copies = {id(value): value for value in shared}
        self.objects: list[Any] = []
        """The copies of the sampler and of its helpers."""

    def copied(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, SCALARS):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = self._new(value, depth)
        return self._copies[id(value)]

    def _new(self, value: Any, depth: int) -> Any:
        if is_named(value, "Mixer"):
            return whole_sampler(value)
        if isinstance(value, ARRAYS):
            if value.nbytes > _LARGEST_COPY:
                return value
            return value.detach().clone() if isinstance(value, torch.Tensor) else value.copy()
        if isinstance(value, GENERATORS):
            with suppress(NotImplementedError):  # SystemRandom has no state
                return copy.deepcopy(value)
            return value
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self.copied(value.__self__, depth))
        if type(value) in (list, tuple, set, deque):
            return type(value)(self.copied(item, depth) for item in value)
        if isinstance(value, dict):
            mapping = self._copies[id(value)] = copy.copy(value)
            mapping.update({key: self.copied(item, depth) for key, item in value.items()})
            return mapping
        if not _never_copied(value) and (depth == 0 or _helps_to_draw(value, depth)):
            return self._new_object(value, depth)
        if isinstance(value, Iterator):
            return _copied_iterator(value)
        return copy.copy(value) if depth == 0 else value

    def _new_object(self, value: Any, depth: int) -> Any:
        twin = self._copies[id(value)] = object.__new__(type(value))
        for name, item in vars(value).items():
            vars(twin)[name] = self.copied(item, depth + 1)
        self.objects.append(twin)
        return twin


def _never_copied(value: Any) -> bool:
    return isinstance(value, _NEVER_COPIED) or not hasattr(value, "__dict__")


def _helps_to_draw(value: Any, depth: int) -> bool:
    if isinstance(value, _SAMPLERS) or any(isinstance(v, _SAMPLERS) for v in vars(value).values()):
        return True
    holds_data = isinstance(value, Sized) and hasattr(value, "__getitem__")
    kind: Any = type(value)
    plain = kind.__new__ is object.__new__ and package_of(kind) not in LIBRARIES
    return plain and not holds_data and depth <= _DEEPEST_COPY


def _copied_iterator(iterator: Iterator[Any]) -> Iterator[Any]:
    """A running generator cannot be copied. That matters only if the sampler reads from it."""

    def refusing() -> Iterator[Any]:
        raise TypeError("it reads from a running iterator, which cannot be copied")
        yield

    try:
        return copy.deepcopy(iterator)
    except (TypeError, NotImplementedError, DeprecationWarning):
        return refusing()
