"""Cutting the table out of a grid: below titles and the header, above totals and source lines."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gradgap._check.readers.tables import cells, header, limits
from gradgap._check.readers.tables.grid import Grid, Row
from gradgap._check.readers.tables.header import Header, Sample
from gradgap._check.readers.tables.table import Column, Indices, ReadOptions
from gradgap._errors import GradgapError, counted

_TOTAL = re.compile(r"(?i)(?:(?:grand )?totals?|sum|summe|gesamt|totale|totaal):?")
_PROSE = re.compile(r": |^[*©]|( \S+){3}")
_MAX_FOOTER = 50


@dataclass(frozen=True, eq=False)
class Layout:
    """The table in a grid."""

    columns: tuple[Column, ...]
    positions: list[int]
    """Of those columns in the grid."""
    header_rows: range
    rows: Indices
    """The grid's rows that are data."""
    form: str
    notes: tuple[str, ...]


def find(grid: Grid, options: ReadOptions) -> Layout:
    """Find the table, with a note on each part of the grid that is skipped."""
    sample = Sample(grid)
    head = header.find(grid, sample, options)
    names = head.names or [""] * sample.width
    end = _footer_start(grid, sample, head.rows.stop)
    rows = np.arange(head.rows.stop, end)
    rows = rows[~_repeats_header(grid, rows, head)]
    if not len(rows):
        raise GradgapError(
            f"{grid.path} has a header but no rows. Export the data again, or pass --no-header."
        )
    notes = _notes(grid, head, end, repeats=end - head.rows.stop - len(rows))
    if _is_totals(grid, rows):
        notes.append(f"Skipped {grid.quote(rows[-1])}, which holds totals.")
        rows = rows[:-1]

    limits.check_size(grid.path, len(rows), len(names))
    texts = [grid.column(position, rows) for position in range(len(names))]
    _check_widths(grid, rows, names, texts, sample.width)
    positions = [at for at, text in enumerate(texts) if names[at] or text.null_count < len(text)]
    if options.columns and positions[-1] < len(options.columns) <= len(texts):
        positions = list(range(len(options.columns)))  # the user has named the empty ones
    found = [names[position] for position in positions]
    form = f"header on {grid.unit} {grid.numbers[head.rows.start]}"
    if head.names is None:
        form = "no header"
        found = [f"column{number + 1}" for number in range(len(positions))]
        if head.is_pairs:
            found[:2] = ["source", "target"]
    pairs = zip(found, positions, strict=True)
    unsettled = [Column(name, pa.chunked_array([texts[at]])) for name, at in pairs]
    columns, renamed = cells.named(grid.path, unsettled, options.columns)
    return Layout(columns, positions, head.rows, rows, form, (*notes, *renamed))


def _notes(grid: Grid, head: Header, end: int, repeats: int) -> list[str]:
    notes = []
    if head.rows.start:
        notes.append(
            f"Skipped {counted(head.rows.start, grid.unit)} above the table, from "
            f"{grid.quote(0)}. --header-row says where the header is."
        )
    if head.is_pairs:
        notes.append(
            f"{grid.path.name} is read as pairs of sequences, without a header. "
            f"If {grid.quote(head.rows.start)} names the columns, pass --header."
        )
    if len(head.rows) > 1:
        notes.append(f"Skipped {grid.quote(head.rows[1])}, which holds units or further names.")
    if repeats:
        notes.append(f"Skipped {counted(repeats, grid.unit)} where the header is repeated.")
    if end < len(grid):
        count = counted(len(grid) - end, grid.unit)
        notes.append(f"Skipped {count} below the table, from {grid.quote(end)}.")
    return notes


def _footer_start(grid: Grid, sample: Sample, first: int) -> int:
    """Find the remarks below the table. They start after an empty row, or with a lone cell."""
    start = len(grid)
    for index in range(len(grid) - 1, max(first, len(grid) - _MAX_FOOTER), -1):
        row = grid.row(index)
        numbers, words = sample.over_numbers(row)
        is_narrow = len(row) < len(sample.used)
        if not (is_narrow or words or not (numbers or sample.is_wide(row))):
            break
        follows_gap = grid.numbers[index] - grid.numbers[index - 1] > 1
        is_prose = len(sample.used) > 2 and _PROSE.search("".join(row))
        is_lone = grid.filled[index] == 1 and not numbers and (is_narrow or is_prose)
        if is_lone or (follows_gap and (sample.numeric or is_narrow)):
            start = index
    return start


def _repeats_header(grid: Grid, rows: Indices, head: Header) -> NDArray[np.bool_]:
    """Find the header again among the rows, as in files that were joined."""
    same = np.full(len(rows), head.names is not None and not all(map(header.is_number, head.names)))
    for position, name in enumerate(head.names or ()):
        if same.any():
            same[same] = np.asarray(pc.equal(grid.column(position, rows[same]).fill_null(""), name))
    return same


def _is_totals(grid: Grid, rows: Indices) -> bool:
    """Whether the last row alone is labelled so, and has a sum or lacks what all others have."""
    last = grid.row(rows[-1])
    labels = [position for position, cell in enumerate(last) if _TOTAL.fullmatch(cell)]
    if not labels or len(rows) < 2 or last[labels[0]] in grid.column(labels[0], rows[:-1]).tolist():
        return False
    for position, cell in enumerate(last):
        column = grid.column(position, rows)
        if not cell and column.null_count == 1:
            return True
        if header.is_number(cell):
            text = pc.replace_substring(column, ",", ".").to_pandas()
            values = pd.to_numeric(text, errors="coerce")
            if values.iloc[-1] and np.isclose(values.sum(), 2 * values.iloc[-1], rtol=1e-4):
                return True
    return False


def _check_widths(grid: Grid, rows: Indices, names: Row, texts: list[pa.Array], usual: int) -> None:
    """Refuse a ragged row. The header and the rows may differ in separators at their ends."""
    last_named = max((at + 1 for at, name in enumerate(names) if name), default=len(names))
    widths = grid.widths[rows]
    is_ragged = ~np.isin(widths, [len(names), last_named, max(usual, last_named)])
    is_ragged |= grid.filled[rows] > sum(np.asarray(text.is_valid()) for text in texts)
    if is_ragged.any():
        first = is_ragged.argmax()
        raise GradgapError(
            f"{grid.path}, {grid.quote(rows[first])}, has {counted(int(widths[first]), 'cell')}, "
            f"but the table has {counted(len(names), 'column')}. Complete or delete it, quote a "
            "cell that holds the separator, or name the right --separator or --header-row."
        )
