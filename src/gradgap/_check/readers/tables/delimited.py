"""CSV, TSV, and columns that are aligned by spaces."""

import csv
import re
import statistics
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np

from gradgap._check.readers.tables import header, layout, limits
from gradgap._check.readers.tables.grid import Grid, Row
from gradgap._check.readers.tables.table import Indices, ReadOptions, Table
from gradgap._check.readers.tables.text import Text
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

_ONE_COLUMN = "\x1f"
_WIDE_GAPS = "  "
"""Stands for two or more spaces, between cells that may hold single ones."""
_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}
_FORMS = _NAMES | {_WIDE_GAPS: "spaces", _ONE_COLUMN: "one column"}
_TYPED = {name[:-1]: mark for mark, name in _NAMES.items()} | {"\\t": "\t", "pipe": "|"}
_HINT = re.compile(r'(?i)"?sep=([^"\r\n])"?[,;\t ]*(?:[\r\n]|$)')
"""The line with which a file can name its separator to Excel."""
_SAMPLE_LINES = 1_000
_SAMPLE_SIZE = 1_000_000


def read(text: Text, options: ReadOptions) -> Table:
    old_limit = csv.field_size_limit(limits.MAX_RECORD)
    try:
        return _read(text, options)
    finally:
        csv.field_size_limit(old_limit)  # it holds for the whole process


def _read(text: Text, options: ReadOptions) -> Table:
    hint = _HINT.match(text.content)
    lines = text.lines
    if hint:
        lines = ["\n", *lines[1:]]
    if options.separator is not None:
        separator = _typed_separator(options.separator)
    else:
        separator = hint[1] if hint else _find_separator(text.path, lines)
    notes = list(text.notes)
    # Most programs that write sentences between tabs never quote them.
    has_quotes = separator not in ("\t", _ONE_COLUMN) or _quotes_enclose_cells(lines, separator)
    if not has_quotes:
        notes.append("Quotes are read as plain characters, since some do not enclose a cell.")
    if separator == _ONE_COLUMN:
        notes.append("The file is read as one column. If it has more, name their --separator.")

    last_lines = np.arange(len(lines) + 1)  # of the record that starts on each line
    joined = []

    def numbered_rows() -> Iterator[tuple[int, Row]]:
        for first, last, row in _records(text.path, lines, separator, has_quotes=has_quotes):
            if last > first:
                last_lines[first] = last
                record = lines[first - 1 : last]
                if not _quotes_enclose_cells(record, separator):
                    raise _open_quote(text.path, first)
                if _are_rows(record, separator, row):
                    joined.append(f"Lines {first} to {last}")
            yield first, row

    grid = Grid.of(text.path, "line", numbered_rows())
    found = layout.find(grid, options)
    if joined:
        notes.append(
            f"{joined[0]} are read as one row, since quotes join them, but each looks like a row "
            "of its own. If so, remove those quotes."
        )

    def write(rows: Indices, path: Path) -> None:
        firsts = grid.numbers[[*found.header_rows, *found.rows[rows]]]
        records = ("".join(lines[first - 1 : last_lines[first]]) for first in firsts)
        text.write(chain(text.lines[: bool(hint)], records), path)

    kind = "TSV" if separator == "\t" else "CSV"
    marks = _FORMS.get(separator, f"separated by {separator!r}")
    return Table(
        path=text.path,
        columns=found.columns,
        form=f"{kind}: {marks}, {text.form}, {found.form}",
        unit="line",
        numbers=grid.numbers[found.rows],
        write=write,
        suffix=text.suffix(f".{kind.lower()}"),
        separator=None if separator == _ONE_COLUMN else separator,
        notes=(*notes, *found.notes),
        has_names=bool(found.header_rows),
    )


