"""``Batches``: ready-made batches, which are read once and kept as rows."""

import itertools
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from gradgap._datasets.rows import Columns, Examples, Indices, Rows, reading
from gradgap._datasets.wrappers import batch_size_per_rank, unsharded_loader
from gradgap._devices import to_device
from gradgap._errors import GradgapError
from gradgap._isolation import Attributes, untouched
from gradgap._trees import ARRAYS, SCALARS, is_column, leaves, map_leaves, private_copy

# Without a limit or a length, a stream is taken to be endless past either of these.
_MOST_BATCHES = 10_000
_MOST_BYTES = 2**31

# The values that may mark padding in a column of tokens or labels. None stands for no padding.
_PADDING_VALUES = (-100, -1, 0, 1, None)

_CountPerRow = Callable[[list[Any], int], Indices]
"""Takes a batch's leaves and its length, and counts something in each row."""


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
        is_iterable = isinstance(iterable, Iterable) or hasattr(iterable, "__getitem__")
        if not is_iterable or isinstance(iterable, (str, bytes, Mapping, *ARRAYS)):
            raise GradgapError(
                f"Batches was given a {type(iterable).__name__}. Pass a list or stream of batches."
            )
        is_integer = isinstance(limit, numbers.Integral) and not isinstance(limit, bool)
        if limit is not None and not (is_integer and limit >= 1):
            raise GradgapError(f"limit is {limit!r}. Pass a number of batches, 1 or more.")
        self._iterable = iterable
        self._limit = limit
        self._kept: Rows | None = None

    def _rows(self, name: str, seed: int) -> Rows:
        if self._kept is None:
            with reading(name):
                self._kept = self._read(name, seed)
        return self._kept

    def _read(self, name: str, seed: int) -> Rows:
        iterable = unsharded_loader(self._iterable, name)
        _refuse_training_stream(iterable, name)
        length = _length(iterable)
        # A one-shot stream's own state moves on with it, or a second reader would repeat rows.
        restored = [] if isinstance(iterable, Iterator) else [iterable]
        accelerate_state = _save_accelerate_state()
        try:
            with untouched(*restored) as generators:
                generators.seed(seed)
                stream = itertools.islice(iterable, self._limit)
                batches = _copy_to_host(stream, name, is_finite=bool(self._limit or length))
        finally:
            accelerate_state.restore()
        batches = _with_totals_per_row(batches)
        largest = max(map(len, batches), default=None)
        return replace(
            _join_similar(batches),
            batch_size=batch_size_per_rank(self._iterable, largest),
            complete=len(batches) != self._limit or len(batches) == length,
            loaded_from=_examples_behind(iterable),
            notes=_single_number_notes(batches, name),
        )


def _refuse_training_stream(iterable: Any, name: str) -> None:
    """Raise if reading this iterable would take rows away from the training loop."""
    dataset = iterable.dataset if isinstance(iterable, DataLoader) else iterable
    if not (isinstance(dataset, IterableDataset) and name.startswith("train")):
        return
    if any(isinstance(value, Iterator) for value in (dataset, *vars(dataset).values())):
        raise GradgapError(
            f"The dataset of {name} reads from a one-shot stream, so training would lose the "
            "rows that gradgap takes. Open the stream a second time, and pass its batches as "
            "an iterator: gradgap.Batches(iter(second_loader), limit=100)."
        )


def _length(iterable: Any) -> int | None:
    try:
        return len(iterable) if isinstance(iterable, Sized) else None
    except TypeError:  # a DataLoader over a stream
        return None


def _save_accelerate_state() -> Attributes:
    """Save Accelerate's record of the loader being read, whose end forces an optimizer step.

    A stream may read a prepared loader out of our sight, and stop before that clears the record.
    """
    state = getattr(sys.modules.get("accelerate.state"), "GradientState", None)
    return Attributes([] if state is None else [state._shared_state])


def _examples_behind(iterable: Any) -> Examples | None:
    """Return the examples of a DataLoader over a map-style dataset, or else ``None``."""
    if not isinstance(iterable, DataLoader) or iterable.batch_sampler is None:
        return None
    dataset = iterable.dataset
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized):
        return None
    return Examples(dataset, np.arange(len(dataset)), iterable.collate_fn)


