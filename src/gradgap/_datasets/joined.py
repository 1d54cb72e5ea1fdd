"""Batches with rows from several parts, as a loop over all sources together has them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import torch

from gradgap._datasets.rows import Indices, Part, Rows
from gradgap._errors import CannotJoin
from gradgap._trees import is_flat_list, leaves, map_leaves


def joined(data: Rows) -> Rows:
    """Return the same rows as one part, whose batches raise ``CannotJoin`` if they must.

    A batch has its rows sorted by their part, so it serves only where their order is of no account.
    """
    if len(data.parts) == 1:
        return data
    return replace(data, parts=(cast(Part, _AllParts(data)),), members={})


def join_batches(batches: Sequence[tuple[Part, Indices]]) -> Any:
    """Read a batch from each part, and concatenate them. Raises ``CannotJoin`` if they differ."""
    trees = []
    layouts = set()
    for part, rows in batches:
        tree = part.batch(rows)
        trees.append(tree)
        shapes = tuple(_row_shape(leaf, len(rows)) for leaf in leaves(tree))
        layouts.add((shapes, _keys(tree)))
    if len(layouts) > 1 or None in shapes:
        raise CannotJoin("The parts of this data set give batches of different shapes.")
    columns = map(_concatenated, zip(*map(leaves, trees), strict=True))
    return map_leaves(lambda _: next(columns), trees[0])


@dataclass(frozen=True, eq=False)
class _AllParts:
    """Reads like one part."""

    data: Rows

    def __len__(self) -> int:
        return len(self.data)

    def batch(self, rows: Indices) -> Any:
        return join_batches(list(self.data.batches(rows, len(rows))))


def _row_shape(leaf: Any, rows: int) -> object:
    """Return what another batch's leaf must match, or ``None`` if it has no entry per row."""
    if torch.is_tensor(leaf) and leaf.layout == torch.strided and leaf.shape[:1] == (rows,):
        return leaf.shape[1:], leaf.dtype, leaf.device
    if is_flat_list(leaf) and len(leaf) == rows:
        return type(leaf)
    return None


def _keys(tree: Any) -> tuple[Any, ...]:
    """Return the keys of all dicts in a batch, whose order decides that of the leaves."""
    if hasattr(tree, "items"):
        return tuple(key for name, item in tree.items() for key in (name, *_keys(item)))
    if isinstance(tree, list | tuple) and not is_flat_list(tree):
        return tuple(key for item in tree for key in _keys(item))
    return ()


def _concatenated(columns: Sequence[Any]) -> Any:
    if torch.is_tensor(columns[0]):
        return torch.cat(list(columns))
    return type(columns[0])(value for column in columns for value in column)
