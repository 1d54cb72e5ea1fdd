"""One file's habits, which all its columns show together: its decimal mark and its markers."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradgap._check.readers.fields import markers
from gradgap._check.readers.fields.cells import Mask, distinct, mask, stores_numbers
from gradgap._check.readers.fields.dates import Dates, dates_of
from gradgap._check.readers.fields.numbers import Numbers
from gradgap._check.readers.fields.shapes import shapes_of
from gradgap._check.readers.tables.table import Column, Table


class ParsedColumn:
    """One column of one file. Each mask has an entry for each of its different values."""

    def __init__(self, column: Column, missing: pa.Array | None) -> None:
        self.cells = cells = distinct(column.cells)
        self._shapes = shapes_of(cells.values)
        lower = pc.ascii_lower(self._shapes.values)
        self.is_given: Mask = (
            np.zeros(len(lower), bool) if missing is None else cells.among(missing)
        )
        known = markers.MARKERS if missing is None else markers.UNUSABLE
        self.is_marker = mask(pc.is_in(lower, value_set=known)) & ~self.is_given
        self.is_other = ~(self.is_given | self.is_marker)
        is_stored = column.has_stored_numbers or stores_numbers(column.cells)
        self.numbers = Numbers(self._shapes, cells.counts * self.is_other, is_stored)

    @cached_property
    def dates(self) -> Dates:
        return dates_of(self._shapes)

    def is_mostly(self, chosen: Mask) -> bool:
        return 2 * self.cells.rows(chosen & self.is_other) > self.cells.rows(self.is_other)


class ParsedFile:
    """One of ``tables``, with what the user said with ``--decimal`` and ``--missing``."""

    def __init__(
        self, table: Table, tables: Sequence[Table], decimal: str | None, missing: pa.Array | None
    ) -> None:
        self.table, self.knows_missing = table, missing is not None
        is_clear = sum(other.path.name == table.path.name for other in tables) == 1
        self.name = (is_clear and table.path.name) or str(table.path)
        self._decimal, self._missing, self._is_alone = decimal, missing, len(tables) == 1
        self._parts: dict[int, ParsedColumn] = {}

    def part(self, position: int) -> ParsedColumn:
        if position not in self._parts:
            self._parts[position] = ParsedColumn(self.table.columns[position], self._missing)
        return self._parts[position]

    def decimal(self, part: ParsedColumn) -> str | None:
        """The decimal mark of a column, or None where it matters and cannot be known."""
        numbers = part.numbers
        own, matters = numbers.signs, numbers.is_ambiguous.any()
        if self._decimal:
            # Of two files, the flag may be meant for the other.
            is_contrary = not self._is_alone and len(self._signs) == 1
            return next(iter(self._signs)) if is_contrary else self._decimal
        if own:
            return max(".,", key=own.__getitem__)
        if not matters:
            return "."
        if len(self._signs) == 1:
            return next(iter(self._signs))
        # Semicolons are what a spreadsheet writes where the comma is decimal.
        is_plain = not (self._signs or numbers.has_commas or self.table.separator == ";")
        return "." if is_plain else None

    def marks_numbers(self, marker: str, besides: ParsedColumn) -> bool:
        """Whether this spelling stands for a missing number or date in another column."""
        return any(part is not besides for part in self._marked.get(marker, ()))

    @cached_property
    def _marked(self) -> dict[str, list[ParsedColumn]]:
        found: dict[str, list[ParsedColumn]] = {}
        for part in self._all():
            if part.is_marker.any() and (
                part.is_mostly(part.numbers.is_number) or part.is_mostly(part.dates.is_date)
            ):
                for marker in part.cells.spellings(part.is_marker):
                    found.setdefault(marker, []).append(part)
        return found

    @cached_property
    def _signs(self) -> set[str]:
        """The decimal marks that some column needs."""
        return {
            max(".,", key=part.numbers.signs.__getitem__)
            for part in self._all()
            if part.numbers.signs and part.is_mostly(part.numbers.is_number)
        }

    def _all(self) -> list[ParsedColumn]:
        columns = enumerate(self.table.columns)
        return [self.part(at) for at, column in columns if not stores_numbers(column.cells)]
