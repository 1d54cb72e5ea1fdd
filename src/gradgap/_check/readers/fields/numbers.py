"""Reading text as numbers: with a decimal point or comma, thousands marks, and one unit."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]

_CURRENCY = r"[A-Z]{0,2}\$|[€£¥￥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
# Any word after a space is a unit. Without the space, 3D, 4WD and 2nd are no measurements.
_UNIT = (
    rf" ?(?:{_CURRENCY}|[%‰℃円元]|°[CF]?|[kcmµμn]?m[²³]?|[kmµμ]?g|[mµμ][lLs]|s|min|h|lbs?"
    r"|oz|ft|[kMGT]B|[kMG]?Hz|kWh?|km/h|mph|px)| [a-zA-Zµ-\x{ffff}][a-zA-Z/.µ-\x{ffff}]{0,11}"
)
_EXPONENT = r"(?:[eE][-+]?\d{1,3})?"
_NUMERAL = (
    rf"^(?P<sign>[-+(]?)(?P<before>(?:{_CURRENCY})?) ?(?P<late_sign>[-(]?)"
    rf"(?P<digits>[.,]?\d(?:[.,' ]?\d)*\.?{_EXPONENT})(?P<minus>-?)(?P<after>(?:{_UNIT})?)\)?$"
)
_WITH_MARK = {
    ".": rf"^(?:(?:\d*(?:\.\d*)?){_EXPONENT}|[1-9]\d{{0,2}}(?:(?:,\d\d)*[,' ]\d{{3}})+(?:\.\d*)?)$",
    ",": rf"^(?:(?:\d*(?:,\d+)?){_EXPONENT}|[1-9]\d{{0,2}}(?:[.' ]\d{{3}})+(?:,\d+)?)$",
}
_ASCII = str.maketrans("−–’\xa0\u2009\u202f", "--'   ") | {
    wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)
}
_FEW = 3
_LONGEST = 100


@dataclass(frozen=True, eq=False)
class Numbers:
    """Some different texts read as numbers."""

    digits: pa.Array
    """Each as Python spells it, or null if it is no number with the column's mark and unit."""
    values: Floats
    is_number: Mask
    """Whether it is a number with either mark."""
    unit: str = ""
    mark: str = "."
    has_thousands: bool = False
    doubt: str | None = None
    """A text such as 1,234, if nothing tells whether its mark is decimal."""


def matches(texts: pa.Array, pattern: str) -> Mask:
    """Return which texts match a regular expression. A null does not."""
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def read(
    texts: pa.Array, decimal: str | None, separator: str | None, *, is_stored: bool
) -> Numbers:
    """Read the different texts of one column.

    ``decimal`` is the mark to take if the texts leave it open. Stored numbers have a point.
    """
    is_plain = matches(texts, rf"^-?\d{{1,40}}(?:\.\d+)?{_EXPONENT}$")
    if is_plain.sum() == len(texts) - texts.null_count:
        has_point = matches(texts, r"\.")
        is_open = has_point.any() and matches(texts, r"^-?[1-9]\d{0,2}\.\d{3}$")[has_point].all()
        if is_stored or not is_open:
            return Numbers(texts, _floats(texts), is_plain)

    is_short = np.asarray(pc.binary_length(texts).fill_null(0)) <= _LONGEST
    texts = pc.if_else(is_short & matches(texts, r"^\D{0,8}[\d０-９]"), texts, None)
    if texts.null_count == len(texts):
        return Numbers(texts, _floats(texts), is_plain)
    signs, digits, unit, is_number = _take_apart(texts)
    fits = {each: matches(digits, _WITH_MARK[each]) & is_number for each in ".,"}
    is_number = fits["."] | fits[","]
    doubt = None
    mark = "." if is_stored else _decimal_mark(digits, fits, unit, decimal, separator)
    if mark is None:
        mark = "."
        doubt = texts.filter(is_number & matches(digits, "[.,]"))[0].as_py()
    digits = pc.if_else(fits[mark], digits, None)
    has_thousands = bool(matches(digits, rf"[^\d{mark}eE+' -]").any())
    digits = pc.replace_substring_regex(digits, rf"[^\d{mark}eE+-]", "")
    digits = pc.replace_substring(digits, ",", ".")
    digits = _join(pc.replace_substring_regex(pc.utf8_ltrim(signs, "+"), ".", "-"), digits)
    return Numbers(digits, _floats(digits), is_number, unit, mark, has_thousands, doubt)


