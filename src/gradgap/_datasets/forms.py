"""Turns each form in which users may pass a data set into ``Rows``."""

import copy
import os
from collections import UserDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from gradgap._datasets.batches import Batches
from gradgap._datasets.loaders import loader_rows, shuffles
from gradgap._datasets.rows import Columns, Examples, Indices, Rows, reading
from gradgap._datasets.sampling import derived_seed
from gradgap._errors import GradgapError
from gradgap._evidence import BLOCKS, CONTROL, Floats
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


def read_data_sets(given: Mapping[str, Any], seed: int) -> dict[str, Rows]:
    """Read the data sets of one call, by name. A control of ``None`` is left out."""
    return {
        name: as_rows(data, name, derived_seed(seed, name, "stream"))
        for name, data in given.items()
        if name != CONTROL or data is not None
    }


def as_rows(data: Any, name: str, seed: int) -> Rows:
    """Read one data set, and check its size. ``seed`` serves streams that draw at random."""
    if name == CONTROL and names_data_sets(data):
        raise GradgapError(
            "control is a dict of data sets, but there is only one control. Pass one data set, "
            "or a dict of tensors that holds its columns."
        )
    with reading(name):
        rows = _read(data, name, seed)
    if len(rows) < BLOCKS:
        sizes = {0: "is empty", 1: "has only 1 row"}
        size = sizes.get(len(rows), f"has only {len(rows)} rows")
        fix = "Pass more rows."
        if isinstance(data, list) and data:
            fix += " (A list holds examples; pass columns as a tuple, batches as gradgap.Batches.)"
        raise GradgapError(f"{name} {size}, and a data set needs at least {BLOCKS} rows. {fix}")
    if rows.clusters is not None and len(set(rows.clusters)) < BLOCKS:
        raise GradgapError(
            f"{name} has only {len(set(rows.clusters))} different ids, and a Clustered data set "
            f"needs at least {BLOCKS}. Pass rows from more clusters."
        )
    return rows


def names_data_sets(data: Any) -> bool:
    """Return whether this is a dict of data sets, and not a dict of columns."""
    return isinstance(data, Mapping) and not any(map(is_array, data.values()))


def _read(data: Any, name: str, seed: int) -> Rows:
    if isinstance(data, Clustered):
        return _read_clustered(data, name, seed)
    if isinstance(data, Batches):
        return data._rows(name, seed)
    if isinstance(data, DataLoader):
        _require_map_style(data.dataset, name)
        return loader_rows(data, name)
    if names_data_sets(data):
        members = [
            _read(member, f"{name}[{key!r}]", seed + number)
            for number, (key, member) in enumerate(data.items())
        ]
        return _union(dict(zip(_distinct_names(data), members, strict=True)))
    if isinstance(data, (tuple, Mapping, *ARRAYS)):
        return Rows((_read_columns(data, name),))
    _require_map_style(data, name)
    return Rows((Examples(data, np.arange(len(data))),))


def _require_map_style(data: Any, name: str) -> None:
    kind = "None" if data is None else f"a {type(data).__name__}"
    if hasattr(data, "to_numpy"):
        raise GradgapError(
            f"{name} is {kind}. Pass its columns as arrays, in the shape of a batch: "
            "(table[features].to_numpy('float32'), table[target].to_numpy())."
        )
    if isinstance(data, str | bytes | os.PathLike | set | frozenset):
        raise GradgapError(f"{name} is {kind}, not a data set. {_FORMS}")
    is_indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if isinstance(data, IterableDataset) or (isinstance(data, Iterable) and not is_indexed):
        raise GradgapError(
            f"{name} is a stream ({kind}), and reading it would take rows away from whoever else "
            "reads it. Open it a second time, in batches, and pass "
            "gradgap.Batches(second_stream, limit=100)."
        )
    if not is_indexed:
        raise GradgapError(f"{name} is {kind}, which has no length or no rows. {_FORMS}")


def _read_columns(data: Any, name: str) -> Columns:
    """Read an array, or a tuple or dict of columns."""
    lengths: list[int] = []
    # Dicts beside an array hold more columns. A tuple of dicts alone more likely holds examples.
    may_nest = isinstance(data, Mapping) or (isinstance(data, tuple) and any(map(is_array, data)))

    def read(value: Any) -> Any:
        if isinstance(value, Mapping) and may_nest:
            return {key: read(item) for key, item in value.items()}
        column = _as_column(value, name)
        lengths.append(len(column))
        return column

    tree: Any
    if isinstance(data, Mapping):
        # Of the same type, since loss_fn may use a BatchEncoding's attributes.
        tree = copy.copy(data) if isinstance(data, UserDict) else {}
        tree.update(read(data))
    elif isinstance(data, tuple) and hasattr(data, "_fields"):  # a named tuple
        tree = type(data)(*map(read, data))
    elif isinstance(data, tuple):
        tree = tuple(map(read, data))
    else:
        tree = read(data)
    if len(set(lengths)) > 1:
        raise GradgapError(
            f"The columns of {name} have different lengths: {lengths[:10]}. "
            "Each needs an entry per row, along its first dimension."
        )
    return Columns(tree, max(lengths, default=0))


