"""The columns of one table, or of two end to end."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from gradgap._check.readers.fields.field import Field, Levels
from gradgap._check.readers.fields.kinds import Kind, kind_of
from gradgap._check.readers.fields.numbers import Floats
from gradgap._check.readers.fields.values import Values
from gradgap._check.readers.names import paired, quoted, unknown
from gradgap._check.readers.tables.table import Indices, Table
from gradgap._errors import GradgapError, counted
from gradgap._files.streams import excerpt

_MAX_LISTED = 10


class Fields:
    """What each column holds, worked out when it is first asked for.

    The names are those of the first table. ``decimal`` and ``missing`` are what the user said
    with ``--decimal`` and ``--missing``. The arrays that it returns are shared, and read-only.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        *,
        decimal: str | None = None,
        missing: Sequence[str] | None = None,
    ) -> None:
        self.names = tables[0].names
        self.row_numbers: Indices = np.concatenate([table.numbers for table in tables])
        """The number that the user knows each row by, in the ``unit`` of its table."""
        self._tables = tables
        self._decimal = decimal
        self._missing = missing
        self._positions = [paired(self.names, table.names) for table in tables]
        self._fields: dict[str, Field] = {}
        self._kinds: dict[str, Kind] = {}

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was decided about the columns read so far."""
        notes = list(dict.fromkeys(note for field in self._fields.values() for note in field.notes))
        missing = defaultdict(list)  # one note for all columns, since there may be hundreds
        for field in self._fields.values():
            if field.missing:
                rows = counted(field.rows(~field.is_present), "row")
                missing[field.missing].append(f"{rows} of {excerpt(field.name)}")
        for spellings, places in missing.items():
            if len(places) > _MAX_LISTED:
                places[_MAX_LISTED:] = [f"and in {len(places) - _MAX_LISTED:,} more columns"]
            notes.append(
                f"{spellings} is read as missing in {', '.join(places)}. "
                "--missing settles which spellings are."
            )
        last = self._tables[-1]
        used = set(self._positions[-1].values())
        if extra := [name for position, name in enumerate(last.names) if position not in used]:
            notes.append(
                f"{self._label(last)} has columns that {self._label(self._tables[0])} lacks, "
                f"which are not used: {quoted(extra)}."
            )
        return tuple(notes)

    def has(self, name: str) -> bool:
        """Whether every table has this column."""
        return all(name in positions for positions in self._positions)

    def table_of(self, row: int) -> Table:
        return self._tables[0] if row < len(self._tables[0]) else self._tables[1]

    def place(self, row: int) -> str:
        """Say where a row is, as in "train.csv, line 12"."""
        table = self.table_of(row)
        if row >= len(self._tables[0]):
            row -= len(self._tables[0])
        return f"{self._label(table)}, {table.place(int(row))}"

    def kind(self, name: str) -> Kind:
        """Tell a column's kind, even if it is ambiguous or the second table lacks it."""
        if name not in self._kinds:
            self._kinds[name] = kind_of(self._field(name))
        return self._kinds[name]

    def levels(self, name: str) -> Levels:
        return self._whole(name).levels

    def numbers(self, name: str) -> Floats:
        """Return the numbers, with NaN where missing. Dates are days since 1970."""
        return self._whole(name).numbers

    def texts(self, name: str) -> list[str | None]:
        """Return the cells as spelt in the file, with ``None`` where missing."""
        field = self._whole(name)
        return list(np.array([*field.spellings, None], object)[field.codes])

    def value_ids(self, name: str) -> Indices:
        """Number the different values, with -1 where missing. It neither refuses nor notes."""
        return self._whole(name).value_ids

    def compare(self, name: str, number: Decimal) -> Floats:
        """Return -1, 0 or 1 for each row that is below, at or above a number, and else NaN."""
        return self._whole(name).compare(number)

    def _label(self, table: Table) -> str:
        is_clear = sum(other.path.name == table.path.name for other in self._tables) == 1
        return table.path.name if is_clear and table.path.name else str(table.path)

    def _field(self, name: str) -> Field:
        """Return the column in the tables that have it."""
        if name not in self._positions[0]:
            raise unknown(name, self.names, "column")
        if name not in self._fields:
            parts = [
                Values(table, table.columns[positions[name]], self._decimal, self._missing)
                for table, positions in zip(self._tables, self._positions, strict=True)
                if name in positions
            ]
            self._fields[name] = Field(name, parts, self.place)
        return self._fields[name]

    def _whole(self, name: str) -> Field:
        field = self._field(name)
        if not self.has(name):
            last = self._tables[-1]
            raise GradgapError(
                f"{self._label(last)} has no column {excerpt(name)}. Its columns are "
                f"{quoted(last.names)}. Name it alike in both files. A feature can be left out "
                "with --ignore."
            )
        return field
