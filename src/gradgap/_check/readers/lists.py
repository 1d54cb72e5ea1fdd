"""Lists as typed on the command line, such as a,b or "Adult, 1 Egg",Chick."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from gradgap._check.readers.names import squeezed
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

_MOST_INSIDE = 12
"""Commas or other marks that a name or level may hold without quotes."""
# A quote counts only at both ends of a name, so that O'Brien and '90s need no care.
_QUOTED = r"""\s*(?:"((?:""|[^"])*)"|'((?:''|[^']|'(?=\w))*)'|“([^”]*)”|‘(.*?)’)\s*"""


def listed(typed: str, names: Sequence[str] = (), mark: str = ",") -> list[str]:
    """Split at ``mark``, but not inside quotes or inside one of ``names``."""
    known = {squeezed(name) for name in names}
    parts, start = [], 0
    while start <= len(typed):
        (part, end), *longer_parts = readings(typed, start, mark)
        if not typed[start:end].strip():
            raise GradgapError(
                f"{excerpt(typed)} has an empty part. Write it like a{mark}b{mark}c."
            )
        for longer, stop in longer_parts:
            if squeezed(longer) in known and not known.issuperset(squeezed(longer).split(mark)):
                part, end = longer, stop
        parts.append(part)
        start = end + 1
    return parts


def readings(typed: str, start: int, marks: str) -> Iterator[tuple[str, int]]:
    """Yield each text from ``start`` to one of ``marks``, likeliest first, with its end."""
    end = rf"[{re.escape(marks)}]|\Z"
    if found := re.compile(rf"{_QUOTED}(?={end})").match(typed, start):
        quote = found[0].lstrip()[0]
        yield found[found.lastindex or 0].replace(2 * quote, quote), found.end()
    for stop in islice(re.compile(end).finditer(typed, start), _MOST_INSIDE + 1):
        yield typed[start : stop.start()].strip(), stop.start()
