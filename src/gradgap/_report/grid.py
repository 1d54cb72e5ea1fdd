"""The combinations of the factors, with how many rows of each are seen and held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_ROWS, MOST_COLUMNS = 60, 16


class Cell(NamedTuple):
    seen: int
    """Rows in train or in the control."""
    held_out: int


@dataclass(frozen=True)
class Grid:
    """One factor runs across. Each row is a combination of the others that occurs."""

    down: tuple[str, ...]
    across: str | None
    """``None`` if there is only one factor."""
    columns: tuple[str, ...]
    rows: tuple[tuple[tuple[str, ...], tuple[Cell, ...]], ...]
    omitted: int
    """The combinations that occur and have no room."""


def grid(
    labels: Mapping[str, tuple[Sequence[str], NDArray[Any]]],
    seen: NDArray[np.intp],
    held_out: NDArray[np.intp],
) -> Grid:
    """``labels`` holds each factor's levels, and each row's place among them."""
    rows = np.concatenate([seen, held_out])
    is_held_out = np.arange(len(rows)) >= len(seen)
    across = _across({name: len(levels) for name, (levels, _) in labels.items()})
    down = tuple(name for name in labels if name != across)
    line = np.zeros(len(rows), np.intp)
    for name in down:
        levels, codes = labels[name]
        _, examples, line = np.unique(
            line * len(levels) + codes[rows], return_index=True, return_inverse=True
        )
    names, column = (("rows",), line * 0) if across is None else labels[across]
    column = column if across is None else column[rows]

    kept_lines = _kept(line, is_held_out, MOST_ROWS)
    kept_columns = _kept(column, is_held_out, MOST_COLUMNS)
    shown = np.isin(line, kept_lines) & np.isin(column, kept_columns)
    counts = np.zeros((len(kept_lines), len(kept_columns), 2), np.intp)
    places = kept_lines.searchsorted(line[shown]), kept_columns.searchsorted(column[shown])
    np.add.at(counts, (*places, is_held_out[shown].astype(np.intp)), 1)
    headings = [
        tuple(labels[name][0][labels[name][1][row]] for name in down)
        for row in rows[examples[kept_lines]]
    ]
    cells = [tuple(Cell(*pair) for pair in each) for each in counts.tolist()]
    omitted = len(np.unique((line * len(names) + column)[~shown]))
    columns = tuple(names[code] for code in kept_columns)
    return Grid(down, across, columns, tuple(zip(headings, cells, strict=True)), omitted)


def _across(sizes: Mapping[str, int]) -> str | None:
    """The last factor, unless it is too wide for a page."""
    *others, last = sizes
    if not others:
        return None
    return last if sizes[last] <= MOST_COLUMNS else min(sizes, key=sizes.__getitem__)


def _kept(codes: NDArray[Any], is_held_out: NDArray[np.bool_], most: int) -> NDArray[np.intp]:
    """Those with the most held-out rows, then with the most rows, in their own order."""
    sizes, held_out = np.bincount(codes), np.bincount(codes, is_held_out)
    return np.sort(np.lexsort((-sizes, -held_out))[: min(most, np.count_nonzero(sizes))])
