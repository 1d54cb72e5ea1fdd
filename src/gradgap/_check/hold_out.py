"""The conditions of ``--hold-out``, such as ``site=a|b,year>=2022``, and the rows they match."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gradgap._check.readers import lists, names
from gradgap._check.readers.fields import Fields
from gradgap._check.readers.fields.dates import days_of
from gradgap._errors import GradgapError, counted
from gradgap._files.streams import excerpt

Mask = NDArray[np.bool_]

MAX_EACH = 50
"""The most levels that ``--each`` holds out. A model is trained for each."""

_MAX_CONDITIONS = 200
_OPERATOR = re.compile(r"<=|>=|!=|<|>|=")
_SIGNS = {"<": [-1], "<=": [-1, 0], "=": [0], "!=": [-1, 1], ">=": [0, 1], ">": [1]}
"""On which sides of the typed value a row may lie."""
_ISO_DATE = re.compile(r"\d{4}(-\d\d(-\d\d([ T]\d\d:\d\d(:\d\d)?)?)?)?")
_EXAMPLE = (
    'Write it like "Species=Adelie,Island=Dream|Biscoe", "year>=2022" or year=2019..2021, '
    "and quote a level that holds a comma."
)


@dataclass(frozen=True, eq=False)
class Condition:
    """One test of one column."""

    column: str
    rows: Mask
    """Which rows pass. One without a value does not."""
    is_comparison: bool
    """Whether the column is compared as a number or a date. If not, its levels are named."""
    matches: dict[str, str]
    """The name that each typed name was taken for."""


@dataclass(frozen=True, eq=False)
class HoldOut:
    """One ``--hold-out`` flag. It matches the rows that pass all of its conditions."""

    typed: str
    conditions: tuple[Condition, ...]

    @property
    def rows(self) -> Mask:
        return np.asarray(np.all([condition.rows for condition in self.conditions], axis=0))


def parse(typed: str, fields: Fields) -> HoldOut:
    """Read one flag. Commas and operators separate as early as the names in the data allow."""
    if typed.count(",") >= _MAX_CONDITIONS:
        raise GradgapError(f"{excerpt(typed)} has more than {_MAX_CONDITIONS} parts. {_EXAMPLE}")
    errors: dict[int, GradgapError] = {}  # of the likeliest reading from each position

    @cache
    def conditions_from(start: int) -> list[Condition] | None:
        if start > len(typed):
            return []
        for name, middle in lists.readings(typed, start, "<>!="):
            operator = _OPERATOR.match(typed, middle)
            if operator is None or not name:
                continue
            for value, end in lists.readings(typed, operator.end(), ","):
                try:
                    condition = _condition(fields, name, operator[0], value)
                except GradgapError as error:
                    errors.setdefault(start, error)
                    continue
                rest = conditions_from(end + 1)
                if rest is not None:
                    return [condition, *rest]
        problem = f"has no column, operator and value in {excerpt(typed[start:])}"
        errors.setdefault(start, GradgapError(f"--hold-out {excerpt(typed)} {problem}. {_EXAMPLE}"))
        return None

    conditions = conditions_from(0)
    if conditions is None:
        raise errors[max(errors)]
    return HoldOut(typed, tuple(conditions))


def each_level(fields: Fields, columns: Sequence[str], rows: NDArray[np.intp]) -> list[HoldOut]:
    """Return a flag for each level of a column, or each combination of several, in these rows."""
    levels = [fields.levels(column) for column in columns]
    combinations = np.unique(np.stack([own.codes[rows] for own in levels], axis=1), axis=0)
    if not 1 < len(combinations) <= MAX_EACH:
        raise GradgapError(
            f"--each {excerpt(','.join(columns))} makes {counted(len(combinations), 'part')}, and "
            f"a check takes 2 to {MAX_EACH}. Name other columns, or use --hold-out."
        )
    flags = []
    for codes in combinations:
        chosen = list(zip(columns, levels, codes, strict=True))
        typed = ",".join(f"{column}={own.names[code]}" for column, own, code in chosen)
        conditions = [
            Condition(column, own.codes == code, False, {}) for column, own, code in chosen
        ]
        flags.append(HoldOut(typed, tuple(conditions)))
    return flags


def matching_rows(hold_outs: tuple[HoldOut, ...], rows: NDArray[np.intp]) -> Mask:
    """Return which of these rows any flag matches. Each must match some, and all must not."""
    is_held_out = np.zeros(len(rows), bool)
    for hold_out in hold_outs:
        matched = hold_out.rows[rows]
        if not matched.any():
            raise GradgapError(
                f"No row that can be used matches --hold-out {excerpt(hold_out.typed)}. Name "
                "values that occur. A row must pass all conditions between commas; for either of "
                "two levels, write a|b."
            )
        is_held_out |= matched
    if is_held_out.all():
        flags = " or ".join(excerpt(hold_out.typed) for hold_out in hold_outs[:5])
        raise GradgapError(
            f"Every row matches --hold-out {flags}, so none is left for training. Hold out less."
        )
    return is_held_out


def _condition(fields: Fields, name: str, operator: str, value: str) -> Condition:
    column = names.match(name, fields.names, "column")
    matches = {name: column}
    kind = fields.kind(column)
    is_ordered = kind.all_numbers or kind.name in ("number", "date")
    if operator in ("=", "!="):
        if is_ordered and (".." in value or _is_compared(fields, column, operator, value)):
            is_inside = _is_among(fields, column, value)
            has_value = ~np.isnan(fields.numbers(column))
            return Condition(column, has_value & (is_inside == (operator == "=")), True, matches)
        levels = fields.levels(column)
        chosen = _levels(column, levels.names, value)
        is_named = np.isin(levels.codes, [levels.names.index(name) for name in chosen.values()])
        rows = (levels.codes >= 0) & (is_named == (operator == "="))
        return Condition(column, rows, False, matches | chosen)
    if not is_ordered and any(names.typed_number(x) is None for x in fields.levels(column).names):
        raise GradgapError(
            f"{excerpt(column)} does not hold numbers or dates, so it cannot be compared with "
            f"{operator}. Name its levels, as in {excerpt(f'{column}=a|b')}."
        )
    return Condition(
        column, np.isin(_sides(fields, column, value), _SIGNS[operator]), True, matches
    )


def _is_compared(fields: Fields, column: str, operator: str, value: str) -> bool:
    """Whether ``=`` or ``!=`` compares a column of numbers or dates, and names no level."""
    kind = fields.kind(column)
    if kind.name != "date":
        return operator == "!=" and kind.all_numbers
    if not kind.usable:
        return False
    # A year or a month is no level, nor is a day among times.
    is_level = value in fields.levels(column).names and not (fields.numbers(column) % 1 > 0).any()
    return operator == "!=" or not is_level


def _levels(column: str, levels: tuple[str, ...], value: str) -> dict[str, str]:
    """Match one level, or else each of a list such as ``a|b``."""
    if not value and value not in levels:
        raise GradgapError(f"--hold-out has no level for {excerpt(column)}. {_EXAMPLE}")
    typed = [value]
    if "|" in value and not names.candidates(value, levels):
        typed = lists.listed(value, levels, "|")
    return {each: names.match(each, levels, f"level of {excerpt(column)}") for each in typed}


def _is_among(fields: Fields, column: str, value: str) -> Mask:
    """Return which rows lie in a list of values and ranges, such as ``2015|2019..2021``."""
    is_among = np.zeros(len(fields), bool)
    for part in value.split("|"):
        low, dots, high = part.partition("..")
        if not dots:
            high = low
        is_among |= (_sides(fields, column, low) >= 0) & (_sides(fields, column, high) <= 0)
    return is_among


def _sides(fields: Fields, column: str, value: str) -> NDArray[np.float64]:
    """Return -1, 0 or 1 for each row that is below, at or above a value, and else NaN."""
    if fields.kind(column).name != "date":
        number = names.typed_number(value)
        if number is None:
            raise _not_comparable(column, value, "a number. Write it like 1234.5")
        return fields.compare(column, number)

    # A typed date is a period, so that day<=2022-03 takes in all of March.
    try:
        period = np.datetime64(value.strip() if _ISO_DATE.fullmatch(value.strip()) else "no date")
    except ValueError:
        raise _not_comparable(column, value, "a date. Write it like 2022-03-01") from None
    start, end = days_of(period + np.arange(2))
    days = fields.numbers(column)
    return np.select([days < start, days < end, days >= end], [-1, 0, 1], np.nan)


def _not_comparable(column: str, value: str, fix: str) -> GradgapError:
    return GradgapError(f"--hold-out compares {excerpt(column)} with {excerpt(value)}, not {fix}.")
