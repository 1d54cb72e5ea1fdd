"""A user's data as read, whatever its form: columns of cells, and a way to write rows back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Indices = NDArray[np.intp]
"""The numbers of some rows."""


@dataclass(frozen=True)
class ReadOptions:
    """What the user has said about a file. ``None`` leaves it to the reader."""

    header: bool | None = None
    """``--header`` or ``--no-header``."""
    columns: tuple[str, ...] | None = None
    """``--columns``: names for the columns of a file without a header, or for levels of folders."""
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: pa.ChunkedArray
    """Null where empty. Numbers, booleans or times if the file stores all cells as such. Else text,
    in NFC and without spaces around it; ``NA`` and the like are still text here."""
    has_stored_numbers: bool = False
    """Some of the text stands for numbers that the file stores as such, with a decimal point."""


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    columns: tuple[Column, ...]
    """At least one, with different names and at least one row."""
    form: str
    """How it was understood, such as "CSV: semicolons, Windows-1252, header on line 3"."""
    place: Callable[[int], str]
    """Where a row is, for a message: "line 12", "row 12", or an image's path."""
    write: Callable[[Indices, Path], Path]
    """Writes these rows, unchanged and in this form, to a path that lacks only ``suffix``."""
    suffix: str
    """Such as ".csv.gz". Empty for a folder."""
    separator: str | None = None
    """Of delimited text."""
    notes: tuple[str, ...] = ()
    has_names: bool = True
    """False for delimited text without a header."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def __len__(self) -> int:
        return len(self.columns[0].cells)
