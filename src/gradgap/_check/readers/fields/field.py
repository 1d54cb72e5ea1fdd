"""One column through all the files, read as levels, numbers or texts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gradgap._check.readers.fields.dates import iso_dates
from gradgap._check.readers.fields.numbers import Floats, Mask, matches, missing_code
from gradgap._check.readers.fields.values import Values
from gradgap._check.readers.names import folded, quoted
from gradgap._errors import GradgapError, counted
from gradgap._files.streams import excerpt

_FEW = 12
"""So many different numbers may be the levels of a scale."""
_OPEN_END = r"(?i)^(?:\d+ ?\+|[<>≤≥]=? ?\d+|\d+ (?:or|and) (?:more|less|fewer|over|under))$"
_TRUTH = "(?i)^(?:true|false)$"
_ANSWER = "(?i)^(?:true|false|yes|no|male|female)$"
_IGNORE = "A feature can be left out with --ignore."


@dataclass(frozen=True, eq=False)
class Levels:
    """A column as a few names, and which of them each row has."""

    names: tuple[str, ...]
    """Sorted by value if all are numbers, else by code point."""
    codes: NDArray[np.intp]
    """For each row, its position in ``names``, or -1 where it is missing."""


class Field:
    """A column. Each mask has an entry for each different value of each file, as ``texts`` has."""

    def __init__(self, name: str, parts: Sequence[Values], place: Callable[[int], str]) -> None:
        self.name = name
        self.parts = parts
        self.notes: list[str] = []
        """What was decided in the readings that were asked for."""
        self.missing = ""
        """The spellings that those readings took as missing, quoted."""
        self._place = place
        self.texts = pa.concat_arrays([part.texts for part in parts])
        offsets = np.cumsum([0, *(len(part.texts) for part in parts)])
        pairs = zip(parts, offsets, strict=False)
        self.codes: NDArray[np.intp] = np.concatenate(
            [np.where(p.codes < 0, -1, p.codes + at) for p, at in pairs]
        )
        self._counts = np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]
        self._is_marker: Mask = np.concatenate([part.is_marker for part in parts])
        self._is_value: Mask = (
            ~np.concatenate([part.is_missing for part in parts]) & ~self._is_marker
        )
        self.is_number = np.concatenate([part.numbers.is_number for part in parts]) & self._is_value
        self.floats = np.concatenate([part.numbers.values for part in parts])
        self.units = list(dict.fromkeys(part.numbers.unit for part in parts if part.numbers.unit))

    def rows(self, chosen: Mask) -> int:
        """Count the rows that hold one of these values."""
        return int(self._counts[chosen].sum())

    def by_row(self, values: Floats) -> Floats:
        """Give each row its value's entry, or NaN where it is missing."""
        return np.append(np.where(self.is_present, values, np.nan), np.nan)[self.codes]

    @cached_property
    def holds(self) -> str:
        """One of "numbers", "dates" and "words"."""
        if any(part.stored == "categories" for part in self.parts):
            return "words"
        if self._is_mostly(self.is_number):
            # Such as 0, 1, 2 and 3+, or None, 5 mg and 10 mg.
            pattern = _OPEN_END + "|^(?:none|nil)$" * bool(self.units)
            is_scale = self._has_few(self.is_number) and matches(self.texts, pattern).any()
            return "words" if is_scale else "numbers"
        is_date = np.concatenate([~np.isnan(np.fmax(*part.days)) for part in self.parts])
        return "dates" if self._is_mostly(is_date & self._is_value) else "words"

    @cached_property
    def is_present(self) -> Mask:
        """Which values are not missing. ``NA`` beside ``yes`` and ``no`` is no third answer."""
        if self.holds != "words" or not self._is_marker.any():
            return self._is_value
        if matches(self.texts, _ANSWER)[self._is_value].all():
            return self._is_value | matches(self.texts, "(?i)^none$") & self._is_marker
        return self._is_value | self._is_marker

    @cached_property
    def days(self) -> Floats | None:
        """Each value as days, or ``None`` if the values do not tell the day from the month."""
        readings = [part.days for part in self.parts]
        shown = [_orders(*pair) for pair in readings]
        days = []
        for (day_first, month_first), own in zip(readings, shown, strict=True):
            orders = own or set().union(*shown)
            if len(orders) != 1 and (abs(day_first - month_first) > 0).any():
                return None
            days.append(month_first if orders == {"month"} else day_first)
        return np.concatenate(days)

    @cached_property
    def spellings(self) -> list[str | None]:
        """Each value as the file spells it, or ``None`` if it is missing."""
        self._note_missing()
        pairs = zip(self.texts.tolist(), self.is_present.tolist(), strict=True)
        return [text if is_present else None for text, is_present in pairs]

    @property
    def value_ids(self) -> NDArray[np.intp]:
        """For each row, a number that equal values share, or -1 where it is missing."""
        ids = np.asarray(self.texts.dictionary_encode().indices, np.intp)
        if self.holds == "numbers" and len(self.parts) > 1:  # each file has its own spelling
            ids = np.unique(self.floats, return_inverse=True)[1]
        return np.append(np.where(self.is_present, ids, -1), -1)[self.codes]

    @cached_property
    def levels(self) -> Levels:
        names = [name and re.sub("[\xa0\u202f]", " ", name) for name in self.spellings]
        if self.holds == "dates" and self.days is not None:
            chosen = np.flatnonzero(self.is_present & ~np.isnan(self.days))
            for position, date in zip(chosen, iso_dates(self.days[chosen]), strict=True):
                names[position] = date
        elif matches(self.texts, _TRUTH)[self.is_present].all():
            names = [name and name.lower() for name in names]
        elif len(self.parts) > 1:
            self._spell_numbers_alike(names)
        values = dict(zip(names, self.floats.tolist(), strict=True))
        order = sorted(name for name in values if name is not None)
        if not np.isnan(self.floats[self.is_present]).any():
            order.sort(key=values.__getitem__)
        self._note_lookalikes(order)
        positions: dict[str | None, int] = {name: at for at, name in enumerate(order)}
        codes = np.array([*(positions.get(name, -1) for name in names), -1], np.intp)[self.codes]
        codes.flags.writeable = False  # every caller gets the same array
        return Levels(tuple(order), codes)

    @cached_property
    def numbers(self) -> Floats:
        values = self._checked_days() if self.holds == "dates" else self._checked_floats()
        strays = self.is_present & ~np.isfinite(values)
        if strays.any():
            problem = "is not a date" if self.holds == "dates" else "is not a number"
            if (strays <= self.is_number).all():
                problem = "has another decimal mark than the rest of the column"
            raise GradgapError(
                f"{self._cell(strays)}, which {problem} ({counted(self.rows(strays), 'such cell')})"
                f". Correct it, or count it as missing with --missing. {_IGNORE}"
            )
        self._note_missing()
        numbers = self.by_row(values)
        numbers.flags.writeable = False
        if self.holds == "numbers" and (code := missing_code(numbers)) is not None:
            self._note(
                f"{code:g} is in {counted(int((numbers == code).sum()), 'row')}, far from all "
                f"other values, and looks like a code for missing. If so, pass --missing={code:g}."
            )
        return numbers

    def compare(self, number: Decimal) -> Floats:
        """Return -1, 0 or 1 for each row that is below, at or above a number, and else NaN."""
        self.numbers  # noqa: B018 (it refuses cells that are no numbers)
        signs = np.sign(self.floats - float(number))
        digits = pa.concat_arrays([part.numbers.digits for part in self.parts])
        for position in np.flatnonzero(signs == 0):  # equal floats may differ in further digits
            signs[position] = Decimal(digits[position].as_py()).compare(number)
        return self.by_row(signs)

    def _is_mostly(self, fits: Mask) -> bool:
        """Whether the values that do not fit are slips, and not categories like the others."""
        strays = self._is_value & ~fits
        good, bad = self.rows(fits), self.rows(strays)
        if good <= bad or (bad and all(part.stored == "strings" for part in self.parts)):
            return False
        if bad <= max(3, good / 100):
            return True
        # Ticket numbers mix with many other codes. Fractions and dates do not.
        is_measured = (self.floats[fits] % 1 != 0).any()
        return not self._has_few(fits) and bool(is_measured or self._has_few(strays, 3))

    def _has_few(self, chosen: Mask, few: int = _FEW) -> bool:
        return len(self.texts.filter(chosen).unique()) <= few

    def _checked_days(self) -> Floats:
        if self.days is None:
            is_open = np.concatenate([abs(np.subtract(*part.days)) > 0 for part in self.parts])
            raise GradgapError(
                f"{self._cell(is_open)}, and its day and month cannot be told apart. "
                f"Write the dates like 2024-01-31. {_IGNORE}"
            )
        if matches(self.texts, r"^\d\d?[-/.]\d\d?[-/.]\d\d\b").any():
            self._note("dates are read with the year last, between 1969 and 2068.")
        return self.days

    def _checked_floats(self) -> Floats:
        if len(self.units) > 1:
            raise GradgapError(
                f"Column {excerpt(self.name)} is in {quoted(self.units, ' in one file and ')} in "
                f"the other. Give both files the same unit. {_IGNORE}"
            )
        for unit in self.units:
            self._note(f"the {excerpt(unit)} beside each number is left off.")
        for part in self.parts:
            if part.numbers.doubt is not None:
                is_open = self.is_number & matches(self.texts, r"\d[.,]\d{3}\b")
                raise GradgapError(
                    f"{self._cell(is_open)}, where the mark may be decimal or may set off "
                    "thousands. Name the decimal mark with --decimal . or --decimal ,"
                )
            if part.numbers.has_thousands:
                other = "commas" if part.numbers.mark == "." else "points"
                self._note(f"{other} are read as thousands marks. --decimal settles it.")
            elif part.numbers.mark == ",":
                self.notes.append(f"{part.table.path.name}: numbers are read with a decimal comma.")
        return self.floats

    def _spell_numbers_alike(self, names: list[str | None]) -> None:
        """Give 1 in one file and 1.0 or 1,0 in the other the first file's spelling, in place."""
        first = len(self.parts[0].texts)
        known = set(names[:first])
        spellings: dict[str, str | None] = {}
        for position in np.flatnonzero(self.is_number & self.is_present):
            key = re.sub(r"\.0+$", "", (names[position] or "").replace(",", "."))
            if position < first:
                spellings.setdefault(key, names[position])
            elif names[position] not in known:
                names[position] = spellings.get(key, names[position])

    def _cell(self, chosen: Mask) -> str:
        row = int(np.append(chosen, False)[self.codes].argmax())
        value = self.texts[self.codes[row]].as_py()
        return f"{self._place(row)}: column {excerpt(self.name)} holds {excerpt(value)}"

    def _note(self, text: str) -> None:
        self.notes.append(f"Column {excerpt(self.name)}: {text}")

    def _note_missing(self) -> None:
        self.missing = self._spelt(~self.is_present)
        if levels := self._spelt(self.is_present & self._is_marker):
            self._note(f"{levels} is read as a level. If it means missing, say so with --missing.")

    def _spelt(self, chosen: Mask) -> str:
        return quoted(sorted(self.texts.filter(chosen).unique().tolist()), " or ")

    def _note_lookalikes(self, names: Sequence[str]) -> None:
        spellings: dict[str, list[str]] = {}
        for name in names:
            key = re.sub(r"\.0*$", "", "".join(folded(name).split()))
            spellings.setdefault(key, []).append(name)
        alike = [quoted(each, " and ", 4) for each in spellings.values() if len(each) > 1]
        if alike:
            self._note(
                f"levels that look alike are kept apart, such as {'; '.join(alike[:5])}. "
                "If they are the same, spell them the same in the file."
            )


def _orders(day_first: Floats, month_first: Floats) -> set[str]:
    """Return what some date must begin with: "day", "month", both or neither."""
    needs = {"day": np.isnan(month_first) > np.isnan(day_first)}
    needs["month"] = np.isnan(day_first) > np.isnan(month_first)
    return {order for order, values in needs.items() if values.any()}
