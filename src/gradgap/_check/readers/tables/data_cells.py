"""The text below a header, less what is not data: empty unnamed columns, totals, headers again."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gradgap._check.readers.tables import names
from gradgap._check.readers.tables.headers import Heading, Row
from gradgap._check.readers.tables.likeness import kind
from gradgap._check.readers.tables.table import ReadOptions
from gradgap._errors import GradgapError

_TOTAL = re.compile(r"(?i)(?:(?:grand |sub)?totals?|sum|summe|gesamt|totale|totaal):?")


@dataclass(frozen=True, eq=False)
class DataCells:
    columns: dict[str, int]
    """The position of each column that stays."""
    is_data: NDArray[np.bool_]
    notes: tuple[str, ...]


def settle(
    path: Path,
    heading: Heading,
    options: ReadOptions,
    texts: Sequence[pa.ChunkedArray],
    numbers: NDArray[np.int64],
    unit: str,
) -> DataCells:
    own = [*(heading.names or ()), *[""] * len(texts)]
    kept = [i for i, column in enumerate(texts) if own[i] or column.null_count < len(column)]
    if options.columns is not None and kept[-1] < len(options.columns) <= len(texts):
        kept = list(range(len(options.columns)))  # the user has named the empty ones
    found = [own[i] for i in kept]
    columns = [texts[i] for i in kept]
    is_data = ~_repeats(found, columns)
    notes = list(heading.notes)
    if len(repeats := numbers[~is_data]):
        more = f" and {len(repeats) - 1:,} more" * (len(repeats) > 1)
        notes.append(f"Skipped {unit} {repeats[0]}{more}, where the header is repeated.")
    last = Row(int(numbers[-1]), tuple(column[-1].as_py() or "" for column in columns))
    if (is_total := _is_total(last.cells, columns)) is not None:
        is_data[-1] &= not is_total
        notes.append(
            f"Skipped {unit} {last.number}, which holds totals: {last.quoted}."
            if is_total
            else f"{unit.capitalize()} {last.number} ({last.quoted}) is read as data. "
            "If it holds totals, delete it."
        )
    if not is_data.any():
        raise GradgapError(f"{path} has a header but no rows. Export the data again.")
    if heading.names is None:
        found = names.numbered(len(kept), is_pairs=heading.is_pairs)
    settled, changes = names.settle(path, found, options.columns)
    return DataCells(dict(zip(settled, kept, strict=True)), is_data, (*notes, *changes))


def _repeats(header: Sequence[str], columns: Sequence[pa.ChunkedArray]) -> NDArray[np.bool_]:
    """The rows that equal a header of words, as in files that were joined."""
    same = np.full(len(columns[0]), len(header) > 1 and "word" in map(kind, header))
    for name, column in zip(header, columns, strict=True):
        if not same.any():
            break
        same &= pc.equal(column.fill_null(""), name).to_numpy()
    return same


def _is_total(last: Sequence[str], columns: Sequence[pa.ChunkedArray]) -> bool | None:
    """``None`` unless the last row alone is labelled as totals."""
    words = [i for i, cell in enumerate(last) if kind(cell) == "word"]
    sums = [i for i, cell in enumerate(last) if kind(cell) == "number"]
    labels = [i for i in words if _TOTAL.fullmatch(last[i])]
    if not labels or not sums or len(columns[0]) < 2:
        return None
    # Each word is the last row's alone, as in "Total, All, All".
    if any(pc.sum(pc.equal(columns[i], last[i])).as_py() > 1 for i in words):
        return None
    lacks_a_value = any(
        not cell and column.null_count == 1 for cell, column in zip(last, columns, strict=True)
    )
    return lacks_a_value or any(_adds_up(columns[i]) for i in sums)


def _adds_up(column: pa.ChunkedArray) -> bool:
    column = pc.replace_substring(column, ",", ".")
    is_number = pc.match_substring_regex(column, r"^-?\d+(\.\d+)?$")
    if not is_number[-1].as_py():
        return False
    values = column.filter(is_number).cast(pa.float64())
    return math.isclose(pc.sum(values).as_py(), 2 * values[-1].as_py(), rel_tol=1e-4)
