"""The rows of a sheet or a delimited file, before it is known which of them are data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from gradgap._check.readers.tables import cells, limits
from gradgap._check.readers.tables.table import Indices
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

_BATCH_ROWS = 500

Row = list[str]
"""The cells of one row, with "" for an empty one."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Rows that are not empty. Their cells are stored end to end, since their widths differ."""

    path: Path
    unit: str
    """What a row's number counts: "line" or "row"."""
    cells: pa.Array
    starts: Indices
    widths: Indices
    filled: Indices
    """How many cells of each row are not empty."""
    numbers: Indices

    @classmethod
    def of(cls, path: Path, unit: str, rows: Iterable[tuple[int, Sequence[str | None]]]) -> "Grid":
        """Collect numbered rows, in batches so that few cells are Python objects at once."""
        rows = (row for row in rows if row[1])
        chunks = []
        numbers: list[int] = []
        lengths: list[int] = []
        while batch := list(islice(rows, _BATCH_ROWS)):
            numbers += [number for number, _ in batch]
            lengths += [len(row) for _, row in batch]
            limits.check_size(path, 1, max(lengths[-_BATCH_ROWS:]))
            chunk = pa.array(chain.from_iterable(row for _, row in batch), cells.TEXT)
            chunks.append(cells.clean(chunk))
        flat = pa.chunked_array(chunks, cells.TEXT).combine_chunks()
        if flat.null_count == len(flat):
            raise GradgapError(f"{path} holds no rows. Export the data again.")
        widths = np.array(lengths)
        starts = widths.cumsum() - widths
        filled = np.add.reduceat(np.asarray(flat.is_valid()), starts, dtype=np.int32)
        kept = filled > 0
        return cls(
            path, unit, flat, starts[kept], widths[kept], filled[kept], np.array(numbers)[kept]
        )

    def __len__(self) -> int:
        return len(self.starts)

    def row(self, index: int) -> Row:
        found = self.cells.slice(self.starts[index], self.widths[index])
        return [cell or "" for cell in found.to_pylist()]

    def column(self, position: int, rows: Indices) -> pa.Array:
        is_lacking = self.widths[rows] <= position
        return self.cells.take(pa.array(self.starts[rows] + position, mask=is_lacking))

    def quote(self, index: int) -> str:
        """Show a row in a message, as in "line 3 ('a, b')"."""
        shown = excerpt(", ".join(filter(None, self.row(index))))
        return f"{self.unit} {self.numbers[index]} ({shown})"
