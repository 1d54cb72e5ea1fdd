"""One column of one file as its different values, spelt as text so that every form reads alike."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradgap._check.readers.fields import dates, numbers
from gradgap._check.readers.fields.numbers import Floats, matches
from gradgap._check.readers.names import typed_number
from gradgap._check.readers.tables.cells import TEXT, spell, tidy
from gradgap._check.readers.tables.table import Column, Table

_ERRORS = r"#(?:div/0!|n/a|name\?|nv|(?:null|num|ref|value|spill|calc|error|wert|zahl)!)"
_NEVER_A_LEVEL = rf"^(?:\?|NaN|nan|NaT|(?i:n/a|<na>|<null>|\(null\)|\\n|{_ERRORS}))$"
_NO_NUMBER = rf"(?i)^(?:[-+−]?(?:inf|infinity|∞)|{_ERRORS})$"
_MARKER = r"(?i)^(?:na|n\.a\.?|-?nan|none|null|nil|missing|\?\?|-{1,3}|\.{1,3}|[–—])$"


class Values:
    """The different values of a column. Each mask has an entry for each of ``texts``."""

    def __init__(
        self, table: Table, column: Column, decimal: str | None, missing: Sequence[str] | None
    ) -> None:
        self.table = table
        self.stored = column.stored
        encoded = _hashable(column.cells).combine_chunks().dictionary_encode()
        self.texts = encoded.dictionary.cast(TEXT)
        self.codes = np.asarray(encoded.indices.fill_null(-1), np.intp)
        """For each row, its position in ``texts``, or -1 where it is empty."""

        self.is_marker = matches(self.texts, _NO_NUMBER)
        """Missing among numbers and dates, but a level among words."""
        if missing is None:
            self.is_missing = matches(self.texts, _NEVER_A_LEVEL)
            self.is_marker |= matches(self.texts, _MARKER)
        else:
            spellings = pa.array([tidy(spell(text) or "") for text in missing], TEXT)
            self.is_missing = np.asarray(pc.is_in(self.texts, spellings))
        self._candidates = pc.if_else(self.is_missing | self.is_marker, None, self.texts)
        is_stored = self.stored == "numbers"
        self.numbers = numbers.read(self._candidates, decimal, table.separator, is_stored=is_stored)
        codes = [float(code) for code in map(typed_number, missing or ()) if code is not None]
        self.is_missing = self.is_missing | np.isin(self.numbers.values, codes)  # -999 is -999.0
        self.is_marker = (self.is_marker | np.isinf(self.numbers.values)) & ~self.is_missing

    @cached_property
    def days(self) -> tuple[Floats, Floats]:
        """Each value as days, or NaN, with the day first and with the month first."""
        return dates.read(self._candidates)


def _hashable(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = cells.type
    if pa.types.is_float16(kind):
        return _hashable(cells.cast(pa.float32()))
    if pa.types.is_floating(kind):  # a stored NaN is how pandas leaves a cell empty
        return pc.if_else(pc.is_nan(cells), None, pc.add(cells, pa.scalar(0, kind)))
    if pa.types.is_timestamp(kind):
        return cells.cast(pa.timestamp(kind.unit))  # in UTC, with no need for a list of zones
    if pa.types.is_duration(kind):
        return _hashable(pa.chunked_array([cells.to_numpy() / np.timedelta64(1, "s")]))
    return cells if pa.types.is_integer(kind) else cells.cast(TEXT)
