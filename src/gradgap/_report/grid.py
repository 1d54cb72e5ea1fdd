"""The table on the page of ``gradgap check``: the rows in each combination of the factors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_ROWS = 60
MOST_COLUMNS = 16

Labels = Mapping[str, tuple[Sequence[str], NDArray[Any]]]
"""For each factor, the names of its levels, and the index of each data row's level among them."""


class Cell(NamedTuple):
    """The number of data rows with one combination of levels."""

    seen: int
    """In the training data or in the control."""
    held_out: int


@dataclass(frozen=True)
class Grid:
    """A table with a column per level of one factor, and a row per combination of the others."""

    down: tuple[str, ...]
    """The factors whose combinations are the rows."""
    across: str | None
    """The factor whose levels are the columns. ``None`` if there is only one factor."""
    columns: tuple[str, ...]
    rows: tuple[tuple[tuple[str, ...], tuple[Cell, ...]], ...]
    """Each row's levels and its cells."""
    omitted: int
    """The number of combinations that occur, but have no room."""


def grid(labels: Labels, seen: NDArray[np.intp], held_out: NDArray[np.intp]) -> Grid:
    """Count the data rows of each combination. ``seen`` and ``held_out`` are indices of rows."""
    used = np.concatenate([seen, held_out])
    is_held_out = np.arange(len(used)) >= len(seen)
    levels = {factor: names for factor, (names, _) in labels.items()}
    codes = {factor: all_codes[used] for factor, (_, all_codes) in labels.items()}
    across = _factor_across(levels)
    down = tuple(factor for factor in labels if factor != across)

    # The table row and the table column in which each data row is counted.
    row_of = np.zeros(len(used), np.intp)
    for factor in down:
        combined = row_of * len(levels[factor]) + codes[factor]
        _, first_in_row, row_of = np.unique(combined, return_index=True, return_inverse=True)
    column_names: Sequence[str] = ("rows",)
    column_of = np.zeros(len(used), np.intp)
    if across is not None:
        column_names = levels[across]
        column_of = codes[across]

    kept_rows = _fullest(row_of, is_held_out, MOST_ROWS)
    kept_columns = _fullest(column_of, is_held_out, MOST_COLUMNS)
    shown = np.isin(row_of, kept_rows) & np.isin(column_of, kept_columns)
    counts = np.zeros((len(kept_rows), len(kept_columns), 2), np.intp)
    places = (
        kept_rows.searchsorted(row_of[shown]),
        kept_columns.searchsorted(column_of[shown]),
        is_held_out[shown].astype(np.intp),
    )
    np.add.at(counts, places, 1)

    rows = []
    for example, row_counts in zip(first_in_row[kept_rows], counts.tolist(), strict=True):
        heading = tuple(levels[factor][codes[factor][example]] for factor in down)
        rows.append((heading, tuple(Cell(*pair) for pair in row_counts)))
    columns = tuple(column_names[column] for column in kept_columns)
    cell_of = row_of * len(column_names) + column_of
    return Grid(down, across, columns, tuple(rows), omitted=len(np.unique(cell_of[~shown])))


def _factor_across(levels: Mapping[str, Sequence[str]]) -> str | None:
    """The last factor or, if that is too wide for a page, the one with the fewest levels."""
    *others, last = levels
    if not others:
        return None
    if len(levels[last]) <= MOST_COLUMNS:
        return last
    return min(levels, key=lambda factor: len(levels[factor]))


def _fullest(codes: NDArray[Any], is_held_out: NDArray[np.bool_], most: int) -> NDArray[np.intp]:
    """The ``most`` codes with the most held-out rows, and then the most rows, in rising order."""
    sizes = np.bincount(codes)
    held_out = np.bincount(codes, is_held_out)
    ranked = np.lexsort((-sizes, -held_out))
    return np.sort(ranked[: min(most, np.count_nonzero(sizes))])
