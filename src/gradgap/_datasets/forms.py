"""Each form in which users may pass data, turned into rows."""

import copy
import itertools
import os
from collections import UserDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from gradgap._datasets.loaders import loader_rows
from gradgap._datasets.rows import Columns, Examples, Indices, Rows, reading
from gradgap._datasets.streams import Batches
from gradgap._errors import GradgapError
from gradgap._evidence import BLOCKS, CONTROL
from gradgap._trees import ARRAYS, is_array, is_flat_list

_LONGEST_NAME = 200

_FORMS = (
    "Pass a map-style dataset, a list of examples, a tuple or dict of tensors, a DataLoader, "
    "or gradgap.Batches."
)


@dataclass(frozen=True, eq=False, repr=False)
class Clustered:
    """Data in which rows with the same id are related: one patient, one source image.

    Related rows stay in one block. Scattered, they would raise false alarms.

    Args:
        data: a data set in any other form.
        ids: a number or a string per row. For a DataLoader, per row of its dataset.

    >>> visits = Clustered(list(range(100)), ids=[row // 4 for row in range(100)])
    """

    data: Any
    ids: Any


def as_rows(data: Any, name: str, seed: int) -> Rows:
    """Read ``train``, ``held_out`` or ``control``. ``seed`` serves streams that draw at random."""
    if name == CONTROL and names_data_sets(data):
        raise GradgapError(
            "control is a dict of data sets, but there is only one control. Pass one data set, "
            "or a dict of tensors that holds its columns."
        )
    with reading(name):
        rows = _rows(data, name, seed)
    if len(rows) < BLOCKS:
        fix = "Pass more rows."
        if isinstance(data, list) and data:
            fix += " (A list holds examples; pass columns as a tuple, batches as gradgap.Batches.)"
        size = f"has only {len(rows)} row{'s' * (len(rows) > 1)}" if len(rows) else "is empty"
        raise GradgapError(f"{name} {size}, and a data set needs at least {BLOCKS} rows. {fix}")
    if rows.clusters is not None and (clusters := len(set(rows.clusters))) < BLOCKS:
        raise GradgapError(
            f"{name} has only {clusters} different ids, and a Clustered data set needs at least "
            f"{BLOCKS}. Pass rows from more clusters."
        )
    return rows


def _rows(data: Any, name: str, seed: int) -> Rows:
    if isinstance(data, Clustered):
        return _clustered(data, name, seed)
    if isinstance(data, Batches):
        return data._rows(name, seed)
    if isinstance(data, DataLoader):
        _require_map_style(data.dataset, name)
        return loader_rows(data, name)
    if names_data_sets(data):
        members = enumerate(data.items())
        found = [_rows(item, f"{name}[{key!r}]", seed + i) for i, (key, item) in members]
        return replace(_union(found), members=dict(zip(_names(data), found, strict=True)))
    if isinstance(data, (tuple, Mapping, *ARRAYS)):
        return Rows((_columns(data, name),))
    _require_map_style(data, name)
    return Rows((Examples(data, np.arange(len(data))),))


def names_data_sets(data: Any) -> bool:
    return isinstance(data, Mapping) and not any(map(is_array, data.values()))


def _names(keys: Iterable[Any]) -> list[str]:
    """As text, and all different."""
    names: dict[str, None] = {}
    for key in keys:
        text = ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
        text = text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}..."
        spellings = (text if k == 1 else f"{text} ({k})" for k in itertools.count(1))
        names[next(name for name in spellings if name not in names)] = None
    return list(names)


def _require_map_style(data: Any, name: str) -> None:
    kind = "None" if data is None else f"a {type(data).__name__}"
    if hasattr(data, "to_numpy"):
        raise GradgapError(
            f"{name} is {kind}. Pass its columns as arrays, in the shape of a batch: "
            "(table[features].to_numpy('float32'), table[target].to_numpy())."
        )
    if isinstance(data, str | bytes | os.PathLike | set | frozenset):
        raise GradgapError(f"{name} is {kind}, not a data set. {_FORMS}")
    indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if isinstance(data, IterableDataset) or (isinstance(data, Iterable) and not indexed):
        raise GradgapError(
            f"{name} is a stream ({kind}), and reading it would take rows away from whoever else "
            "reads it. Open it a second time, in batches, and pass "
            "gradgap.Batches(second_stream, limit=100)."
        )
    if not indexed:
        raise GradgapError(f"{name} is {kind}, which has no length or no rows. {_FORMS}")