def _as_column(value: Any, name: str) -> Any:
    if hasattr(value, "to_numpy"):
        value = value.to_numpy()
    if is_flat_list(value) or (isinstance(value, ARRAYS) and value.ndim):
        return value
    found = "a single number" if isinstance(value, ARRAYS) else f"a {type(value).__name__}"
    raise GradgapError(
        f"{name} is read as columns, but holds {found}. Each column must be a tensor or "
        "an array with an entry per row. Pass examples as a list."
    )


def _read_clustered(clustered: Clustered, name: str, seed: int) -> Rows:
    data = clustered.data
    if isinstance(data, Batches) and shuffles(data._iterable, name):
        raise GradgapError(
            f"The batches of {name} come from a loader that shuffles, so ids cannot be matched "
            "with its rows. Pass the loader itself: gradgap.Clustered(loader, ids)."
        )
    rows = _read(data, name, seed)
    ids = _read_ids(clustered.ids, name)
    positions, length = positions_as_passed(data, rows)
    if len(ids) != length:
        if isinstance(data, DataLoader) or len(ids) != len(rows):
            raise GradgapError(
                f"{name} has {length:,} rows but {len(ids):,} ids. Pass an id per row."
            )
        # A dict of loaders may also have ids for only the rows that they draw.
        positions = _order(rows)
    return replace(rows, clusters=[ids[position] for position in positions])


def _read_ids(given: Any, name: str) -> list[Any]:
    try:
        values = given.tolist() if hasattr(given, "tolist") else given
        # A tensor hashes by identity, which would make each row a cluster of its own.
        ids = [value.item() if isinstance(value, ARRAYS) else value for value in values]
        # Only NaN differs from itself.
        is_faulty = any(value is None or value != value for value in set(ids))
    except (TypeError, ValueError, RuntimeError):
        is_faulty = True
    if is_faulty or isinstance(given, str | bytes | Mapping):
        raise GradgapError(
            f"The ids of {name} are not a flat sequence, or some are missing. Give every row a "
            "number or a string, and a row that is related to no other an id of its own."
        )
    return ids


def positions_as_passed(data: Any, rows: Rows) -> tuple[Indices, int]:
    """Return each row's position in the data as it was passed, and the length of that data.

    A loader counts all the rows of its dataset, also those that its sampler never draws.
    """
    if isinstance(data, Clustered):
        return positions_as_passed(data.data, rows)
    if isinstance(data, DataLoader):
        (examples,) = rows.parts
        assert isinstance(examples, Examples)
        return examples.indices, len(examples.dataset)
    if not rows.members:
        return _order(rows), len(rows)
    positions = []
    start = 0
    for member, member_rows in zip(data.values(), rows.members.values(), strict=True):
        own, length = positions_as_passed(member, member_rows)
        positions.append(start + own)
        start += length
    return np.concatenate(positions), start


def member_lengths(data: Any, rows: Rows) -> dict[str, int]:
    """Return the length of each source or group, as it was passed. Empty if there are none."""
    if isinstance(data, Clustered):
        return member_lengths(data.data, rows)
    if not rows.members:
        return {}
    pairs = zip(data.values(), rows.members.items(), strict=True)
    return {name: positions_as_passed(given, own)[1] for given, (name, own) in pairs}


def _order(rows: Rows) -> Indices:
    return np.arange(len(rows)) if rows.order is None else rows.order


def _distinct_names(keys: Iterable[Any]) -> list[str]:
    """Return the keys of a dict as text, numbering those that would read the same."""
    names: dict[str, None] = {}
    for key in keys:
        text = ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
        if len(text) > _LONGEST_NAME:
            text = f"{text[:_LONGEST_NAME]}..."
        name = text
        number = 1
        while name in names:
            number += 1
            name = f"{text} ({number})"
        names[name] = None
    return list(names)


def _union(named: dict[str, Rows]) -> Rows:
    """Join named data sets into one. An id means the same cluster in all of them."""
    members = list(named.values())
    clusters: list[Any] | None = None
    if any(member.clusters is not None for member in members):
        clusters = []
        for member in members:  # a row without an id is a cluster of its own
            clusters += member.clusters or [object() for _ in range(len(member))]
    weights = None
    if any(member.weights is not None for member in members):
        weights = np.concatenate([_weights(member) for member in members])
    orders = [np.empty(0, dtype=np.intp)]
    start = 0
    for member in members:
        orders.append(start + _order(member))
        start += len(member)
    return Rows(
        parts=tuple(part for member in members for part in member.parts),
        batch_size=min((m.batch_size for m in members if m.batch_size), default=None),
        clusters=clusters,
        order=np.concatenate(orders),
        weights=weights,
        complete=all(member.complete for member in members),
        notes=tuple(note for member in members for note in member.notes),
        members=named,
    )


def _weights(rows: Rows) -> Floats:
    return np.ones(len(rows)) if rows.weights is None else rows.weights
