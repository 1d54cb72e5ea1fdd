"""Dividing rows by their combination of the factors, into a check's groups or its sources."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gradgap._check.readers.fields import Levels
from gradgap._check.readers.tables import Indices
from gradgap._evidence import BLOCKS

MAX_COMBINATIONS = 32
"""The most groups, and the most sources. Each one makes a probe slower."""

_Codes = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class NamedCombinations:
    """Some rows divided by their combination of the factors, with notes on how."""

    rows: dict[str, Indices]
    """The rows under names such as "cut=Fair,color=D". It has all of the rows, or is empty."""
    notes: tuple[str, ...]


def name_combinations(
    factors: Mapping[str, Levels], rows: Indices, clusters: _Codes, noun: str
) -> NamedCombinations:
    """Divide ``rows`` by their combination of the factors.

    Combinations that are too small to measure, or too many, are merged into one. If that would be
    most of the rows, the factor with the most levels is ignored, and so on. ``clusters`` has an id
    for every row of the data. ``noun`` is "groups" or "sources", for the notes.
    """
    if not factors:
        return NamedCombinations({}, ())
    used = _coarse_enough_factors(factors, rows, clusters)
    if not used:
        note = f"No {noun} are named, since the factors cut their rows into too many small parts."
        return NamedCombinations({}, (note,))
    notes = []
    if len(used) < len(factors):
        notes.append(
            f"The {noun} are by {' and '.join(used)} alone, since the combinations of all factors "
            "are too many or too small."
        )

    combinations, row_combination = _unique_rows(_level_codes(used, rows))
    kept = _measurable(row_combination, clusters[rows])
    if len(combinations) - len(kept) == 1:  # there is nothing to merge it with
        kept = np.arange(len(combinations))
    named: dict[str, Indices] = {}
    for index in kept:
        name = _combination_name(used, combinations[index])
        while name in named:  # levels may hold commas and equals signs
            name += "'"
        named[name] = rows[row_combination == index]

    merged_count = len(combinations) - len(kept)
    if merged_count:
        name = f"the other {merged_count:,}"
        named[name] = rows[~np.isin(row_combination, kept)]
        notes.append(
            f'Among the {noun}, "{name}" are the smallest, taken together: a check lists up to '
            f"{MAX_COMBINATIONS}, each of at least {BLOCKS} rows or clusters."
        )
    return NamedCombinations(named, tuple(notes))


def _coarse_enough_factors(
    factors: Mapping[str, Levels], rows: Indices, clusters: _Codes
) -> dict[str, Levels]:
    """Drop the finest factors until half of the rows lie in combinations that can be measured."""
    used = dict(factors)
    while used:
        _, row_combination = _unique_rows(_level_codes(used, rows))
        kept = _measurable(row_combination, clusters[rows])
        if 2 * np.isin(row_combination, kept).sum() >= len(rows):
            break
        level_counts = {name: len(np.unique(levels.codes[rows])) for name, levels in used.items()}
        finest = max(reversed(used), key=level_counts.__getitem__)  # of equals, the last
        del used[finest]
    return used


def _level_codes(factors: Mapping[str, Levels], rows: Indices) -> _Codes:
    return np.stack([levels.codes[rows] for levels in factors.values()], axis=1)


def _combination_name(factors: Mapping[str, Levels], codes: _Codes) -> str:
    pairs = zip(factors, codes, strict=True)
    return ",".join(f"{name}={factors[name].names[code]}" for name, code in pairs)


def _unique_rows(codes: _Codes) -> tuple[_Codes, _Codes]:
    """Equal to ``np.unique(codes, axis=0, return_inverse=True)``, but many times faster."""
    inverse = np.zeros(len(codes), np.intp)
    for column in codes.T:
        keys = inverse * (int(column.max()) + 1) + column
        _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return codes[first_rows], inverse


def _measurable(row_combination: _Codes, row_cluster: _Codes) -> _Codes:
    """Choose the largest combinations among those that have enough clusters for a probe."""
    sizes = np.bincount(row_combination)
    pairs, _ = _unique_rows(np.stack([row_combination, row_cluster], axis=1))
    cluster_counts = np.bincount(pairs[:, 0])
    largest_first = np.argsort(-sizes, kind="stable")
    large_enough = largest_first[cluster_counts[largest_first] >= BLOCKS]
    limit = MAX_COMBINATIONS
    if len(sizes) > MAX_COMBINATIONS:
        limit -= 1  # leaves room for the merged ones
    return np.sort(large_enough[:limit])
