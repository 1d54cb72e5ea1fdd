"""Spellings of a missing value, and when one of them is a level instead."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import pyarrow as pa

from gradgap._check.readers.fields.cells import strings
from gradgap._check.readers.fields.names import words
from gradgap._check.readers.fields.numerals import canonical, exact, numeral

_ERRORS = "#div/0! #n/a #name? #null! #num! #ref! #value! #spill! #calc! #error! #nv #wert! #zahl!"
_INFINITIES = [
    sign + name for sign in ("", "+", "-", "\u2212") for name in ("inf", "infinity", "∞")
]
_SIGNS = r"? ?? - -- --- . .. ... – — n/a n.a. n.a <na> <null> (null) \n nan -nan nat"
_WORDS = "na none null nil missing"

UNUSABLE = strings([*_ERRORS.split(), *_INFINITIES])
"""No number, whatever ``--missing`` says. In lower case, as is the next."""
MARKERS = strings([*_SIGNS.split(), *_WORDS.split(), *UNUSABLE.to_pylist()])

_REGIONS = re.compile("EU|EMEA|APAC|APJ|MENA|EUW|(?i:latam|europe|asia|africa|oceania)")
_STATE = re.compile(
    "A[LKZR]|C[AOT]|D[EC]|FL|GA|HI|I[DLNA]|K[SY]|LA|M[EDAINSOT]|N[EVHJMYCD]|O[HKR]|P[AR]|RI|S[CD]"
    "|T[NX]|UT|V[TA]|W[AVIY]"
)
_COUNTRY = re.compile(
    "A[DEFGILMOQRSTUWXZ]|B[ABD-JLMNOQRSTVWYZ]|C[ACDF-IK-ORU-Z]|D[EJKMOZ]|E[CEGHRST]|F[IJKMOR]"
    "|G[ABD-ILMNP-UWY]|H[KMNRTU]|I[DEL-OQ-T]|J[EMOP]|K[EGHIMNPRWYZ]|L[ABCIKR-VY]|M[AC-HK-Z]"
    "|N[CEFGILOPRUZ]|OM|P[AE-HK-NRSTWY]|QA|R[EOSUW]|S[A-EG-ORSTVXYZ]|T[CDFGHJ-ORTVWZ]|U[AGKMSYZ]"
    "|V[ACEGINU]|W[FS]|Y[ET]|Z[AMW]"
)
_PLACES = {"region", "continent", "country", "market", "territory", "iso", "iso2"}
_AMOUNTS = re.compile(
    r"\b(low|high|medium|mild|moderate|severe|some|few|many|partial|full|light|heavy|slight|weak"
    r"|strong|minor|major|small|large|basic|all|both|placebo)\b"
)
_OPEN_END = re.compile(r"(?i)\d+ ?\+|[<>≤≥]=? ?\d+|\d+ (or|and) (more|less|fewer|over|under)")
_GIVEN = {"treatment", "dose", "drug", "therapy", "medication", "intervention", "severity"}


def given(spellings: Sequence[str]) -> pa.LargeStringArray:
    """The values that ``--missing`` names. -999 is also -999.0, as another form spells it."""
    found = []
    for spelling in spellings:
        found.append(text := unicodedata.normalize("NFC", spelling.strip()))
        spelt, value = numeral(text), exact(text)
        if spelt and value is not None and not (spelt.is_code or spelt.unit or spelt.is_ambiguous):
            whole, _, part = canonical(value).partition(".")
            ends = [part + "0" * zeros for zeros in range(7) if len(part) + zeros != 3]
            found += [f"{whole}{mark}{end}" if end else whole for mark in ".," for end in ends]
    # An argument that is not valid text cannot equal a cell.
    return strings([text.encode(errors="replace").decode() for text in found])


def ends_scale(word: str, column: str, *, has_unit: bool) -> bool:
    """Whether a word among a few numbers is one more level, such as 3+ or a dose of None."""
    if word.lower() in ("none", "nil"):
        return has_unit or bool(_GIVEN.intersection(words(column)))
    return bool(_OPEN_END.fullmatch(word))


def why_level(
    marker: str, column: str, siblings: Sequence[str], marks_numbers: Callable[[str], bool]
) -> str | None:
    """Why a marker among words is one of the levels, or None if it stands for a missing value.

    ``siblings`` are the column's other values. ``marks_numbers`` tells whether the same spelling
    stands for a missing number or date in the same data.
    """
    folded = marker.lower()
    if _is_code(marker, set(words(column)), siblings):
        return "it fits the other values"
    is_word = folded in _WORDS.split() or folded in _INFINITIES or marker in ("Nan", "Nat", "NAT")
    if is_word and not marks_numbers(marker):
        return "it does not stand for missing numbers in this data"
    return None


def _is_code(marker: str, name: set[str], siblings: Sequence[str]) -> bool:
    folded = " ".join(siblings).lower().replace("_", " ")
    if not siblings:
        return False
    if marker == "NA":
        return _is_place(name, siblings)
    if marker.lower() in ("none", "nil"):
        is_scale = all(sibling[0].isdigit() or sibling[0] in "<>" for sibling in siblings)
        return bool(name & _GIVEN or _AMOUNTS.search(folded) or is_scale)
    if marker.lower() == "null":
        return bool("hypothesis" in name or re.search(r"\b(alt|alternat\w+|h1)\b", folded))
    if len(marker) <= 3 and not any(map(str.isalnum, marker)):  # - beside +, ? beside !
        is_sign = [not any(map(str.isalnum, sibling)) for sibling in siblings]
        return 2 * sum(is_sign) >= len(siblings)
    return False


def _is_place(name: set[str], siblings: Sequence[str]) -> bool:
    """North America among regions, or Namibia among countries. No US state is NA."""
    if any(_REGIONS.fullmatch(sibling) for sibling in siblings):
        return True
    if name & _PLACES and all(re.fullmatch("[A-Z]{2,3}", sibling) for sibling in siblings):
        return "country" in name or not all(map(_STATE.fullmatch, siblings))
    countries = [sibling for sibling in siblings if _COUNTRY.fullmatch(sibling)]
    is_mostly = len(countries) >= max(2, 0.8 * len(siblings))
    return is_mostly and not all(map(_STATE.fullmatch, countries))
