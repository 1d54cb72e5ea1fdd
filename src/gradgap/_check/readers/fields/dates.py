"""Dates and times as days since 1970, in UTC where they have an offset."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from gradgap._check.readers.fields.numbers import Floats, matches

_MICROSECONDS_PER_DAY = 86_400_000_000
_MONTH = "(0?[1-9]|1[0-2])"
_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_TIME = (
    r"(?:(?:T|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?: ?[ap]m)?"
    r"(?: ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?)?"
)
_YEAR_FIRST = rf"(?i)^\d{{4}}-(?:{_MONTH}-\d\d?{_TIME}|0[1-9]|1[0-2])$"
_NAMED = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?:(?:{_DAY}\.?[- /]?{_NAME},?[- /]?|{_NAME}[- ]{_DAY},?[- ])(?:\d\d)?\d\d"
    rf"|{_NAME}[- ]\d{{4}}){_TIME}$"
)
# 1.2.10 is a version, so a short year needs slashes or two digits each.
_SHORT = r"^(\d\d?/\d\d?/|\d\d[-.]\d\d[-.])"
_RESPELLINGS = [
    (r"^(\d{4})[/.年년] ?(\d\d?)[/.月월] ?(\d\d?)[日일]?", r"\1-\2-\3"),
    (rf"{_SHORT}(69|[7-9]\d)\b", r"\119\2"),
    (rf"{_SHORT}(\d\d)\b", r"\120\2"),
]


def read(texts: pa.Array) -> tuple[Floats, Floats]:
    """Return each text's days, or NaN, in both readings of 01/02/2024: day first, month first."""
    texts = pc.if_else(matches(texts, r"^[\w ,./:+年月日년월일-]{6,50}$"), texts, None)
    if not matches(texts, r"\d\d").any():
        return np.full(len(texts), np.nan), np.full(len(texts), np.nan)
    for pattern, replacement in _RESPELLINGS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    day_first = pc.replace_substring_regex(
        texts, rf"^(\d\d?)[-/.]{_MONTH}[-/.](\d{{4}})", r"\3-\2-\1"
    )
    month_first = pc.replace_substring_regex(
        texts, rf"^{_MONTH}[-/.](\d\d?)[-/.](\d{{4}})", r"\3-\1-\2"
    )
    days = _parse(day_first)
    return days, days if day_first.equals(month_first) else _parse(month_first)


def _parse(texts: pa.Array) -> Floats:
    """Let pandas read the texts that plainly are dates, since it would find one in most codes."""
    days = np.full(len(texts), np.nan)
    is_year_first = matches(texts, _YEAR_FIRST)
    is_iso = is_year_first & ~matches(texts, "(?i)[a-su-y,]")
    is_other = (is_year_first & ~is_iso) | matches(texts, _NAMED)
    for chosen, form in ((is_iso, "ISO8601"), (is_other, "mixed")):
        if chosen.any():
            found = texts.filter(chosen).tolist()
            moments = pd.to_datetime(found, format=form, utc=True, errors="coerce")
            days[chosen] = days_of(moments.tz_localize(None).to_numpy())
    return days


def days_of(moments: NDArray[np.datetime64]) -> Floats:
    """Return moments as days since 1970, with NaN where there is none."""
    ticks = moments.astype("datetime64[us]")
    return np.where(np.isnat(ticks), np.nan, ticks.astype(np.int64) / _MICROSECONDS_PER_DAY)


def iso_dates(days: ArrayLike) -> list[str]:
    """Spell days since 1970 in ISO 8601, with a time where there is one.

    >>> iso_dates([19753, 19753.5])
    ['2024-01-31', '2024-01-31 12:00:00']
    """
    moments = np.round(np.asarray(days, float) * 86_400_000).astype("datetime64[ms]")
    return [
        text.removesuffix(".000").removesuffix("T00:00:00").replace("T", " ")
        for text in np.datetime_as_string(moments).tolist()
    ]
