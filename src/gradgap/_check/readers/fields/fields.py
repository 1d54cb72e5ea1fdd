"""The columns of one table, or of two end to end."""

from collections.abc import Sequence
from typing import TypeVar

from gradgap._check.readers.fields import markers, readings
from gradgap._check.readers.fields.cells import Floats
from gradgap._check.readers.fields.field import Field
from gradgap._check.readers.fields.kinds import Kind
from gradgap._check.readers.fields.levels import Levels
from gradgap._check.readers.fields.names import paired, quoted, unknown
from gradgap._check.readers.fields.notes import Note, in_words
from gradgap._check.readers.fields.parsed import ParsedFile
from gradgap._check.readers.tables.table import Table
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

Result = TypeVar("Result")

_MARKS = {".": ".", ",": ",", "point": ".", "comma": ","}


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
        if decimal is not None and decimal.lower() not in _MARKS:
            raise GradgapError(f"--decimal is {excerpt(decimal)}. It must be a point or a comma.")
        mark = None if decimal is None else _MARKS[decimal.lower()]
        given = None if missing is None else markers.given(missing)
        self.names = tables[0].names
        self._files = [ParsedFile(table, tables, mark, given) for table in tables]
        self._positions = [paired(self.names, table.names) for table in tables]
        self._fields: dict[str, Field] = {}
        self._levels: dict[str, Levels] = {}
        self._numbers: dict[str, Floats] = {}
        self._notes: dict[Note, None] = {}
        for parsed, positions in zip(self._files, self._positions, strict=True):
            used = set(positions.values())
            if extra := [name for at, name in enumerate(parsed.table.names) if at not in used]:
                lacking = f"{self._files[0].name} lacks, which are not used: {quoted(extra)}"
                self._notes[f"{parsed.name} has columns that {lacking}."] = None

    def __len__(self) -> int:
        return sum(len(parsed.table) for parsed in self._files)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was decided about the columns read so far."""
        return in_words(self._notes)

    def has(self, name: str) -> bool:
        """Whether every table has this column."""
        return all(name in positions for positions in self._positions)

    def place(self, row: int) -> str:
        """Such as "train.csv, line 12"."""
        for parsed in self._files:
            if row < len(parsed.table):
                return f"{parsed.name}, {parsed.table.place(int(row))}"
            row -= len(parsed.table)
        raise IndexError("There is no such row.")

    def kind(self, name: str) -> Kind:
        """Known even for a column that is ambiguous, or that the second table lacks."""
        return self._field(name).kind

    def levels(self, name: str) -> Levels:
        if name not in self._levels:
            self._levels[name] = self._noted(*readings.as_levels(self._whole(name), self.place))
        return self._levels[name]

    def numbers(self, name: str) -> Floats:
        """NaN where missing. Dates are days since 1970."""
        if name not in self._numbers:
            self._numbers[name] = self._noted(*readings.as_numbers(self._whole(name), self.place))
        return self._numbers[name]

    def texts(self, name: str) -> list[str | None]:
        """As spelt in the file, or None where missing."""
        return self._noted(*readings.as_texts(self._whole(name)))

    def _noted(self, result: Result, notes: list[Note]) -> Result:
        self._notes.update(dict.fromkeys(notes))
        return result

    def _field(self, name: str) -> Field:
        """The column in the tables that have it."""
        if name not in self._positions[0]:
            raise unknown(name, self.names, "column")
        if name not in self._fields:
            files = zip(self._files, self._positions, strict=True)
            found = [(parsed, parsed.part(at[name])) for parsed, at in files if name in at]
            self._fields[name] = Field(name, found)
        return self._fields[name]

    def _whole(self, name: str) -> Field:
        field = self._field(name)
        for parsed, positions in zip(self._files, self._positions, strict=True):
            if name not in positions:
                raise GradgapError(
                    f"{parsed.name} has no column {excerpt(name)}. Its columns are "
                    f"{quoted(parsed.table.names)}. Name it alike in both files. A feature can be "
                    "left out with --ignore."
                )
        return field
