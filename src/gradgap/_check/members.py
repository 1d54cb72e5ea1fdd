"""The held-out groups and the training sources of a check: the combinations of the factors."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gradgap._check.readers.fields.levels import Levels
from gradgap._check.splitting import Rows
from gradgap._evidence import BLOCKS

MOST = 32
"""Of each kind. Every one adds passes to every probe."""


@dataclass(frozen=True, eq=False)
class Members:
    rows: dict[str, Rows] = field(default_factory=dict)
    """Name → row numbers. Together they are the whole part, unless there are none."""
    notes: tuple[str, ...] = ()


def members(factors: Mapping[str, Levels], rows: Rows, clusters: Rows, noun: str) -> Members:
    """Name the combinations among ``rows``. Those too small or too many are taken together.

    If that would be most of the rows, the factor with the most levels is ignored, and so on.
    """
    used = dict(factors)
    while used:
        codes = np.stack([levels.codes[rows] for levels in used.values()], axis=1)
        found, places = _combinations(codes)
        kept = _kept(places, clusters[rows])
        if 2 * np.isin(places, kept).sum() >= len(rows):
            break
        counts = [len(np.unique(column)) for column in codes.T]
        del used[max(zip(counts, range(len(used)), used, strict=True))[2]]
    else:
        note = f"No {noun} are named, since the factors cut their rows into too many small parts."
        return Members(notes=(note,) if factors else ())

    notes = []
    if len(used) < len(factors):
        notes.append(
            f"The {noun} are by {' and '.join(used)} alone, since the combinations of all factors "
            "are too many or too small."
        )
    if len(kept) + 1 == len(found):
        kept = np.arange(len(found))
    named: dict[str, Rows] = {}
    for place in kept:
        pairs = zip(used.items(), found[place], strict=True)
        name = ",".join(f"{factor}={levels.names[code]}" for (factor, levels), code in pairs)
        while name in named:  # levels may hold commas and equals signs
            name += "'"
        named[name] = rows[places == place]
    if rest := len(found) - len(kept):
        name = f"the other {rest:,}"
        named[name] = rows[~np.isin(places, kept)]
        notes.append(
            f'Among the {noun}, "{name}" are the smallest, taken together: a check lists up to '
            f"{MOST}, each of at least {BLOCKS} rows or clusters."
        )
    return Members(named, tuple(notes))


def _combinations(codes: Rows) -> tuple[Rows, Rows]:
    """As ``np.unique`` by rows, with each row's place among them, but many times faster."""
    places = np.zeros(len(codes), np.intp)
    for column in codes.T:
        _, examples, places = np.unique(
            places * (int(column.max()) + 1) + column, return_index=True, return_inverse=True
        )
    return codes[examples], places


def _kept(places: Rows, clusters: Rows) -> Rows:
    """The largest combinations that can be measured, with room for one more if any is left."""
    sizes = np.bincount(places)
    distinct = np.bincount(_combinations(np.stack([places, clusters], axis=1))[0][:, 0])
    largest = np.argsort(-sizes, kind="stable")
    enough = largest[distinct[largest] >= BLOCKS]
    return np.sort(enough[: MOST - (len(sizes) > MOST)])
