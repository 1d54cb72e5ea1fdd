"""Ready-made batches: read once, and kept as rows."""

import numbers
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from gradgap._datasets.batch_values import shared_columns, with_totals
from gradgap._datasets.loaders import batch_size_per_rank, shuffles, whole_loader
from gradgap._datasets.rows import Columns, Examples, Rows, reading
from gradgap._devices import to_device
from gradgap._errors import GradgapError
from gradgap._isolation import Attributes, untouched
from gradgap._trees import ARRAYS, SCALARS, is_column, leaves, map_leaves, private_copy

# Without a limit or a length, a stream is taken to be endless past either of these.
_MOST_BATCHES = 10_000
_MOST_BYTES = 2**31


class Batches:
    """Data that comes as ready-made batches, or as a stream of them.

    The batches are read once, on first use, and kept in memory. A probe samples their rows, so
    every tensor in a batch needs the batch's rows as its first dimension.

    Args:
        iterable: yields what ``loss_fn`` takes. An iterator or a generator is used up, so it must
            not be the one that training reads. A DataLoader gives the batches of all ranks.
        limit: the most batches to read. An endless stream needs one.

    >>> batches = Batches([(torch.zeros(4, 3), torch.ones(4))] * 10, limit=5)
    """

    def __init__(self, iterable: Iterable[Any], *, limit: int | None = None) -> None:
        if isinstance(iterable, (str, bytes, Mapping, *ARRAYS)) or not (
            isinstance(iterable, Iterable) or hasattr(iterable, "__getitem__")
        ):
            raise GradgapError(
                f"Batches was given a {type(iterable).__name__}. Pass a list or stream of batches."
            )
        whole = isinstance(limit, numbers.Integral) and not isinstance(limit, bool)
        if limit is not None and not (whole and limit >= 1):
            raise GradgapError(f"limit is {limit!r}. Pass a number of batches, 1 or more.")
        self._iterable, self._limit = iterable, limit
        self._kept: Rows | None = None

    def _rows(self, name: str, seed: int) -> Rows:
        if self._kept is None:
            with reading(name):
                self._kept = self._read(name, seed)
        return self._kept

    def _read(self, name: str, seed: int) -> Rows:
        source = _without_side_effects(self._iterable, name)
        length = _length(source)
        # A one-shot stream's own state moves on with it, or a second reader would repeat rows.
        reusable = [] if isinstance(source, Iterator) else [source]
        accelerate = Attributes(_accelerate_state())
        try:
            with untouched(*reusable) as generators, torch.inference_mode(False):
                generators.seed(seed)
                batches = _kept(islice(source, self._limit), name, bool(self._limit or length))
        finally:
            accelerate.restore()
        batches = with_totals(batches)
        complete = len(batches) != self._limit or len(batches) == length
        return replace(
            _regrouped(batches),
            batch_size=batch_size_per_rank(self._iterable, max(map(len, batches), default=None)),
            complete=complete,
            loaded_from=_examples_of(source),
            notes=_notes(batches, name),
        )

    def _shuffles(self, name: str) -> bool:
        return shuffles(self._iterable, name)


def _examples_of(source: Any) -> Examples | None:
    if not isinstance(source, DataLoader) or source.batch_sampler is None:
        return None
    dataset = source.dataset
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        return None
    return Examples(dataset, np.arange(len(dataset)), source.collate_fn)


def _notes(batches: list[Columns], name: str) -> tuple[str, ...]:
    found = leaves(batches[0].tree) if batches else []
    if not any(
        isinstance(leaf, (numbers.Number, *ARRAYS)) and not is_column(leaf) for leaf in found
    ):
        return ()
    return (
        f"The batches of {name} hold a single number that gradgap cannot work out from their rows, "
        "so it goes unchanged with any rows of its batch. If it describes the whole batch, like "
        "a mean, the results are wrong: compute it from the tensors in loss_fn instead.",
    )


