"""How one number can be spelt."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from gradgap._check.readers.fields.shapes import LONGEST

ROUGH = r"^\D{0,8}\d[^a-zA-Z]*([eE][-+]?\d+)?\D{0,16}$"

_SIGN = "[-+\u2212\u2013]"
_SPACE = "[ \u00a0\u2009\u202f]"
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥￥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)"
# Any word after a space is a unit. Without the space, 3D, 4WD and 2nd are not measurements.
_UNIT = (
    rf"{_SPACE}?(?:{_CURRENCY}|[%‰℃円元]|°[CF]?|[kcmµμn]?m[²³]?|[kmµμ]?g|[mµμ][lLs]|s|min|h|lbs?"
    rf"|oz|ft|[kMGT]B|[kMG]?Hz|kWh?|km/h|mph|px)|{_SPACE}[^\W\d_](?:[^\W\d_]|[/.]){{0,11}}"
)
_NUMERAL = re.compile(
    rf"(?P<open>\()?(?P<sign>{_SIGN})?(?:(?P<before>{_CURRENCY}){_SPACE}?)?"
    rf"(?P<late_open>\()?(?P<late_sign>{_SIGN})?"
    rf"(?P<digits>(?P<body>[.,]?[0-9](?:(?:[.,'’]|{_SPACE})?[0-9])*\.?)"
    rf"(?P<exponent>[eE][-+]?[0-9]{{1,3}})?)(?P<last_sign>-)?(?P<after>{_UNIT})?(?P<close>\))?"
)
_BODY = {
    mark: re.compile(
        rf"(?:\d*|(?P<grouped>[1-9]\d{{0,2}}(?P<by>[^\d{mark}])\d{{3}}(?:(?P=by)\d{{3}})*"
        rf"|[1-9]\d?(?:[^\d. {mark}]\d\d)+,\d{{3}}))(?:[{mark}]\d*)?"  # India groups by two
    )
    for mark in ".,"
}


@dataclass(frozen=True)
class Numeral:
    marks: str
    """The decimal marks with which it is a number: ".", "," or both."""
    is_ambiguous: bool
    """It is another number with each mark, as 1,234 is."""
    start: int
    tail: int
    """The characters before and after its digits."""
    others: str
    """The points, commas, spaces and apostrophes among its digits."""
    is_negative: bool
    is_accounting: bool
    """Negative by brackets, or by a minus at its end."""
    is_code: bool
    """Its spelling matters, as that of 007 or a telephone number does."""
    unit: str

    @property
    def is_plain(self) -> bool:
        """Spelt as a program writes a stored number."""
        return self.others in ("", ".") and "." in self.marks and not self.unit

    def digits(self, text: str, mark: str) -> str:
        """The number as Python spells it."""
        marks = {ord(other): "." if other == mark else "" for other in self.others}
        return "-" * self.is_negative + text[self.start : len(text) - self.tail].translate(marks)


@lru_cache(maxsize=4096)
def numeral(text: str) -> Numeral | None:
    found = _NUMERAL.fullmatch(text) if len(text) <= LONGEST else None
    if found is None:
        return None
    parts = ("open", "late_open", "sign", "late_sign", "last_sign")
    sign = "".join(found[part] or "" for part in parts)
    if len(sign) > 1 or (sign == "(") != bool(found["close"]):
        return None
    if found["before"] and found["after"]:
        return None
    body, marks = found["body"], ""
    for mark, pattern in _BODY.items():
        if (read := pattern.fullmatch(body)) and not (read["grouped"] and found["exponent"]):
            marks += mark
    if not marks:
        return None
    others = "".join(sorted(set(body) - set("0123456789")))
    unit = (found["before"] or found["after"] or "").strip()
    is_whole = found["digits"] == text.removeprefix("+") and found["digits"].isdigit()
    return Numeral(
        marks=marks,
        is_ambiguous=len(marks) == 2 and others in (".", ","),
        start=found.start("digits"),
        tail=len(text) - found.end("digits"),
        others=others,
        is_negative=sign not in ("", "+"),
        is_accounting=sign == "(" or bool(found["last_sign"]),
        is_code=is_whole
        and ((len(body) > 1 and body[0] == "0") or (len(body) > 8 and sign == "+")),
        unit=unit.removesuffix("s") if len(unit) > 2 else unit,  # 1 year, 2 years
    )


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def exact(text: str) -> Decimal | None:
    """The value of a lone number, such as a typed one. If in doubt, a point is decimal."""
    found = numeral(text)
    return None if found is None else Decimal(found.digits(text, found.marks[0]))


def canonical(value: Decimal) -> str:
    """The one spelling of a number as a level: no exponent, and no zeros that say nothing."""
    text = f"{value:f}" if value else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text