def _copy_to_host(stream: Iterable[Any], name: str, *, is_finite: bool) -> list[Columns]:
    """Copy all the batches. Unless the stream is known to end, refuse one that seems endless."""
    batches = []
    size = 0
    for batch in stream:
        batches.append(_as_columns(to_device(private_copy(batch), torch.device("cpu")), name))
        size += sum(getattr(leaf, "nbytes", 0) for leaf in leaves(batch))
        if not is_finite and (len(batches) > _MOST_BATCHES or size > _MOST_BYTES):
            raise GradgapError(
                f"The stream of {name} has not ended after {len(batches):,} batches. "
                "Say how many to keep: gradgap.Batches(stream, limit=100)."
            )
    return batches


def _as_columns(batch: Any, name: str) -> Columns:
    found = leaves(batch)
    lengths = sorted({len(leaf) for leaf in found if is_column(leaf)})
    others = [leaf for leaf in found if not (is_column(leaf) or isinstance(leaf, SCALARS + ARRAYS))]
    if others:
        cause = f"it holds a {type(others[0]).__name__}"
    elif not lengths:
        cause = "it holds no tensor"
    elif len(lengths) > 1:
        cause = f"its first dimensions are {lengths}"
    else:
        return Columns(batch, lengths[0])
    raise GradgapError(
        f"A batch of {name} cannot be cut into rows: {cause}. Put the rows first in every "
        "tensor, or pass a DataLoader over the examples that has your collate_fn."
    )


def _single_number_notes(batches: list[Columns], name: str) -> tuple[str, ...]:
    found = leaves(batches[0].tree) if batches else []
    numeric = [leaf for leaf in found if isinstance(leaf, (numbers.Number, *ARRAYS))]
    if all(map(is_column, numeric)):
        return ()
    return (
        f"The batches of {name} hold a single number that gradgap cannot work out from their rows, "
        "so it goes unchanged with any rows of its batch. If it describes the whole batch, like "
        "a mean, the results are wrong: compute it from the tensors in loss_fn instead.",
    )


# A batch may hold a number that is about all of it, such as its count of tokens. A probe makes
# batches of its own from the rows, and the number must be true of those.


def _with_totals_per_row(batches: list[Columns]) -> list[Columns]:
    """Replace each number that is the sum of some count per row by a column of those counts."""
    all_leaves = _leaves_if_built_alike(batches)
    lengths = [len(batch) for batch in batches]
    counts = {}
    for position, totals in enumerate(zip(*all_leaves, strict=True)):
        # A number that never changes may equal a count by chance.
        if not all(map(_is_number, totals)) or len(set(map(float, totals))) < 2:
            continue
        for count in _possible_counts(all_leaves[0]):
            per_batch = zip(all_leaves, lengths, totals, strict=True)
            if all(count(own, length).sum() == float(total) for own, length, total in per_batch):
                counts[position] = count
                break
    if not counts:
        return batches
    return [_replace_totals(batch, counts) for batch in batches]


def _possible_counts(batch_leaves: list[Any]) -> Iterator[_CountPerRow]:
    """Yield each way in which a batch may count itself: by rows, by lengths, or by tokens."""
    yield lambda _, length: np.ones(length, np.intp)
    for position, leaf in enumerate(batch_leaves):
        if not _is_integer_column(leaf):
            continue
        yield partial(_sum_per_row, position)
        for padding in _PADDING_VALUES:
            for skipped in (0, 1):  # a language model does not predict the first token
                yield partial(_tokens_per_row, position, padding, skipped)


def _sum_per_row(position: int, batch_leaves: list[Any], length: int) -> Indices:
    entries = np.asarray(batch_leaves[position]).reshape(length, -1)
    return np.asarray(entries.sum(axis=1), np.intp)


def _tokens_per_row(
    position: int, padding: int | None, skipped: int, batch_leaves: list[Any], length: int
) -> Indices:
    entries = np.asarray(batch_leaves[position]).reshape(length, -1)[:, skipped:]
    return np.asarray(np.count_nonzero(entries != padding, axis=1), np.intp)


