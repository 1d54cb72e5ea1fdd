"""Batches and examples as trees: tensors inside tuples, dicts, dataclasses and the like."""

import copy
import numbers
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

SCALARS = (str, bytes, numbers.Number, np.generic, type(None))
ARRAYS = (torch.Tensor, np.ndarray)
_LEAVES = (*ARRAYS, *SCALARS, PackedSequence)


def is_flat_list(value: Any) -> bool:
    """Whether this is a list of strings or numbers, which is a leaf: one value per row."""
    return type(value) in (list, tuple) and all(isinstance(item, SCALARS) for item in value)


def is_array(value: Any) -> bool:
    """A tensor, an array, or something that turns into one, as a pandas column does."""
    return isinstance(value, ARRAYS) or hasattr(value, "to_numpy")


def is_column(leaf: Any) -> bool:
    """Whether this leaf can hold a value per row, unlike a number or a string."""
    return bool(leaf.ndim) if isinstance(leaf, ARRAYS) else type(leaf) in (list, tuple)


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same types, with new containers and each leaf passed through ``change``."""
    if isinstance(tree, _LEAVES) or is_flat_list(tree):
        return change(tree)
    if isinstance(tree, Mapping):
        mapping = copy.copy(tree) if isinstance(tree, MutableMapping) else {}
        for key, item in tree.items():
            mapping[key] = map_leaves(change, item)
        return mapping
    if isinstance(tree, list | tuple):
        items = [map_leaves(change, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if names := _attributes(tree):
        record = copy.copy(tree)
        for name in names:
            object.__setattr__(record, name, map_leaves(change, getattr(tree, name)))
        return record
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def private_copy(tree: Any) -> Any:
    """A copy that others may pop from or write into.

    Not ``copy.deepcopy``, which copies a whole data set for one row that is a view of it.
    """

    def copied(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.detach().clone().requires_grad_(leaf.requires_grad)
        return leaf.copy() if isinstance(leaf, np.ndarray | list) else leaf

    return map_leaves(copied, tree)


def _attributes(value: Any) -> list[str]:
    """The attributes of a dataclass, or of an object of the user's that holds tensors."""
    if is_dataclass(value) and not isinstance(value, type):
        return [field.name for field in fields(value) if hasattr(value, field.name)]
    attributes = {} if callable(value) else getattr(value, "__dict__", {})
    return list(attributes) if any(isinstance(v, ARRAYS) for v in attributes.values()) else []
