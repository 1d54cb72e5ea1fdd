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
_DEEPEST_COPIED = 3
_LONGEST_COPIED = 1000
_LARGEST_COPIED_TWICE = 2**18


def is_flat_list(value: Any) -> bool:
    """Return whether this is a list or tuple of strings or numbers, which counts as one leaf."""
    return type(value) in (list, tuple) and all(isinstance(item, SCALARS) for item in value)


def is_array(value: Any) -> bool:
    """Return whether this is a tensor or an array, or turns into one, as a pandas column does."""
    return isinstance(value, ARRAYS) or hasattr(value, "to_numpy")


def is_column(leaf: Any) -> bool:
    """Return whether this leaf can hold a value per row, unlike a number or a string."""
    if isinstance(leaf, ARRAYS):
        return leaf.ndim > 0
    return type(leaf) in (list, tuple)


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """Return a tree of new containers of the same types, with ``change(leaf)`` for each leaf."""
    if isinstance(tree, _LEAVES) or is_flat_list(tree):
        return change(tree)
    if isinstance(tree, Mapping):
        mapping = copy.copy(tree) if isinstance(tree, MutableMapping) else {}
        for key, item in tree.items():
            mapping[key] = map_leaves(change, item)
        return mapping
    if isinstance(tree, (list, tuple)):
        items = [map_leaves(change, item) for item in tree]
        if hasattr(tree, "_fields"):  # a named tuple
            return type(tree)(*items)
        return type(tree)(items)
    names = _branch_names(tree)
    if not names:
        return change(tree)
    record = copy.copy(tree)
    for name in names:
        object.__setattr__(record, name, map_leaves(change, getattr(tree, name)))
    return record


def leaves(tree: Any) -> list[Any]:
    """Return the leaves of a tree, in the order in which ``map_leaves`` meets them."""
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def _branch_names(value: Any) -> list[str]:
    """Return the names of a dataclass's fields, or the attributes of an object with tensors."""
    if is_dataclass(value) and not isinstance(value, type):
        return [field.name for field in fields(value) if hasattr(value, field.name)]
    if callable(value):
        return []
    attributes = getattr(value, "__dict__", {})
    if any(isinstance(attribute, ARRAYS) for attribute in attributes.values()):
        return list(attributes)
    return []


def private_copy(tree: Any) -> Any:
    """Return a copy that others may pop from or write into.

    ``copy.deepcopy`` would copy a whole data set for one row that is a view of it.
    """
    return map_leaves(partial(_copy_leaf, depth=0, large={}), tree)


def _copy_leaf(leaf: Any, *, depth: int, large: dict[int, tuple[Any, Any]]) -> Any:
    """Copy a leaf that lies inside ``depth`` objects.

    ``large`` has the large arrays, which are copied only once: the original and its copy, by id.
    """
    if id(leaf) in large:
        _, array = large[id(leaf)]
        return array
    if isinstance(leaf, ARRAYS):
        array = _copy_array(leaf)
        if depth and math.prod(leaf.shape) > _LARGEST_COPIED_TWICE:
            large[id(leaf)] = leaf, array
        return array
    if isinstance(leaf, list):
        return leaf.copy()
    if depth == _DEEPEST_COPIED or not _is_record(leaf):
        return leaf
    try:
        record = copy.copy(leaf)
    except Exception:  # a handle to a file or the like, which says that it cannot be copied
        return leaf
    if record is leaf:
        return leaf
    # The copy's own attributes, since __copy__ may have linked them to it, as a graph's are.
    for name in _attribute_names(record):
        value = object.__getattribute__(record, name)
        if isinstance(value, list | tuple | dict) and len(value) > _LONGEST_COPIED:
            continue
        value = map_leaves(partial(_copy_leaf, depth=depth + 1, large=large), value)
        object.__setattr__(record, name, value)
    return record


def _copy_array(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array.copy()
    return array.detach().clone().requires_grad_(array.requires_grad)


def _is_record(value: Any) -> bool:
    """Return whether this is an object that holds data, such as a graph or an image."""
    if isinstance(value, (*_LEAVES, type, types.ModuleType, torch.nn.Module, Dataset)):
        return False
    if callable(value) and not hasattr(value, "to"):
        return False
    is_standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    if is_standard and not isinstance(value, types.SimpleNamespace):
        return False
    return bool(_attribute_names(value))


def _attribute_names(value: Any) -> list[str]:
    filled_slots = [name for name in slot_names(type(value)) if hasattr(value, name)]
    return [*getattr(value, "__dict__", ()), *filled_slots]


def slot_names(kind: type) -> list[str]:
    """Return the names of the ``__slots__`` of a class and of its bases."""
    return [
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]