def _replace_totals(batch: Columns, counts: dict[int, _CountPerRow]) -> Columns:
    batch_leaves = leaves(batch.tree)
    positions = itertools.count()

    def as_column(leaf: Any) -> Any:
        count = counts.get(next(positions))
        return leaf if count is None else count(batch_leaves, len(batch))

    totals = {position: batch_leaves[position] for position in counts}
    return Columns(map_leaves(as_column, batch.tree), len(batch), totals=totals)


def _join_similar(batches: list[Columns]) -> Rows:
    """Join the batches whose rows may mix, so that a few rows from each make one forward pass."""
    similar: dict[str, list[int]] = {}
    for number, (batch, task) in enumerate(zip(batches, _tasks(batches), strict=True)):
        similar.setdefault(_signature(batch.tree) + task, []).append(number)
    starts = np.cumsum([0, *map(len, batches)])
    parts = []
    order: list[int] = []
    for numbers_of_part in similar.values():
        parts.append(_concatenate([batches[number] for number in numbers_of_part]))
        for number in numbers_of_part:
            order += range(starts[number], starts[number + 1])
    return Rows(tuple(parts), order=np.array(order, np.intp))


def _signature(batch: Any) -> str:
    """Return a text that is equal for batches with the same padding and the same constants."""

    def outline(leaf: Any) -> Any:
        if not is_column(leaf):
            return leaf.item() if isinstance(leaf, ARRAYS) else leaf
        return (leaf.dtype, leaf.shape[1:]) if isinstance(leaf, ARRAYS) else type(leaf)

    keys = list(batch) if isinstance(batch, Mapping) else None
    return repr((type(batch), keys, [outline(leaf) for leaf in leaves(batch)]))


def _tasks(batches: list[Columns]) -> list[str]:
    """Return for each batch its values in the columns that no batch mixes, such as a task name."""
    tasks = [""] * len(batches)
    if max(map(len, batches), default=0) < 2:
        return tasks
    for position, columns in enumerate(zip(*_leaves_if_built_alike(batches), strict=True)):
        if position not in batches[0].totals and all(map(_is_constant_column, columns)):
            tasks = [f"{task} {column[0]!r}" for task, column in zip(tasks, columns, strict=True)]
    return tasks


def _concatenate(batches: list[Columns]) -> Columns:
    by_position = zip(*(leaves(batch.tree) for batch in batches), strict=True)

    def join(first: Any) -> Any:
        columns = next(by_position)
        if not is_column(first):
            return first
        if isinstance(first, torch.Tensor):
            return torch.cat(columns)
        if isinstance(first, np.ndarray):
            return np.concatenate(columns)
        return type(first)(value for column in columns for value in column)

    tree = map_leaves(join, batches[0].tree)
    return Columns(tree, sum(map(len, batches)), streamed=True, totals=batches[0].totals)


def _leaves_if_built_alike(batches: list[Columns]) -> list[list[Any]]:
    """Return each batch's leaves, or an empty list if the batches differ in structure."""
    all_leaves = [leaves(batch.tree) for batch in batches]
    structures = {tuple((type(leaf), is_column(leaf)) for leaf in own) for own in all_leaves}
    return all_leaves if len(structures) == 1 else []


def _is_number(leaf: Any) -> bool:
    if isinstance(leaf, ARRAYS):
        return leaf.ndim == 0 and isinstance(leaf.item(), numbers.Real)
    return isinstance(leaf, numbers.Real)


def _is_integer_column(leaf: Any) -> bool:
    """Return whether this is a tensor or array of integers or booleans, with an entry per row."""
    if isinstance(leaf, torch.Tensor):
        is_dense = leaf.layout == torch.strided and not leaf.is_nested
        return is_dense and is_column(leaf) and not (leaf.is_floating_point() or leaf.is_complex())
    return isinstance(leaf, np.ndarray) and is_column(leaf) and leaf.dtype.kind in "biu"


def _is_constant_column(leaf: Any) -> bool:
    """Return whether this is a column of names or integers that is the same in each row."""
    if _is_integer_column(leaf):
        return leaf.ndim == 1 and len(set(leaf.tolist())) == 1
    return type(leaf) in (list, tuple) and len(set(leaf)) == 1
