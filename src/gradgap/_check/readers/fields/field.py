"""One column through all the files: what it holds, and which of its values are missing."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from gradgap._check.readers.fields import dates, kinds, markers
from gradgap._check.readers.fields.cells import Floats, Mask, joined, mask, strings
from gradgap._check.readers.fields.kinds import Kind
from gradgap._check.readers.fields.parsed import ParsedColumn, ParsedFile

EXACT = 1e15
"""From here on, a float may have lost digits of an integer."""

_FEW = 12
"""So many different numbers may be levels."""
_TRUTHS = strings(["true", "false"])


class Field:
    """Each array has an entry for each of ``cells.values``."""

    def __init__(self, name: str, found: list[tuple[ParsedFile, ParsedColumn]]) -> None:
        self.name, self.found = name, found
        self.parts = [part for _, part in found]
        self.cells = joined([part.cells for part in self.parts])
        self.is_given = self.each(lambda part: part.is_given)
        self.is_marker = self.each(lambda part: part.is_marker)
        self.is_other = self.each(lambda part: part.is_other)
        self.is_number = self.each(lambda part: part.numbers.is_number) & self.is_other

    def each(self, of: Callable[[ParsedColumn], NDArray[Any]]) -> NDArray[Any]:
        return _chain(map(of, self.parts))

    @cached_property
    def holds(self) -> str:
        """One of numbers, dates, truths, images and words."""
        if self._is_all_but_strays(self.is_number) and not self._is_scale:
            return "numbers"
        if self._is_all_but_strays(self.each(lambda part: part.dates.is_date) & self.is_other):
            return "dates"
        is_truth = mask(pc.is_in(pc.ascii_lower(self.cells.values), value_set=_TRUTHS))
        if self.is_other.any() and is_truth[self.is_other].all():
            return "truths"
        return "images" if kinds.is_image(self.cells, self.is_other) else "words"

    @cached_property
    def _is_scale(self) -> bool:
        """A few numbers beside a word that ends their scale: 0, 1, 2 and 3+, or None and 10 mg."""
        if any(chosen.sum() > _FEW for chosen in self.split(self.is_number)):
            return False
        words = self.cells.spellings(~self.is_number & ~self.is_given)
        unit = any(part.numbers.unit for part in self.parts)
        return any(markers.ends_scale(word, self.name, has_unit=unit) for word in words)

    @cached_property
    def marks(self) -> list[str | None]:
        return [parsed.decimal(part) for parsed, part in self.found]

    @cached_property
    def floats(self) -> Floats:
        """NaN for what is no number. An unknown decimal mark is taken as a point."""
        marks = zip(self.parts, self.marks, strict=True)
        read = _chain(part.numbers.read(mark or ".") for part, mark in marks)
        return np.where(self.is_other, read, np.nan)

    @cached_property
    def days(self) -> Floats | None:
        return dates.settled([part.dates for part in self.parts])

    @cached_property
    def kept(self) -> dict[str, str]:
        """The markers that are levels here, each with the reason."""
        if self.holds != "words" or not self.is_marker.any():
            return {}
        siblings = self.cells.values.filter(self.is_other)[:1000]
        siblings = sorted(set(pc.utf8_slice_codeunits(siblings, 0, 40).to_pylist()))

        def marks_numbers(marker: str) -> bool:
            return any(parsed.marks_numbers(marker, part) for parsed, part in self.found)

        reasons = {
            marker: markers.why_level(marker, self.name, siblings, marks_numbers)
            for marker in self.cells.spellings(self.is_marker)
        }
        return {marker: reason for marker, reason in reasons.items() if reason}

    @cached_property
    def is_present(self) -> Mask:
        if self.holds == "numbers":
            return np.asarray(self.is_other & ~np.isinf(self.floats))
        if self.kept:
            return np.asarray(self.is_other | self.cells.among(strings(list(self.kept))))
        return self.is_other

    @cached_property
    def kind(self) -> Kind:
        rows = self.cells.rows(self.is_present)
        if not rows:
            return Kind("empty", "no values")
        # One value in some rows and none in the others still tells the rows apart.
        if rows == len(self.cells.codes) and self._different == 1:
            return Kind("constant", "the same value in each row")
        if self.holds == "images":
            return Kind("image", "names of image files")
        if self.holds == "truths":
            return Kind("category", "true or false")
        if self.holds == "numbers":
            return self._kind_of_numbers(rows)
        if kinds.is_id_name(self.name):
            return Kind("id", "by its name")
        if self.holds == "dates" and self.days is None:
            return Kind("date", "day and month cannot be told apart", usable=False)
        if self.holds == "dates":
            return Kind("date", "dates")
        return kinds.of_words(self.cells.values.filter(self.is_present).unique(), rows)

    def _kind_of_numbers(self, rows: int) -> Kind:
        is_read = np.isfinite(self.floats)
        values = self.floats[is_read]
        is_whole = bool(len(values) and (values == np.round(values)).all())
        strays = self.cells.rows(self.is_present & ~is_read)
        # An index with fractions is a measurement.
        if kinds.is_id_name(self.name) and (is_whole or self.name.lower() != "index"):
            return Kind("id", "by its name", all_numbers=not strays)
        if is_whole and not any(part.numbers.unit for part in self.parts):
            if (self.each(lambda part: part.numbers.is_code) & is_read).any():
                return kinds.of_codes(self._different, rows, "codes with leading zeros")
            if values.min() >= EXACT and values.max() < 1e3 * min(values.min(), 1e40):
                return kinds.of_codes(self._different, rows, "codes of 16 digits or more")
            # The second file may go on counting, or start again.
            by_row = np.append(self.floats, np.nan)[self.cells.codes]
            for end in {len(self.parts[0].cells.codes), len(by_row)}:
                counted = by_row[:end][np.isfinite(by_row[:end])]
                if strays <= rows / 50 and kinds.is_counter(self.name, counted):
                    return Kind("id", "it counts the rows", all_numbers=not strays)
        reason = f"numbers, but for {strays:,} of its cells" if strays else "numbers"
        return Kind("number", reason, all_numbers=not strays)

    @cached_property
    def _different(self) -> int:
        """The number of different values, however each is spelt."""
        values, rest, count = self.cells.values, self.is_present, 0
        read = self.days if self.holds == "dates" else None
        if self.holds == "numbers":
            is_spelt = self.each(lambda part: part.numbers.is_code) | (abs(self.floats) >= EXACT)
            read = np.where(is_spelt, np.nan, self.floats)
        if read is not None:
            count, rest = len(np.unique(read[rest & ~np.isnan(read)])), rest & np.isnan(read)
        if self.holds == "truths":
            values = pc.ascii_lower(values)
        return count + (len(values.filter(rest).unique()) if rest.any() else 0)

    def _is_all_but_strays(self, fits: Mask) -> bool:
        """Whether the values that do not fit are slips, unlike 3+ among 0, 1 and 2."""
        strays = self.is_other & ~fits
        good, bad = self.cells.rows(fits), self.cells.rows(strays)
        if good <= bad:
            return False
        if bad <= max(3, good / 100):
            return True
        if all(chosen.sum() <= _FEW for chosen in self.split(fits)):
            return False
        few_words = len(set(self.cells.spellings(strays & (strays.cumsum() <= 8)))) <= 3
        # Ticket numbers mix with other codes. Fractions are measurements.
        has_fractions = (self.floats[np.isfinite(self.floats)] % 1).any()
        return bool(bad <= good / 4 or few_words or has_fractions)

    def split(self, whole: NDArray[Any]) -> list[NDArray[Any]]:
        """An array's share of each file."""
        if len(self.parts) == 1:
            return [whole]
        return np.split(whole, np.cumsum([len(part.is_other) for part in self.parts[:-1]]))


def _chain(arrays: Iterable[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate(list(arrays))
