"""Names and combinations as typed on the command line: a,b and Species=Adelie,Island=Dream."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NoReturn

from gradgap._check.readers.fields.names import candidates, match, squeezed
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

MAX_PARTS = 200
"""Of one combination."""

_MOST_INSIDE = 12
"""Commas or = that a name or level may hold without quotes."""
_EXAMPLE = 'Write it like Species=Adelie,Island=Dream, or Stage="Adult, 1 Egg" for a comma.'
# A quote counts only at both ends of a name, so that O'Brien and '90s need no care.
_QUOTED = {
    end: re.compile(
        rf"""\s*(?:"((?:""|[^"])*)"|'((?:''|[^']|'(?=\w))*)'|“([^”]*)”|‘(.*?)’)\s*(?={end}|\Z)"""
    )
    for end in ",="
}
Pair = tuple[str, str]
"""As typed, and as matched."""


def listed(typed: str, names: Sequence[str] = ()) -> list[str]:
    """The parts between commas, as typed. A comma in quotes or in one of ``names`` is kept."""
    known = {squeezed(name) for name in names}
    has_commas = any("," in name for name in known)
    parts, start = [], 0
    while start <= len(typed):
        readings = _readings(typed, start, ",")
        part, end = next(readings)
        if not typed[start:end].strip():
            raise GradgapError(
                f"{excerpt(typed)} has an empty part. Put one comma between names, like a,b,c."
            )
        for longer, stop in readings if has_commas else ():
            pieces = squeezed(longer).split(",")
            if squeezed(longer) in known and not known.issuperset(pieces):
                part, end = longer, stop
        parts.append(part)
        start = end + 1
    return parts


def combination(
    typed: str, columns: Sequence[str], levels: Callable[[str], Sequence[str]]
) -> tuple[dict[str, str], list[Pair]]:
    """The level of each column that ``typed`` names, and each name that was typed otherwise."""
    if typed.count(",") >= MAX_PARTS:
        raise GradgapError(f"{excerpt(typed)} has more than {MAX_PARTS} parts. {_EXAMPLE}")
    reached = [0]

    @cache
    def parse(start: int) -> list[tuple[Pair, Pair]] | None:
        """The reading of the rest in which commas and = separate as early as they can."""
        reached.append(start)
        for name, middle in _readings(typed, start, "="):
            if middle == len(typed) or len(column := candidates(name, columns)) != 1:
                continue
            for value, end in _readings(typed, middle + 1, ","):
                if len(level := candidates(value, levels(column[0]))) == 1:
                    rest = [] if end == len(typed) else parse(end + 1)
                    if rest is not None:
                        return [((name, column[0]), (value, level[0])), *rest]
        return None

    parts = parse(0) or _refuse(typed, max(reached), columns, levels)
    chosen: dict[str, str] = {}
    for (_, column), (_, level) in parts:
        if column in chosen:
            raise GradgapError(
                f"{excerpt(typed)} names the column {excerpt(column)} twice. Give each combination "
                "its own --hold-out, like --hold-out Island=Dream --hold-out Island=Biscoe."
            )
        chosen[column] = level
    return chosen, [pair for part in parts for pair in part if pair[0] != pair[1]]


def _readings(typed: str, start: int, end: str) -> Iterator[tuple[str, int]]:
    """Each text that may begin here and stop at ``end``, likeliest first, and where it stops."""
    if found := _QUOTED[end].match(typed, start):
        quote = found[0].lstrip()[0]
        yield found[found.lastindex or 0].replace(2 * quote, quote), found.end()
    for stop in islice(re.compile(rf"{end}|\Z").finditer(typed, start), _MOST_INSIDE + 1):
        yield typed[start : stop.start()].strip(), stop.start()


def _refuse(
    typed: str, start: int, columns: Sequence[str], levels: Callable[[str], Sequence[str]]
) -> NoReturn:
    """Say what is wrong with the part that begins at ``start``."""
    part, _ = next(_readings(typed, start, ","))
    name, middle = next(_readings(typed, start, "="))
    is_quoted = _QUOTED["="].match(typed, start) is not None
    if not part:
        problem = "has an empty part"
    elif middle == len(typed) or ("=" not in part and not is_quoted):
        problem = f"has no = in {excerpt(part)}"
    elif not name:
        problem = "has no column before an ="
    else:
        column = match(name, columns, "column")
        value, _ = next(_readings(typed, middle + 1, ","))
        if value:
            match(value, levels(column), f"level of {excerpt(column)}")
        problem = f"has no level for {excerpt(column)}"
    raise GradgapError(f"{excerpt(typed)} {problem}. {_EXAMPLE}")