def _columns(data: Any, name: str) -> Columns:
    def column(value: Any) -> Any:
        if isinstance(value, Mapping) and nested:
            return {key: column(item) for key, item in value.items()}
        value = value.to_numpy() if hasattr(value, "to_numpy") else value
        if not (value.ndim if isinstance(value, ARRAYS) else is_flat_list(value)):
            found = "a single number" if isinstance(value, ARRAYS) else f"a {type(value).__name__}"
            raise GradgapError(
                f"{name} is read as columns, but holds {found}. Each column must be a tensor or "
                "an array with an entry per row. Pass examples as a list."
            )
        lengths.append(len(value))
        return value

    lengths: list[int] = []
    # Dicts beside an array are groups of columns. Dicts alone are more likely examples.
    nested = isinstance(data, Mapping) or (isinstance(data, tuple) and any(map(is_array, data)))
    if isinstance(data, Mapping):
        # Of the same type, since loss_fn may use a BatchEncoding's attributes.
        tree: Any = copy.copy(data) if isinstance(data, UserDict) else {}
        tree.update({key: column(value) for key, value in data.items()})
    elif isinstance(data, tuple):
        columns = [column(value) for value in data]
        tree = type(data)(*columns) if hasattr(data, "_fields") else tuple(columns)
    else:
        tree = column(data)
    if len(set(lengths)) > 1:
        raise GradgapError(
            f"The columns of {name} have different lengths: {lengths[:10]}. "
            "Each needs an entry per row, along its first dimension."
        )
    return Columns(tree, lengths[0] if lengths else 0)


def _clustered(data: Clustered, name: str, seed: int) -> Rows:
    if isinstance(data.data, Batches) and data.data._shuffles(name):
        raise GradgapError(
            f"The batches of {name} come from a loader that shuffles, so ids cannot be matched "
            "with its rows. Pass the loader itself: gradgap.Clustered(loader, ids)."
        )
    rows = _rows(data.data, name, seed)
    try:
        given = data.ids.tolist() if hasattr(data.ids, "tolist") else data.ids
        # A tensor hashes by identity, which would make each row a cluster of its own.
        ids = [value.item() if isinstance(value, ARRAYS) else value for value in given]
        missing = any(value is None or value != value for value in set(ids))
    except (TypeError, ValueError, RuntimeError):
        missing = True
    if missing or isinstance(data.ids, str | bytes | Mapping):
        raise GradgapError(
            f"The ids of {name} are not a flat sequence, or some are missing. Give every row a "
            "number or a string, and a row that is related to no other an id of its own."
        )
    places, expected = _places(data.data, rows)
    if len(ids) != expected:
        if isinstance(data.data, DataLoader) or len(ids) != len(rows):
            raise GradgapError(
                f"{name} has {expected:,} rows but {len(ids):,} ids. Pass an id per row."
            )
        # A dict of loaders may also have ids for only the rows that they draw.
        places = np.arange(len(rows)) if rows.order is None else rows.order
    return replace(rows, clusters=[ids[place] for place in places])


def _places(data: Any, rows: Rows) -> tuple[Indices, int]:
    """Where each row is in the data as it was passed, and how many rows that has.

    A loader counts all the rows of its dataset, also those that its sampler never draws.
    """
    if isinstance(data, Clustered):
        return _places(data.data, rows)
    if isinstance(data, DataLoader) and isinstance(part := rows.parts[0], Examples):
        return part.indices, len(part.dataset)
    if not rows.members:
        return np.arange(len(rows)) if rows.order is None else rows.order, len(rows)
    places, start = [], 0
    for member in zip(data.values(), rows.members.values(), strict=True):
        own, length = _places(*member)
        places.append(start + own)
        start += length
    return np.concatenate(places), start


def _union(members: list[Rows]) -> Rows:
    """Named data sets as one. An id means the same cluster in all of them."""
    clusters = None
    if any(member.clusters is not None for member in members):
        clusters = [
            cluster
            for member in members
            for cluster in member.clusters or (object() for _ in range(len(member)))
        ]
    weights = None
    if any(member.weights is not None for member in members):
        weights = np.concatenate(
            [np.ones(len(m)) if m.weights is None else m.weights for m in members]
        )
    order, start = [np.empty(0, dtype=np.intp)], 0
    for member in members:
        order.append(start + (np.arange(len(member)) if member.order is None else member.order))
        start += len(member)
    return Rows(
        parts=tuple(part for member in members for part in member.parts),
        batch_size=min((m.batch_size for m in members if m.batch_size), default=None),
        clusters=clusters,
        order=np.concatenate(order),
        weights=weights,
        complete=all(member.complete for member in members),
        notes=tuple(note for member in members for note in member.notes),
    )