def _kept(stream: Iterable[Any], name: str, ends: bool) -> list[Columns]:
    batches, size = [], 0
    for batch in stream:
        batches.append(_as_columns(to_device(private_copy(batch), torch.device("cpu")), name))
        size += sum(getattr(leaf, "nbytes", 0) for leaf in leaves(batch))
        if not ends and (len(batches) > _MOST_BATCHES or size > _MOST_BYTES):
            raise GradgapError(
                f"The stream of {name} has not ended after {len(batches):,} batches. "
                "Say how many to keep: gradgap.Batches(stream, limit=100)."
            )
    return batches


def _regrouped(batches: list[Columns]) -> Rows:
    """Join batches of one layout, so that a few rows from each of many make one forward pass."""
    alike: dict[str, list[int]] = {}
    tasks = shared_columns(batches)
    for place, (batch, task) in enumerate(zip(batches, tasks, strict=True)):
        alike.setdefault(_layout(batch.tree) + task, []).append(place)
    starts = np.cumsum([0, *map(len, batches)])
    places = [place for group in alike.values() for place in group]
    return Rows(
        parts=tuple(_joined([batches[place] for place in group]) for group in alike.values()),
        order=np.array([row for p in places for row in range(starts[p], starts[p + 1])], np.intp),
    )


def _without_side_effects(source: Any, name: str) -> Any:
    """The same batches, from something whose reading the training loop will not notice."""
    source = whole_loader(source, name)
    dataset = source.dataset if isinstance(source, DataLoader) else source
    if isinstance(dataset, IterableDataset) and name.startswith("train"):
        held = [dataset, *vars(dataset).values()]
        if any(isinstance(value, Iterator) for value in held):
            raise GradgapError(
                f"The dataset of {name} reads from a one-shot stream, so training would lose the "
                "rows that gradgap takes. Open the stream a second time, and pass its batches as "
                "an iterator: gradgap.Batches(iter(second_loader), limit=100)."
            )
    return source


def _accelerate_state() -> list[Any]:
    """Where Accelerate notes the loader being read, whose end forces an optimizer step.

    A stream may read a prepared loader out of our sight, and be cut short before it signs off.
    """
    state = getattr(sys.modules.get("accelerate.state"), "GradientState", None)
    return [] if state is None else [state._shared_state]


def _length(source: Any) -> int | None:
    try:
        return len(source) if isinstance(source, Sized) else None
    except TypeError:  # a DataLoader over a stream
        return None


def _as_columns(batch: Any, name: str) -> Columns:
    found = leaves(batch)
    lengths = sorted({len(leaf) for leaf in found if is_column(leaf)})
    others = [leaf for leaf in found if not (is_column(leaf) or isinstance(leaf, SCALARS + ARRAYS))]
    if others:
        cause = f"it holds a {type(others[0]).__name__}"
    elif len(lengths) != 1:
        cause = f"its first dimensions are {lengths}" if lengths else "it holds no tensor"
    else:
        return Columns(batch, lengths[0])
    raise GradgapError(
        f"A batch of {name} cannot be cut into rows: {cause}. Put the rows first in every "
        "tensor, or pass a DataLoader over the examples that has your collate_fn."
    )


def _layout(batch: Any) -> str:
    """Equal for batches whose rows can share a batch: the same padding, the same constants."""

    def outline(leaf: Any) -> Any:
        if not is_column(leaf):
            return leaf.item() if isinstance(leaf, ARRAYS) else leaf
        return (leaf.dtype, leaf.shape[1:]) if isinstance(leaf, ARRAYS) else type(leaf)

    keys = list(batch) if isinstance(batch, Mapping) else None
    return repr((type(batch), keys, [outline(leaf) for leaf in leaves(batch)]))


def _joined(batches: list[Columns]) -> Columns:
    stacks = zip(*(leaves(batch.tree) for batch in batches), strict=True)

    def join(first: Any) -> Any:
        stack = next(stacks)
        if not is_column(first):
            return first
        if isinstance(first, ARRAYS):
            return torch.cat(stack) if isinstance(first, torch.Tensor) else np.concatenate(stack)
        return type(first)(value for column in stack for value in column)

    tree, length = map_leaves(join, batches[0].tree), sum(map(len, batches))
    return Columns(tree, length, streamed=True, totals=batches[0].totals)
