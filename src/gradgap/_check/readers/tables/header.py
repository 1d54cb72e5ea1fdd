"""Finding the header among the first rows of a grid, by how it differs from the rows below."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, takewhile

import numpy as np

from gradgap._check.readers.tables import cells
from gradgap._check.readers.tables.grid import Grid, Row
from gradgap._check.readers.tables.table import ReadOptions
from gradgap._errors import GradgapError

_NUMBER = re.compile(r"[-+−(]?[$€£]?[.,]?\d[\d\s.,:/'’+TZ-]*(?:[eE][-+]?\d+)?[%€)]?")
"""A number, a date or a time, roughly."""
_GAP = re.compile(r"(?i)|na|n/a|nan|null|none|missing|unknown|-?inf|[?.]|[-–—]+|#.*[!?]|#n/a")
_NO_NAME = re.compile(r"|:?[-–—]+:?|\[.*\]|\(.*\)")
_PAIR_NAMES = {"source", "target", "input", "output", "question", "answer", "text", "sentence"}
_MAX_TITLES = 100
_SAMPLE_ROWS = 1_000
_SAMPLE_CELLS = 50_000


@dataclass(frozen=True)
class Header:
    """The names of a grid's columns, and where its data begins."""

    names: Row | None
    rows: range
    """The header and any row of units. Without a header it is empty, and starts at the data."""
    is_pairs: bool = False
    """Whether the first two columns hold sequences."""


