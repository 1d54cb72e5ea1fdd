"""A column as levels, numbers or texts: an error, or the result and what was decided on the way."""

from collections import Counter
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from gradgap._check.readers.fields import dates
from gradgap._check.readers.fields.cells import Floats, Mask
from gradgap._check.readers.fields.field import EXACT, Field
from gradgap._check.readers.fields.levels import Levels, levels_of, lookalikes
from gradgap._check.readers.fields.names import quoted
from gradgap._check.readers.fields.notes import Missing, Note, rows
from gradgap._check.readers.fields.numerals import canonical
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

Place = Callable[[int], str]


def as_texts(field: Field) -> tuple[list[str | None], list[Note]]:
    texts = np.array([*_spellings(field), None], object)[field.cells.codes]
    return texts.tolist(), _on_missing(field)


def as_numbers(field: Field, place: Place) -> tuple[Floats, list[Note]]:
    column = excerpt(field.name)
    if field.holds == "dates":
        values, notes = _days(field, place), _on_dates(field)
    else:
        values, notes = field.floats, _on_spelling(field, place)
        if len(units := _units(field)) > 1:
            raise GradgapError(
                f"Column {column} is in {quoted(units, ' in one file and ')} in the other. "
                "Give both files the same unit. A feature can be left out with --ignore."
            )
        notes += [
            f"Column {column}: the {excerpt(unit)} beside each number is left off."
            for unit in units
        ]
    strays = field.is_present & ~np.isfinite(values)
    if strays.any():
        problem = "is not a date" if field.holds == "dates" else "is not a number"
        if field.is_number[field.cells.codes[field.cells.first(strays)[0]]]:
            problem = "has another decimal mark than the column is read with (see --decimal)"
        count = field.cells.rows(strays)
        more = f" It is the first of {count:,} such cells." if count > 1 else ""
        raise GradgapError(
            f"{_cell(field, strays, place)}, which {problem}.{more} Correct it, or count it "
            "as missing with --missing. A feature can be left out with --ignore."
        )
    numbers = np.append(np.where(field.is_present, values, np.nan), np.nan)[field.cells.codes]
    numbers.flags.writeable = False  # every caller gets the same array
    return numbers, [*_on_missing(field), *notes]


def as_levels(field: Field, place: Place) -> tuple[Levels, list[Note]]:
    names = [n and n.replace("\u00a0", " ").replace("\u202f", " ") for n in _spellings(field)]
    values: dict[str, Decimal] = {}
    notes = _on_missing(field)
    if field.holds == "numbers" and len(_units(field)) < 2:
        notes += _on_spelling(field, place) + _name_numbers(field, names, values)
    elif field.holds == "dates" and field.days is not None:
        chosen = np.flatnonzero(field.is_present & ~np.isnan(field.days))
        for at, name in zip(chosen.tolist(), dates.spelt(field.days[chosen]), strict=True):
            names[at] = name
        notes += _on_dates(field)
    elif field.holds == "truths":
        names = [name and name.lower() for name in names]
    elif 2 * field.cells.rows(field.is_number) >= field.cells.rows(field.is_other) > 0:
        word = field.is_other & ~field.is_number
        if word.any() and not field.found[0][0].knows_missing:
            notes.append(
                f"{_cell(field, word, place)}, and {field.cells.rows(word):,} of its cells are not "
                "numbers, so it is read as categories. If they are missing values, use --missing."
            )
    levels = levels_of(names, field.cells.codes, values)
    return levels, [*notes, *lookalikes(field.name, [n for n in levels.names if n not in values])]