def _records(
    path: Path,
    lines: Sequence[str],
    separator: str,
    *,
    has_quotes: bool = True,
    strict: bool = False,
) -> Iterator[tuple[int, int, Row]]:
    """Yield the first line, the last line and the cells of each record."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    elif separator == _WIDE_GAPS:
        lines = [re.sub(" {2,}", "\t", line.strip()) + "\n" for line in lines]
        separator = "\t"
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    reader = csv.reader(
        lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict
    )
    first = 1
    try:
        for row in reader:
            yield first, reader.line_num, row
            first = reader.line_num + 1
    except csv.Error:
        raise _open_quote(path, first) from None


def _open_quote(path: Path, line: int) -> GradgapError:
    return GradgapError(
        f"{path}, line {line}, opens a quote that does not close at the end of a cell. "
        'Close it, and write a quote inside a cell as "".'
    )


def _quotes_enclose_cells(lines: list[str], separator: str) -> bool:
    """Whether every quote closes at the end of a cell, and between tabs joins no whole rows."""
    records = _records(Path(), lines, separator, strict=True)
    try:
        joins = [_are_rows(lines[a - 1 : b], separator, row) for a, b, row in records if b > a]
    except GradgapError:
        return False
    return separator != "\t" or not any(joins)


def _are_rows(lines: list[str], separator: str, record: Row) -> bool:
    """Whether each line of a record would be a whole row without its quotes."""
    return {line.count(separator) + 1 for line in lines} == {len(record)} != {1}


def _find_separator(path: Path, lines: list[str]) -> str:
    """Choose the mark that gives the most of the first rows the same number of cells."""
    sample = [line for line in lines[:_SAMPLE_LINES] if line.strip(" \t\r\n,;|")]
    sizes = np.cumsum([len(line) for line in sample])
    sample = sample[: sizes.searchsorted(_SAMPLE_SIZE) + 1]
    counts = {mark: _even_rows(path, sample, mark) for mark in "\t,;|"}
    has_gaps = 2 * sum(bool(re.search(r"\d {2,}-?\d", line)) for line in sample) > len(sample)
    if has_gaps or not any(counts.values()):
        counts = {mark: _even_rows(path, sample, mark) for mark in (" ", _WIDE_GAPS)} | counts
    best = [mark for mark, count in counts.items() if count == max(counts.values())]
    if not counts[best[0]]:  # there is one column, or the rows are ragged
        first = re.sub(r'"[^"]*"', "", "".join(sample[:1]))
        return max(_ONE_COLUMN + "\t,;|", key=first.count)
    if len(best) == 1 or best[0].isspace():
        return best[0]
    # A mark is punctuation if a space always follows it, or if it is a decimal comma.
    body = re.sub(r"\d,\d", "", "".join(sample[len(sample) // 2 :]))
    likely = [mark for mark in best if body.count(mark) > body.count(f"{mark} ")]
    if len(likely) != 1:
        raise GradgapError(
            f"{path} splits evenly at {' and at '.join(_NAMES[mark] for mark in best)}, as in "
            f"{excerpt(sample[0].strip())}. Say which separates its cells, such as "
            f"--separator '{best[-1]}'."
        )
    return likely[0]


def _even_rows(path: Path, sample: list[str], mark: str) -> int:
    """Count the lines in rows of the commonest width above 1, unless they are few of the rest."""
    records = [record for record in _records(path, sample, mark) if len(record[2]) > 1]
    if not records:
        return 0
    width = statistics.mode(len(row) for _, _, row in records)
    firsts, lasts, rows = zip(*(each for each in records if len(each[2]) == width), strict=True)
    count = sum(lasts) - sum(firsts) + len(rows)
    if 2 * count <= len(sample) - firsts[0] + 1 or (len(rows) == 1 and firsts[0] > 1):
        return 0
    # Sentences of equal length are no table, so single spaces must set off numbers.
    columns = zip(*rows[1:], strict=True)
    if mark == " " and not any(all(map(header.is_number, column)) for column in columns):
        return 0
    return count


def _typed_separator(typed: str) -> str:
    mark = _TYPED.get(typed.lower().removesuffix("s"), typed)
    if len(mark) != 1 or mark in '"\r\n':
        raise GradgapError(
            f"--separator {excerpt(typed)} cannot separate cells. Give one character other "
            "than a quote, or one of the words comma, semicolon, tab, bar and space."
        )
    return mark