def _take_apart(texts: pa.Array) -> tuple[pa.Array, pa.Array, str, Mask]:
    """Return each text's sign and digits, the column's unit, and which texts have that form."""
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pa.array([text and text.translate(_ASCII) for text in texts.tolist()], texts.type)
    sign, before, late_sign, digits, minus, after = pc.extract_regex(texts, _NUMERAL).flatten()
    signs = _join(sign, late_sign, minus)
    has_bracket = matches(signs, r"\(")
    is_number = matches(signs, "^.?$") & (has_bracket == matches(texts, r"\)$"))
    if has_bracket[is_number].all():
        is_number[:] = False  # labels such as (1) and (2)

    units = pc.utf8_ltrim(_join(before, after), " ")
    units = pc.replace_substring_regex(units, "(..)s$", r"\1")  # 1 year, 2 years
    counts = Counter(units.filter(is_number).tolist())
    currencies = [unit for unit in counts if re.fullmatch(_CURRENCY, unit)]
    unit = max(currencies or counts, key=counts.__getitem__, default="")
    # A bare 900 among 12 k and 15 k is on another scale. A bare 0, or a price, is not.
    has_unit = np.asarray(pc.equal(units, unit).fill_null(False)) | matches(texts, "^0$")
    if currencies:
        has_unit |= matches(units, "^$")
    return signs, digits, unit, is_number & has_unit


def _decimal_mark(
    digits: pa.Array, fits: dict[str, Mask], unit: str, decimal: str | None, separator: str | None
) -> str | None:
    """Return the mark that the column's own cells need, or ``None`` if they leave it open."""
    points = (fits["."] & ~fits[","]).sum()
    commas = (fits[","] & ~fits["."]).sum()
    if points or commas:
        return "." if points >= commas else ","
    # Every mark that is left has exactly three digits after it.
    marked = digits.filter(fits["."] & matches(digits, "[.,]"))
    if not len(marked):
        return "."
    if decimal is not None:
        return decimal
    has_comma = matches(marked, ",").any()
    hundreds = (fits["."] & matches(digits, r"^\d{3}$")).sum()
    if min(hundreds, len(marked)) >= _FEW:  # as in 950 and 1,020
        return "." if has_comma else ","
    # Semicolons are what a spreadsheet writes where the comma is decimal.
    if separator == ";":
        return "," if has_comma else None
    if has_comma:
        return "." if unit.endswith(("$", "£", "¥", "₹")) else None
    return "." if separator == "," or not hundreds else None


def _join(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, pa.scalar("", parts[0].type))


def _floats(digits: pa.Array) -> Floats:
    return np.asarray(digits.cast(pa.float64()).fill_null(np.nan))


def missing_code(values: Floats) -> float | None:
    """Find a value such as -200 or 999 that repeats far outside all the others."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= _FEW:
        return None
    low, second = distinct[:2]
    gap = second - low
    is_far = gap > distinct[-1] - second or (
        second >= 0 and gap > 10 * np.median(np.diff(distinct))
    )
    if counts[0] > 1 and low < 0 and is_far and (low.is_integer() or _is_nines(-low)):
        return float(low)
    high = distinct[-1]
    if counts[-1] > 1 and _is_nines(high) and high - distinct[-2] > 3 * (distinct[-2] - low):
        return float(high)
    return None


def _is_nines(value: float) -> bool:
    return value >= 99 and set(str(value).removesuffix(".0")) <= {"9", "."}