def _name_numbers(field: Field, names: list[str | None], values: dict[str, Decimal]) -> list[str]:
    """Give each number its one name, in place. With a unit, that is its first spelling."""
    has_unit, first = bool(_units(field)), 0
    notes: list[str] = []
    named: dict[Decimal, str] = {}
    for part, mark, floats in zip(field.parts, field.marks, field.split(field.floats), strict=True):
        is_code, numbers = part.numbers.is_code.tolist(), floats.tolist()
        spelt: dict[str, str] = {}
        for at in np.flatnonzero(np.isfinite(floats)).tolist():
            number, name = numbers[at], names[first + at] or ""
            is_exact = abs(number) < EXACT
            value = Decimal(repr(number)) if is_exact else part.numbers.exact(at, mark or ".")
            level = name
            if not is_code[at]:
                level = named.setdefault(value, name) if has_unit else canonical(value)
            if spelt.setdefault(level, name) != name and not notes:
                notes.append(
                    f"Column {excerpt(field.name)}: spellings of one number, such as "
                    f"{quoted([spelt[level], name], ' and ')}, are one level."
                )
            names[first + at], values[level] = level, value
        first += len(floats)
    return notes


def _spellings(field: Field) -> list[str | None]:
    found = zip(field.cells.values.to_pylist(), field.is_present.tolist(), strict=True)
    return [text if is_present else None for text, is_present in found]


def _units(field: Field) -> list[str]:
    return list(dict.fromkeys(part.numbers.unit for part in field.parts if part.numbers.unit))


def _cell(field: Field, chosen: Mask, place: Place) -> str:
    row, value = field.cells.first(chosen)
    return f"{place(row)}: column {excerpt(field.name)} holds {excerpt(value)}"


def _days(field: Field, place: Place) -> Floats:
    if field.days is None:
        cell = _cell(field, field.each(lambda part: part.dates.is_ambiguous), place)
        raise GradgapError(
            f"{cell}, and its day and month cannot be told apart. Write the dates like "
            "2024-01-31. A feature can be left out with --ignore."
        )
    return field.days


def _on_dates(field: Field) -> list[str]:
    orders = {order for part in field.parts for order in part.dates.orders}
    decided = [f"the {order} first" for order in orders if len(orders) == 1]
    if any(part.dates.has_short_years for part in field.parts):
        decided.append("the year last, between 1969 and 2068")
    how = " and ".join(decided)
    return [f"Column {excerpt(field.name)}: dates are read with {how}."] if how else []


def _on_spelling(field: Field, place: Place) -> list[str]:
    """Refuse numbers that could be read in two ways, and say how the others are read."""
    unknown = [
        part.numbers.is_ambiguous & part.is_other & (mark is None)
        for part, mark in zip(field.parts, field.marks, strict=True)
    ]
    if None in field.marks:
        raise GradgapError(
            f"{_cell(field, np.concatenate(unknown), place)}, where the mark may be decimal or "
            "may set off thousands. Name the decimal mark with --decimal . or --decimal ,"
        )
    notes = []
    for (parsed, part), mark in zip(field.found, field.marks, strict=True):
        file = parsed.name
        if mark == "," and (part.numbers.signs or part.numbers.is_ambiguous.any()):
            notes.append(f"{file}: numbers are read with a decimal comma. --decimal settles it.")
        elif part.numbers.has_commas:
            notes.append(f"{file}: commas in numbers set off thousands. --decimal settles it.")
        if part.numbers.is_accounting:
            notes.append(f"{file}: numbers spelt like (5) or 5- are read as negative.")
    return notes


def _on_missing(field: Field) -> list[Note]:
    chosen = field.is_marker | ~field.is_present
    counts: Counter[str] = Counter()
    for text, count in zip(field.cells.spellings(chosen), field.cells.counts[chosen], strict=True):
        counts[text] += int(count)
    notes: list[Note] = [
        f"Column {excerpt(field.name)}: {excerpt(text)} is read as a level in "
        f"{rows(counts.pop(text))}, since {reason}. To count it as missing, use --missing {text}."
        for text, reason in field.kept.items()
    ]
    if counts:
        spellings = f"{quoted(sorted(counts))} {'is' if len(counts) == 1 else 'are'}"
        notes.append(Missing(field.name, spellings, counts.total()))
    return notes
