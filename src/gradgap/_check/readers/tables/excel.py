"""One sheet of an Excel workbook."""

import re
import warnings
import zipfile
import zlib
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from gradgap._check.readers import names
from gradgap._check.readers.tables import cells, layout, limits
from gradgap._check.readers.tables.grid import Grid
from gradgap._check.readers.tables.table import Indices, ReadOptions, Table
from gradgap._errors import GradgapError, describe
from gradgap._files import streams

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,12})"[^>]*+(?<!/)>(?!</)')
_BARE_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*+><f[^<]*+</f>(?:<v ?/>|<v></v>)?</c>'
)
_FIX = "Save the data as CSV or Parquet."
_DAMAGE = (CalamineError, zipfile.BadZipFile, zlib.error, ValueError, OverflowError, OSError)

Merged = dict[tuple[int, int], int]
"""For the row and column of a cell below the top of a merged range, the top's row. All from 0."""


def read(path: Path, options: ReadOptions) -> Table:
    try:
        bare_formulas = _survey(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            title, notes = _choose_sheet(path, book, options.sheet)
            sheet = book.get_sheet_by_name(title)
            values = sheet.to_python(skip_empty_area=False)
    except _DAMAGE as error:
        raise streams.damaged(path, f"cannot be read as a workbook ({describe(error)})") from None
    if cell := bare_formulas.get(book.sheet_names.index(title) + 1):
        raise GradgapError(
            f"{path}, cell {cell}, holds a formula but not its result, as when a script wrote the "
            "file. Open it in Excel or LibreOffice and save it."
        )
    merged = _merged_cells(sheet, values)
    for (row, position), top in merged.items():
        values[row][position] = values[top][position]

    rows = ((number, list(map(cells.spell, row))) for number, row in enumerate(values, 1))
    grid = Grid.of(path, "row", rows)
    found = layout.find(grid, options)
    numbers = grid.numbers[found.rows]
    columns = []
    for column, position in zip(found.columns, found.positions, strict=True):
        # Excel stores whole numbers as floats too, but only a fraction shows a decimal point.
        stored = (values[number - 1][position] for number in numbers.tolist())
        has_fractions = any(isinstance(value, float) and value % 1 for value in stored)
        columns.append(replace(column, stored="numbers" if has_fractions else None))

    def write(rows: Indices, target: Path) -> None:
        chosen = grid.numbers[[*found.header_rows, *found.rows[rows]]] - 1
        _copy_rows(path, title, chosen.tolist(), merged, target)

    return Table(
        path=path,
        columns=tuple(columns),
        form=f"Excel: sheet {streams.excerpt(title)}, {found.form}",
        unit="row",
        numbers=numbers,
        write=write,
        suffix=".xlsx",
        notes=(*notes, *found.notes),
        has_names=bool(found.header_rows),
    )


def _survey(path: Path) -> dict[int, str]:
    """Check the limits, and find by sheet number the first formula that has no stored result.

    Calamine allocates the whole rectangle around a sheet's values, and reads those formulas as
    empty cells.
    """
    formulas: dict[int, str] = {}
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > limits.MAX_WORKBOOK_BYTES:
            raise limits.exceeded(path, limits.MAX_WORKBOOK_BYTES, "bytes once unzipped", _FIX)
        if size > max(limits.MAX_RECORD, limits.MAX_WORKBOOK_RATIO * path.stat().st_size):
            raise limits.exceeded(path, limits.MAX_WORKBOOK_RATIO, "times its size unzipped", _FIX)
        for name in archive.namelist():
            height = width = 0
            block = b""
            sheet = re.fullmatch(r"xl/worksheets/sheet(\d+)\.xml", name)
            with archive.open(name) as member:
                while more := member.read(1 << 22):
                    block = block[-1000:] + more
                    if found := _FILLED_CELL.findall(block):
                        letters, rows = map(set, zip(*found, strict=True))
                        height = max(height, *map(int, rows))
                        width = max(width, *map(_column_number, letters))
                    if height * width > limits.MAX_WORKBOOK_CELLS:
                        what = "cells from A1 to the last value of a sheet"
                        raise limits.exceeded(path, limits.MAX_WORKBOOK_CELLS, what, _FIX)
                    if sheet and b"</f>" in block and (formula := _BARE_FORMULA.search(block)):
                        formulas.setdefault(int(sheet[1]), formula[1].decode())
    return formulas


def _column_number(letters: bytes) -> int:
    digits = np.frombuffer(letters[::-1], np.uint8) - ord("@")
    return int(digits @ 26 ** np.arange(len(digits)))


def _choose_sheet(path: Path, book: CalamineWorkbook, typed: str | None) -> tuple[str, list[str]]:
    """Return the sheet that is named, or the only visible one with a table, and a note on it."""
    titles = book.sheet_names
    if typed is not None:
        by_number = {str(number): title for number, title in enumerate(titles, 1)}
        if typed in by_number and not names.candidates(typed, titles):
            typed = by_number[typed]
        return names.match(typed, titles, f"sheet of {path.name}"), []
    ranks = {}
    for sheet in book.sheets_metadata:
        rows = book.get_sheet_by_name(sheet.name).to_python(nrows=200)
        wide_rows = sum(len(row) - row.count("") > 1 for row in rows)
        if rows:
            ranks[sheet.name] = (wide_rows > 1, sheet.visible == SheetVisibleEnum.Visible)
    if not ranks:
        raise GradgapError(f"{path} holds no rows. Export the data again.")
    best = [title for title, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise GradgapError(
            f"{path} has several sheets that look like data: {names.quoted(best)}. "
            "Choose one with --sheet."
        )
    others = [title for title in ranks if title not in best]
    if not others:
        return best[0], []
    note = f"Read the sheet {names.quoted(best)}, not {names.quoted(others)}."
    return best[0], [f"{note} --sheet chooses another."]


def _merged_cells(sheet: CalamineSheet, values: list[list[Any]]) -> Merged:
    """List the cells that a merged range fills, in rows that have values of their own."""
    merged = {}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in range(top + 1, min(bottom + 1, len(values))):
            if column < len(values[row]) and values[row].count("") < len(values[row]):
                merged[row, column] = top
    return merged


def _copy_rows(source: Path, title: str, rows: list[int], merged: Merged, target: Path) -> None:
    """Copy rows with openpyxl, which unlike calamine keeps error values and number formats."""
    import openpyxl  # slow to import
    from openpyxl.cell import WriteOnlyCell

    wanted = {*rows, *merged.values()}
    # A file object, because openpyxl judges a path by its extension.
    with source.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            book[title].reset_dimensions()  # many programs store wrong ones
            all_rows = islice(enumerate(book[title].iter_rows()), max(wanted) + 1)
            found = {at: dict(enumerate(row)) for at, row in all_rows if at in wanted}
            for (row, column), top in merged.items():
                if row in found and column in found[top]:
                    found[row][column] = found[top][column]
            copy = openpyxl.Workbook(write_only=True)
            copy.epoch = book.epoch
            sheet = copy.create_sheet(title[:31])
            for row in rows:
                copies = [None] * (max(found[row]) + 1)
                for column, cell in found[row].items():
                    if cell.value is None:
                        continue
                    # openpyxl would round a number to 16 digits, and take "=1+1" for a formula.
                    value = repr(cell.value) if cell.data_type == "n" else cell.value
                    copies[column] = written = WriteOnlyCell(sheet, value)
                    written.data_type = cell.data_type
                    written.number_format = cell.number_format
                sheet.append(copies)
    copy.save(target)
