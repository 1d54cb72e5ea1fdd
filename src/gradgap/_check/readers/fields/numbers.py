"""The numbers in one column of one file."""

from collections import Counter
from decimal import Decimal
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradgap._check.readers.fields.cells import Codes, Floats, Mask
from gradgap._check.readers.fields.numerals import ROUGH, Numeral, is_currency, numeral
from gradgap._check.readers.fields.shapes import Shapes


class Numbers:
    """The values that are spelt as numbers, before the decimal mark is known.

    ``counts`` is zero for values that are missing. With ``is_stored``, a plain value stands for a
    number that the file stores as one, so that its point is decimal whatever the file's habit.
    """

    def __init__(self, shapes: Shapes, counts: Codes, is_stored: bool) -> None:
        self._shapes, self._is_stored = shapes, is_stored
        self._rows = np.bincount(shapes.codes, counts, len(shapes.names))
        found = {at: n for at, n in shapes.meanings(numeral, ROUGH).items() if self._rows[at]}
        if all(each.is_accounting for each in found.values()):
            found = {}  # labels such as (1) and (2)
        units: Counter[str] = Counter()
        for at, each in found.items():
            units[each.unit] += int(self._rows[at])
        self.unit = max(sorted(units), key=units.__getitem__, default="")
        # A bare 900 among 12 k and 15 k is on another scale. A bare 0, or a price, is not.
        self._found = {
            at: each
            for at, each in found.items()
            if each.unit == self.unit
            or (not each.unit and (is_currency(self.unit) or shapes.names[at].as_py() == "0"))
        }
        self.is_accounting = any(each.is_accounting for each in self._found.values())

    @cached_property
    def is_number(self) -> Mask:
        """With one decimal mark or the other."""
        return self._where(list(self._found))

    @cached_property
    def is_code(self) -> Mask:
        return self._where([at for at, each in self._found.items() if each.is_code])

    @cached_property
    def is_ambiguous(self) -> Mask:
        return self._where([at for at, each in self._written.items() if each.is_ambiguous])

    @cached_property
    def has_commas(self) -> bool:
        return any("," in each.others for each in self._found.values())

    @cached_property
    def signs(self) -> Counter[str]:
        """For each decimal mark, the rows that are numbers with that mark alone."""
        signs: Counter[str] = Counter()
        for at, each in self._written.items():
            if len(each.marks) == 1:
                signs[each.marks] += int(self._rows[at])
        return signs

    def read(self, mark: str) -> Floats:
        """Each value as a number, or NaN."""
        recipes = {
            at: (each.start, each.tail, each.others, each.is_negative, self._mark(at, mark))
            for at, each in self._found.items()
            if self._mark(at, mark) in each.marks
        }
        numbers = np.full(len(self._shapes.codes), np.nan)
        for (start, tail, others, is_negative, decimal), chosen in self._shapes.by_meaning(recipes):
            text = self._shapes.values
            text = text if len(chosen) == len(text) else text.take(chosen)
            if start or tail:
                text = pc.utf8_slice_codeunits(text, start, -tail or 1_000)
            for other in others.replace(decimal, ""):
                text = pc.replace_substring(text, other, "")
            if decimal == ",":
                text = pc.replace_substring(text, ",", ".")
            numbers[chosen] = text.cast(pa.float64()).to_numpy() * (-1 if is_negative else 1)
        return numbers

    def exact(self, position: int, mark: str) -> Decimal:
        """One value with all its digits."""
        shape = int(self._shapes.codes[position])
        text = self._shapes.values[position].as_py()
        return Decimal(self._found[shape].digits(text, self._mark(shape, mark)))

    @cached_property
    def _written(self) -> dict[int, Numeral]:
        return {at: n for at, n in self._found.items() if not (self._is_stored and n.is_plain)}

    def _mark(self, shape: int, mark: str) -> str:
        return mark if shape in self._written else "."

    def _where(self, shapes: list[int]) -> Mask:
        chosen = np.zeros(len(self._shapes.names), bool)
        chosen[shapes] = True
        return chosen[self._shapes.codes]
