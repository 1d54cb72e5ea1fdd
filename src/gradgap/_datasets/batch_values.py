"""Values that belong to a whole ready-made batch: its count of tokens, or its task.

A probe makes batches of its own from the rows, and these values must still be true of them.
"""

import itertools
import numbers
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from gradgap._datasets.rows import Columns, Indices
from gradgap._trees import ARRAYS, is_column, leaves, map_leaves

_PADDING = (-100, -1, 0, 1)

_Count = Callable[[list[Any], int], Indices]
"""Given a batch's leaves and its length, a count per row."""


def with_totals(batches: list[Columns]) -> list[Columns]:
    """The batches, with a count per row in place of each number that is the sum of one."""
    found = _leaves_alike(batches)
    counts = {}
    for place, values in enumerate(zip(*found, strict=True)):
        # A number that never changes may equal a count by chance.
        if not all(map(_is_number, values)) or len(set(map(float, values))) < 2:
            continue
        for count in _counts(found[0]):
            sums = (count(own, len(batch)).sum() for own, batch in zip(found, batches, strict=True))
            if all(total == float(value) for total, value in zip(sums, values, strict=True)):
                counts[place] = count
                break
    return [_counted(batch, counts) for batch in batches] if counts else batches


def shared_columns(batches: list[Columns]) -> list[str]:
    """Per batch, the values of those columns that no batch mixes, such as the name of a task."""
    marks = [""] * len(batches)
    if max(map(len, batches), default=0) < 2:
        return marks
    for place, columns in enumerate(zip(*_leaves_alike(batches), strict=True)):
        if place not in batches[0].totals and all(map(_is_uniform, columns)):
            marks = [f"{mark} {own[0]!r}" for mark, own in zip(marks, columns, strict=True)]
    return marks


def _leaves_alike(batches: list[Columns]) -> list[list[Any]]:
    """Each batch's leaves, or none if the batches are not built alike."""
    found = [leaves(batch.tree) for batch in batches]
    outlines = {tuple((type(leaf), is_column(leaf)) for leaf in own) for own in found}
    return found if len(outlines) == 1 else []


def _counts(found: list[Any]) -> Iterator[_Count]:
    """Each way in which a batch may count itself: its rows, lengths, or entries of a column."""
    yield lambda _, length: np.ones(length, np.intp)
    for place, leaf in enumerate(found):
        if not _is_whole(leaf):
            continue
        yield partial(_summed, place)
        for padding in (*_PADDING, None):
            yield partial(_unpadded, place, padding, 0)
            yield partial(_unpadded, place, padding, 1)  # a language model predicts from the second


def _summed(place: int, found: list[Any], length: int) -> Indices:
    entries = np.asarray(found[place]).reshape(length, -1)
    return np.asarray(entries.sum(axis=1), np.intp)


def _unpadded(
    place: int, padding: int | None, first: int, found: list[Any], length: int
) -> Indices:
    entries = np.asarray(found[place]).reshape(length, -1)[:, first:]
    return np.asarray(np.count_nonzero(entries != padding, axis=1), np.intp)


def _counted(batch: Columns, counts: dict[int, _Count]) -> Columns:
    found, places = leaves(batch.tree), itertools.count()

    def column(leaf: Any) -> Any:
        count = counts.get(next(places))
        return leaf if count is None else count(found, len(batch))

    totals = {place: found[place] for place in counts}
    return Columns(map_leaves(column, batch.tree), len(batch), totals=totals)


def _is_number(leaf: Any) -> bool:
    if isinstance(leaf, ARRAYS):
        return not leaf.ndim and isinstance(leaf.item(), numbers.Real)
    return isinstance(leaf, numbers.Real)


def _is_whole(leaf: Any) -> bool:
    """Whether it is a column of whole numbers or booleans."""
    if isinstance(leaf, torch.Tensor):
        dense = leaf.layout == torch.strided and not leaf.is_nested
        return dense and is_column(leaf) and not (leaf.is_floating_point() or leaf.is_complex())
    return isinstance(leaf, np.ndarray) and is_column(leaf) and leaf.dtype.kind in "biu"


def _is_uniform(leaf: Any) -> bool:
    """Whether it is a column of names or whole numbers, the same in each row."""
    if _is_whole(leaf):
        return leaf.ndim == 1 and len(set(leaf.tolist())) == 1
    return type(leaf) in (list, tuple) and len(set(leaf)) == 1
