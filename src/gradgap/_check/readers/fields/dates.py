"""Dates and times as days since 1970, in UTC where they have an offset."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gradgap._check.readers.fields.cells import Floats, Mask
from gradgap._check.readers.fields.shapes import Shapes, buffers

_ROUGH = r"^\D{0,24}\d{1,4}[^0-9a-zA-Z]|^\D{0,24}\d{1,2}([a-zA-Z]{3}|(?i:st|nd|rd|th)\b)"
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: at for at, name in enumerate(_NAMES.split(), 1) for end in (3, 4, 9)}
_NAME = r"(?P<name>[a-z]{3,9})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:T|,?\s+)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?(?:\s?(?P<half>[ap])m)?"
    r"\s?(?:Z|UTC|GMT)?(?:(?P<east>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?"
)
_PATTERNS = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s)?{date}{_TIME}", re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})(?P<by>[-/.])(?P<month>\d\d?)(?P=by)(?P<day>\d\d?)",
        r"(?P<year>\d{4})[年년]\s?(?P<month>\d\d?)[月월]\s?(?P<day>\d\d?)[日일]",
        r"(?P<year>\d{4})-(?P<month>\d\d)",
        # 1.2.10 is a version, so a short year needs slashes or two digits each.
        r"(?=.*\d{4}|\d+/|\d\d.\d\d.)(?P<either>\d\d?)(?P<by>[-/.])(?P<other>\d\d?)(?P=by)" + _YEAR,
        rf"{_DAY}\.?[-\s/]?{_NAME},?[-\s/]?{_YEAR}",
        rf"{_NAME}[-\s]{_DAY},?[-\s]{_YEAR}",
        rf"{_NAME}[-\s](?P<year>\d{{4}})",
    )
]
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class _Spelling:
    spans: tuple[tuple[str, int, int], ...]
    """Each number in it, with its first and last byte."""
    month: int
    half: str
    east: int


@dataclass(frozen=True, eq=False)
class Dates:
    """Each value as days, or NaN, in both readings of 01/02/2024."""

    day_first: Floats
    month_first: Floats
    has_short_years: bool

    @property
    def is_date(self) -> Mask:
        return ~(np.isnan(self.day_first) & np.isnan(self.month_first))

    @property
    def orders(self) -> set[str]:
        """The orders that some value needs."""
        readings = {"day": self.month_first, "month": self.day_first}
        return {order for order, other in readings.items() if np.isnan(other[self.is_date]).any()}

    @property
    def is_ambiguous(self) -> Mask:
        return np.asarray(np.abs(self.day_first - self.month_first) > 0)


def dates_of(shapes: Shapes) -> Dates:
    readings = np.full((2, len(shapes.codes)), np.nan)
    has_short_years = False
    spellings = shapes.meanings(_spelling, _ROUGH)
    # Values of one shape have one length, so that their bytes form a matrix.
    for shape, chosen in shapes.by_meaning({shape: shape for shape in spellings}):
        spelling = spellings[shape]
        digits = buffers(shapes.values.take(chosen))[1].reshape(len(chosen), -1)
        found = {
            part: (digits[:, start:end] - ord("0")) @ 10 ** np.arange(end - start)[::-1]
            for part, start, end in spelling.spans
        }
        widths = {part: end - start for part, start, end in spelling.spans}
        year, one = found["year"], np.ones(len(chosen), np.int64)
        if widths["year"] == 2:
            year, has_short_years = year + np.where(year < 69, 2000, 1900), True
        day = found.get("either", found.get("day", one))
        month = found.get("other", found.get("month", one * spelling.month))
        time = _seconds(found, spelling, widths.get("fraction", 0)) / 86_400
        readings[:, chosen] = _days(year, month, day) + time
        if "either" in found:
            readings[1, chosen] = _days(year, day, month) + time
    return Dates(readings[0], readings[1], has_short_years)


def settled(files: Sequence[Dates]) -> Floats | None:
    """The days of a column, or None if its values do not tell day from month."""
    days = []
    for dates in files:
        orders = dates.orders or {order for other in files for order in other.orders}
        if len(orders) != 1 and dates.is_ambiguous.any():
            return None
        first = dates.month_first if orders == {"month"} else dates.day_first
        days.append(np.where(np.isnan(first), np.fmax(dates.day_first, dates.month_first), first))
    return np.concatenate(days)


def spelt(days: Floats) -> list[str]:
    """In ISO 8601, with a time where there is one."""
    moments = np.round(days * 86_400_000).astype(np.int64).astype("datetime64[ms]")
    return [
        text.removesuffix(".000").removesuffix("T00:00:00").replace("T", " ")
        for text in np.datetime_as_string(moments).tolist()
    ]


@lru_cache(maxsize=4096)
def _spelling(shape: str) -> _Spelling | None:
    found = next(filter(None, (pattern.fullmatch(shape) for pattern in _PATTERNS)), None)
    if found is None or any(each.isdigit() and not each.isascii() for each in shape):
        return None
    parts = {part: text for part, text in found.groupdict().items() if text}
    month = _MONTHS.get(parts.get("name", "jan").lower())
    if month is None:
        return None
    spans = tuple(
        (part, len(shape[: found.start(part)].encode()), len(shape[: found.end(part)].encode()))
        for part, text in parts.items()
        if text.isdigit()
    )
    return _Spelling(spans, month, parts.get("half", "").lower(), -1 if found["east"] == "-" else 1)


def _days(year: Integers, month: Integers, day: Integers) -> Floats:
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    start, end = np.stack([months, months + 1]).astype("datetime64[D]").astype(np.int64)
    is_real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    return np.where(is_real, start + day - 1, np.nan)


def _seconds(found: dict[str, Integers], spelling: _Spelling, places: int) -> Floats:
    hour, minute, second, fraction, hours, minutes = (
        found.get(part, np.zeros(1, np.int64))
        for part in ("hour", "minute", "second", "fraction", "hours", "minutes")
    )
    is_real = (hour <= (12 if spelling.half else 24)) & (minute < 60) & (second <= 60)
    if spelling.half:
        hour = hour % 12 + (12 if spelling.half == "p" else 0)
    minute = 60 * hour + minute - spelling.east * (60 * hours + minutes)
    return np.where(is_real, 60 * minute + second + fraction / 10**places, np.nan)