class Sample:
    """The first rows of a grid, and what its columns hold."""

    def __init__(self, grid: Grid) -> None:
        cells_so_far = grid.widths[:_SAMPLE_ROWS].cumsum()
        count = max(int((cells_so_far <= _SAMPLE_CELLS).sum()), min(len(grid), 10))
        self.rows = [grid.row(index) for index in range(count)]
        # Titles and source lines are narrower than the table.
        widths = Counter(len(row) for row in self.rows if len(row) > 1)
        self.width = max(widths, key=lambda width: (widths[width], width), default=1)
        body = [row for row in self.rows if len(row) == self.width]
        columns = list(zip(*body[len(body) // 3 :], strict=True))
        self.used = [position for position, column in enumerate(columns) if any(column)]
        self.numeric = []
        for position in self.used:
            values = [cell for cell in columns[position][-200:] if not _GAP.fullmatch(cell)]
            if 2 * sum(map(is_number, values)) >= len(values) > 0:
                self.numeric.append(position)

    def over_numbers(self, row: Row) -> tuple[Row, Row]:
        """Return a row's numbers and its words, in the columns of numbers."""
        found = [row[position] for position in self.numeric if position < len(row)]
        words = [cell for cell in found if not is_number(cell) and not _GAP.fullmatch(cell)]
        return list(filter(is_number, found)), words

    def is_wide(self, row: Row) -> bool:
        """Whether a row fills over half of the columns. The first may be an unnamed index."""
        filled = sum(map(bool, row)) + (0 in self.used and not row[0])
        return 2 * filled > len(self.used)

    def is_data(self, index: int) -> bool:
        """Whether a row has numbers above numbers, or else levels that recur below it."""
        row = self.rows[index]
        if self.numeric:
            numbers, words = self.over_numbers(row)
            return len(numbers) > 3 * len(words) and not _are_labels(numbers)
        recurs = []
        for position, cell in enumerate(row):
            below = self._below(index, position)
            if cell in below or 2 * len(set(below)) < len(below):
                recurs.append(cell in below)
        return 2 * sum(recurs) > len(recurs)

    def is_pair(self, index: int) -> bool:
        """Whether a row begins with two sequences of tokens, like those below it."""
        row = self.rows[index]
        if len(row) < 2 or {0, 1} & set(self.numeric) or self.over_numbers(row)[1]:
            return False
        if _PAIR_NAMES.intersection(" ".join(row[:2]).lower().split()) and len(row[0].split()) < 3:
            return False
        for position, cell in enumerate(row[:2]):
            if position == 0 and len(cell.split()) == 1 and len(row[1].split()) > 9:
                continue  # COGS pairs a few single words with their logical forms
            below = self._below(index, position)
            tokens = " ".join(below).split()
            if len(tokens) <= 1.5 * len(below) or 2 * len(set(self._below(index, 0))) < len(below):
                return False
            own = cell.split()
            known = set(tokens)
            is_sentence = cell.endswith((".", "!")) or (len(own) > 3 and not cell.endswith("?"))
            is_known = known.issuperset(own) and (len(known) <= 100 or len(own) > 2)
            if not is_sentence and not is_known:
                return False
        return True

    def is_units(self, index: int) -> bool:
        """Whether a row has units, dashes or further names where the numbers are."""
        row = self.rows[index]
        if not self.numeric or any(map(is_number, row)):
            return False
        words = self.over_numbers(row)[1]
        others = [cell for cell in row if cell not in words]
        return all(map(_NO_NAME.fullmatch, others)) or len(words) == len(self.numeric) > 1

    def _below(self, index: int, position: int) -> Row:
        return [
            row[position] for row in self.rows[index + 1 :] if any(row[position : position + 1])
        ]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def find(grid: Grid, sample: Sample, options: ReadOptions) -> Header:
    """Find the header as the flags say, or else as the first full row of names."""
    if options.header_row is not None:
        if options.header_row not in grid.numbers:
            raise GradgapError(
                f"--header-row is {options.header_row}, but that {grid.unit} of {grid.path} is "
                f"empty. Count from 1, with the empty {grid.unit}s."
            )
        return _header_at(grid, sample, int(grid.numbers.searchsorted(options.header_row)))

    rows = sample.rows[:_MAX_TITLES]
    candidates = [index for index, row in enumerate(rows) if not _is_comment(row, sample.width)]
    candidates = candidates or [0]
    wide = [index for index in candidates if sample.is_wide(rows[index])] or candidates
    if options.columns and cells.same_names(filter(None, rows[wide[0]]), options.columns):
        return _header_at(grid, sample, wide[0])
    if options.header is False or (options.header is None and options.columns):
        return Header(None, range(candidates[0], candidates[0]), sample.is_pair(candidates[0]))
    if options.header is None and sample.is_pair(wide[0]):
        return Header(None, range(candidates[0], candidates[0]), is_pairs=True)

    above_data = list(takewhile(lambda index: not sample.is_data(index), wide))
    if not above_data and options.header is None:
        raise GradgapError(
            f"{grid.path} seems to have no header: {grid.quote(wide[0])} is like the data below "
            "it. Name the columns with --columns a,b,c, or pass --no-header to number them. If "
            "these are their names, pass --header, and if the names are elsewhere, --header-row."
        )

    best = max(above_data, key=lambda index: _rank(grid, sample, index), default=wide[0])
    return _header_at(grid, sample, best)


def _rank(grid: Grid, sample: Sample, index: int) -> tuple[int, bool, bool, bool]:
    """Rank a row as the header, against titles and export details that are just as wide."""
    row = sample.rows[index]
    is_above_numbers = any(sample.over_numbers(row))
    names = sum(map(bool, row[1 - sample.width :]))  # an index has no name
    is_detail = row[0].startswith("#") or row[0].endswith(":")
    steps = np.diff(grid.numbers[max(index - 1, 0) : index + 2])
    is_set_off = is_above_numbers and len(steps) == 2 and steps[0] > steps[1]
    return is_above_numbers * names, len(row) >= len(sample.used), not is_detail, bool(is_set_off)


def _is_comment(row: Row, width: int) -> bool:
    if row[0].startswith("#") and (len(row) != width or not all(row[1:2])):
        return True
    return row[0].startswith("```") or len(row) == 1 < width


def _are_labels(numbers: Row) -> bool:
    """Whether these numbers name their columns: pandas' 0, 1, 2, or years in even steps."""
    if len(numbers) < 2 or not all(cell.isdecimal() and len(cell) < 5 for cell in numbers):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(numbers)}
    is_year = 1800 <= int(numbers[0]) <= 2100
    if numbers[0] == "0":
        return steps == {1} and len(numbers) > 2
    return (
        len(steps) == 1 and 0 not in steps and (len(numbers) > 4 or (is_year and steps <= {-1, 1}))
    )


def _header_at(grid: Grid, sample: Sample, index: int) -> Header:
    names = grid.row(index)
    below = [row for row in sample.rows[index + 1 :] if len(row) == sample.width]
    is_short = len(names) == sample.width - 1 and 2 * sum(bool(row[-1]) for row in below) > len(
        below
    )
    if is_short and len({row[0] for row in below}) == len(below):  # as R writes row names
        return Header(["", *names], range(index, index + 1))
    if index + 2 >= len(sample.rows) or not sample.is_units(index + 1):
        return Header(names, range(index, index + 1))
    # The second row is part of a name only where the first does not tell the columns apart.
    second = [*sample.rows[index + 1], *[""] * len(names)]
    for position in range(1, len(names)):
        if not names[position] and second[position] and second[position - 1]:
            names[position] = names[position - 1]
    counts = Counter(names)
    for position, name in enumerate(names):
        if (not name or counts[name] > 1) and not _NO_NAME.fullmatch(second[position]):
            names[position] = f"{name} {second[position]}".strip()
    return Header(names, range(index, index + 2))
