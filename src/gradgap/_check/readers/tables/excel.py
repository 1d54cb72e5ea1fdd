"""One sheet of an Excel workbook."""

import datetime
from collections.abc import Sequence
from functools import partial
from itertools import compress, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gradgap._check.readers.tables import cells, data_cells, headers, limits, workbooks
from gradgap._check.readers.tables.input_file import InputFile
from gradgap._check.readers.tables.table import Column, Indices, ReadOptions, Table
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

_SAMPLE_ROWS, _SAMPLE_CELLS = 1_000, 100_000


def read(input_file: InputFile, options: ReadOptions) -> Table:
    path = input_file.path
    with workbooks.opened(path) as book:
        sheet, notes = workbooks.choose(path, book, options.sheet)
        title = sheet.title
        rows = _values(path, sheet)
    width = max(map(len, rows.values()), default=1)
    limits.check_size(path, len(rows), width)
    if len(rows) * width > limits.MAX_WORKBOOK_CELLS:
        raise workbooks.too_many_cells(path)
    sample = [
        headers.Row(n, (*map(_text, rows[n]), *[""] * (width - len(rows[n]))))
        for n in list(rows)[: min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // width, 10))]
    ]
    heading = headers.find(path, sample, options, "row")
    numbers = np.array([number for number in rows if number >= heading.first], np.int64)
    values = list(zip_longest(*(rows[number] for number in numbers.tolist())))
    values += [(None,) * len(numbers)] * (width - len(values))
    texts = [pa.chunked_array([cells.spelt(column)]) for column in values]
    found = data_cells.settle(path, heading, options, texts, numbers, "row")
    numbers, is_data = numbers[found.is_data], found.is_data.tolist()
    return Table(
        path,
        tuple(
            _column(name, list(compress(values[i], is_data)), texts[i].filter(found.is_data))
            for name, i in found.columns.items()
        ),
        f"Excel: sheet {excerpt(title)}, {heading.form('row')}",
        lambda row: f"row {numbers[row]}",
        partial(_write, input_file, title, heading.numbers, numbers),
        ".xlsx",
        notes=(*notes, *found.notes),
    )


def _values(path: Path, sheet: Any) -> dict[int, list[Any]]:
    """The rows that are not empty, by number and without their empty ends."""
    from openpyxl.cell.read_only import EMPTY_CELL

    rows, doubtful = {}, {}
    for number, row in workbooks.rows(path, sheet):
        values = [_value(cell.value) for cell in row]
        if None in values and (
            places := [
                i
                for i, cell in enumerate(row)
                if cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n"
            ]
        ):
            doubtful[number] = places
        while values and values[-1] is None:
            values.pop()
        if values:
            rows[number] = values
    if doubtful:
        _check_formulas(path, sheet.title, doubtful)
    return rows


def _value(value: object) -> object:
    if not isinstance(value, str):
        return value
    return value.replace("_x000D_", "\r") if value.strip(cells.SPACES) else None


def _text(value: object) -> str:
    return cells.tidy(cells.spell(value) or "")


def _check_formulas(path: Path, title: str, doubtful: dict[int, list[int]]) -> None:
    """A cell without a value is either only formatted, or a formula that was never calculated."""
    last = max(doubtful)
    with workbooks.opened(path, formulas=True) as book:
        for number, row in workbooks.rows(path, book[title]):
            for cell in (row[i] for i in doubtful.get(number, ()) if row[i].data_type == "f"):
                raise GradgapError(
                    f"{path}, cell {cell.coordinate}, holds a formula but not its result, as "
                    "when a script wrote the file. Open it in Excel or LibreOffice and save it."
                )
            if number == last:
                break


def _column(name: str, values: Sequence[object], texts: pa.ChunkedArray) -> Column:
    kinds = cells.kinds(values, texts)
    if kinds in ({datetime.time}, {datetime.timedelta}):
        return Column(name, pa.chunked_array([pa.array(values)]))
    return cells.restored(name, texts, kinds)


def _write(
    input_file: InputFile,
    title: str,
    head: tuple[int, ...],
    numbers: NDArray[np.int64],
    rows: Indices,
    stem: Path,
) -> Path:
    import openpyxl

    order = [*head, *numbers[rows].tolist()]
    wanted = set(order)
    with input_file.creating(stem, ".xlsx") as (target, file):
        copy = openpyxl.Workbook(write_only=True)
        with workbooks.opened(input_file.location) as book:
            copy.epoch = book.epoch
            found = {
                number: [
                    c.value is not None and (c.value, c.data_type, c.number_format) for c in row
                ]
                for number, row in workbooks.rows(input_file.path, book[title])
                if number in wanted
            }
        sheet = copy.create_sheet(title[:31])
        for number in order:
            sheet.append([_cell(sheet, *cell) if cell else None for cell in found[number]])
        copy.save(file)
    return target


def _cell(sheet: Any, value: object, data_type: str, number_format: str) -> Any:
    from openpyxl.cell import WriteOnlyCell

    # openpyxl would round a number to 16 digits, and take the text "=1+1" for a formula.
    cell = WriteOnlyCell(sheet, repr(value) if data_type == "n" else value)
    cell.data_type = data_type
    if number_format != "General":
        cell.number_format = number_format
    return cell
