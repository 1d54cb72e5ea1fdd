"""A column as a few names, and which of them each row has."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from gradgap._check.readers.fields.cells import Codes
from gradgap._check.readers.fields.names import folded, quoted


@dataclass(frozen=True, eq=False)
class Levels:
    names: tuple[str, ...]
    """Sorted by value if all are numbers, else by code point."""
    codes: Codes
    """For each row, its position in ``names``, or -1 where it is missing."""


def levels_of(names: Sequence[str | None], codes: Codes, values: dict[str, Decimal]) -> Levels:
    """From the name of each different value, and the value of each name that is a number."""
    order = sorted({name for name in names if name is not None})
    if len(values) == len(order):
        order.sort(key=values.__getitem__)
    positions: dict[str | None, int] = {name: at for at, name in enumerate(order)}
    rows = np.array([*(positions.get(name, -1) for name in names), -1], np.intp)[codes]
    rows.flags.writeable = False  # every caller gets the same array
    return Levels(tuple(order), rows)


def lookalikes(column: str, names: Sequence[str]) -> list[str]:
    """A note on levels that may be one level typed in two ways."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault("".join(folded(name).split()).removesuffix("."), []).append(name)
    alike = [quoted(each, " and ", 4) for each in spellings.values() if len(each) > 1]
    if not alike:
        return []
    more = f"; and {len(alike) - 5:,} more" if len(alike) > 5 else ""
    return [
        f"Column {quoted([column])} has levels that look alike and are kept apart: "
        f"{'; '.join(alike[:5])}{more}. If they are the same, spell them the same in the file."
    ]
