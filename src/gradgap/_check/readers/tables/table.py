"""A user's data as read, whatever its form: columns of cells, and a way to write rows back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Indices = NDArray[np.intp]
"""The positions of some rows."""
Stored = Literal["numbers", "strings", "categories"] | None
"""The type that a file gives a column. Delimited text gives none."""


@dataclass(frozen=True)
class ReadOptions:
    """What the flags of these names say about a file. ``None`` leaves it to the reader."""

    header: bool | None = None
    header_row: int | None = None
    columns: tuple[str, ...] | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None


@dataclass(frozen=True, eq=False)
class Column:
    """A named column. Its cells are null where empty; ``NA`` and the like are still text."""

    name: str
    cells: pa.ChunkedArray
    stored: Stored = None


@dataclass(frozen=True, eq=False)
class Table:
    """At least one column and one row, and where they came from."""

    path: Path
    """For a DataFrame, the words that messages call it by."""
    columns: tuple[Column, ...]
    form: str
    """How it was understood, such as "CSV: semicolons, Windows-1252, header on line 3"."""
    unit: str
    """What the user calls a row: "line", "row", "object" or "image"."""
    numbers: Indices
    """The number that the user knows each row by."""
    write: Callable[[Indices, Path], object] | None = None
    """Writes these rows, unchanged and in this form. A DataFrame is not written."""
    suffix: str = ""
    """Of the files that ``write`` makes, such as ".csv.gz"."""
    separator: str | None = None
    notes: tuple[str, ...] = ()
    has_names: bool = True
    """False for a file without a header."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def __len__(self) -> int:
        return len(self.numbers)

    def place(self, row: int) -> str:
        """Say where a row is: "line 12", "row 12", or an image's path."""
        if self.unit == "image":
            return str(self.columns[-1].cells[row].as_py())
        return f"{self.unit} {self.numbers[row]}"
