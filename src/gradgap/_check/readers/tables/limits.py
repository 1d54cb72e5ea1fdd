"""The most that a file may hold. Each limit is checked before memory is spent on it."""

from pathlib import Path

from gradgap._errors import GradgapError

MAX_ROWS = 10_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 200_000_000
MAX_RECORD = 10_000_000
"""Characters in a line, in a row with quoted line breaks, or in one JSON object."""
MAX_BYTES = 2_000_000_000
"""Of a file, and of its content once decompressed."""
MAX_NESTING = 32
MAX_PATH = 1_000
"""Characters in the keys above a nested JSON value, which all names below them repeat."""
MAX_WORKBOOK_BYTES = 1_000_000_000
"""Of a workbook's unzipped XML. A full sheet of 20 columns takes about 700 MB."""
MAX_WORKBOOK_RATIO = 100
"""Unzipped size over zipped size, for a workbook of more than ``MAX_RECORD`` bytes unzipped."""
MAX_WORKBOOK_CELLS = 30_000_000

_SAMPLE = "Pass a sample of the rows, or fewer columns."


def exceeded(where: Path | str, limit: int, what: str, fix: str = _SAMPLE) -> GradgapError:
    return GradgapError(f"{where} has more than {limit:,} {what}, which is the limit. {fix}")


def check_size(path: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise exceeded(path, MAX_COLUMNS, "columns", "Pass only the columns that matter.")
    if rows > MAX_ROWS:
        raise exceeded(path, MAX_ROWS, "rows", "Pass a sample of them.")
    if rows * columns > MAX_CELLS:
        raise exceeded(path, MAX_CELLS, "cells")


def check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise exceeded(path, MAX_BYTES, "bytes once decompressed")


def check_nesting(where: Path | str, depth: int) -> None:
    if depth > MAX_NESTING:
        raise exceeded(where, MAX_NESTING, "levels of nesting", "Flatten the values.")
