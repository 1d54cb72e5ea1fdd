"""Batches and examples as trees: tensors inside tuples, dicts, dataclasses and the like."""

import copy
import math
import numbers
import sys
import types
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import Dataset

SCALARS = (str, bytes, numbers.Number, np.generic, type(None))
ARRAYS = (torch.Tensor, np.ndarray)
_LEAVES = (*ARRAYS, *SCALARS, PackedSequence)

# An example may point at what all examples share. Past these limits, that is not copied for each.
_DEEPEST_COPIED, _LONGEST_COPIED, _LARGEST_REPEATED = 3, 1000, 2**18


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

    return map_leaves(partial(_copied, depth=0, large={}), tree)


def _copied(leaf: Any, *, depth: int, large: dict[int, Any]) -> Any:
    """``large`` has, by the id of each original, the large arrays that are copied only once."""
    if id(leaf) in large:
        return large[id(leaf)][1]
    if isinstance(leaf, ARRAYS):
        array = _copied_array(leaf)
        if depth and math.prod(leaf.shape) > _LARGEST_REPEATED:
            large[id(leaf)] = leaf, array
        return array
    if isinstance(leaf, list):
        return leaf.copy()
    if depth == _DEEPEST_COPIED or not _is_record(leaf):
        return leaf
    record = _shallow_copy(leaf)
    # The copy's own attributes, since __copy__ may have linked them to it, as a graph's are.
    for name in _fields(record) if record is not leaf else ():
        value = object.__getattribute__(record, name)
        if not (isinstance(value, list | tuple | dict) and len(value) > _LONGEST_COPIED):
            value = map_leaves(partial(_copied, depth=depth + 1, large=large), value)
            object.__setattr__(record, name, value)
    return record


def _copied_array(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array.copy()
    return array.detach().clone().requires_grad_(array.requires_grad)


def _is_record(value: Any) -> bool:
    """Whether it is an object that holds data, such as a graph or an image, and not a tool."""
    if isinstance(value, (*_LEAVES, type, types.ModuleType, torch.nn.Module, Dataset)):
        return False
    if callable(value) and not hasattr(value, "to"):
        return False
    standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    return (isinstance(value, types.SimpleNamespace) or not standard) and bool(_fields(value))


def _shallow_copy(value: Any) -> Any:
    try:
        return copy.copy(value)
    except Exception:  # a handle to a file or the like, which says that it cannot be copied
        return value


def _fields(value: Any) -> list[str]:
    members = [member for kind in type(value).__mro__ for member in vars(kind).items()]
    slots = [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
    return [*getattr(value, "__dict__", ()), *(name for name in slots if hasattr(value, name))]


def _attributes(value: Any) -> list[str]:
    """The attributes of a dataclass, or of an object of the user's that holds tensors."""
    if is_dataclass(value) and not isinstance(value, type):
        return [field.name for field in fields(value) if hasattr(value, field.name)]
    attributes = {} if callable(value) else getattr(value, "__dict__", {})
    return list(attributes) if any(isinstance(v, ARRAYS) for v in attributes.values()) else []
