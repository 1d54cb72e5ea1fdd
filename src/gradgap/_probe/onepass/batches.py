"""Chunks' own batches, laid end to end as one.

Each is read and collated as the plain path would, since a collate function may sort its rows, pad
them to the longest, or draw at random.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradgap._probe.onepass.rules import Unfit
from gradgap._probe.trees import SCALARS, is_column, leaves, map_leaves, private_copy


def has_rows(leaf: Any, length: int) -> bool:
    if isinstance(leaf, Tensor):
        return leaf.shape[:1] == (length,)
    return is_column(leaf) and len(leaf) == length


def joined(batches: Sequence[Any], rows: int) -> Any:
    """A new batch. Raises ``Unfit`` unless they differ only in their ``rows`` rows' values."""
    columns = [leaves(batch) for batch in batches]
    keys = [list(batch) if isinstance(batch, Mapping) else None for batch in batches]
    if len(set(map(len, columns))) > 1 or any(other != keys[0] for other in keys):
        raise Unfit
    parts = zip(*columns, strict=True)
    return map_leaves(lambda _: _joined(next(parts), rows), batches[0])


def _joined(parts: Sequence[Any], rows: int) -> Any:
    first = parts[0]
    if any(_form(part) != _form(first) for part in parts):
        raise Unfit
    if not has_rows(first, rows):
        if not all(_equal(part, first) for part in parts):
            raise Unfit
        return private_copy(first)
    if isinstance(first, Tensor):
        return torch.cat([part.detach() for part in parts]).requires_grad_(first.requires_grad)
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    return type(first)(value for part in parts for value in part)


def _form(leaf: Any) -> Any:
    if isinstance(leaf, Tensor | np.ndarray):
        return type(leaf), leaf.shape, leaf.dtype
    return type(leaf), is_column(leaf) and len(leaf)


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor):
        return torch.equal(first, second)
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second)
    return first is second or ((is_column(first) or isinstance(first, SCALARS)) and first == second)
