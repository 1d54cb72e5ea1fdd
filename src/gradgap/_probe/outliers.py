"""Finds the rare rows that dominate a gradient, which a sample would mostly miss.

A sample without them looks sure of a wrong answer. So many more rows are scanned, with forward
passes alone, and every chunk then gets its share of those that stand out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradgap._datasets.rows import Indices, Rows
from gradgap._distributed.ranks import Ranks
from gradgap._evidence import BLOCKS, Floats
from gradgap._session.passes import Passes

# The first scan sees a row in a thousand 98 times in 100. If it finds any, the second goes on.
_FIRST_ROWS, _FIRST_SAMPLES, _MOST_SAMPLES = 4096, 32, 256
_GROUP, _SPLIT = 64, 8

# One row in a thousand at this many standard deviations varies as much as all the others.
_DEVIATIONS = 32
_DEVIATIONS_PER_MAD = 1.4826

# Above this mean, a cross entropy has so many large losses that no few dominate.
_HIGH_LOSS = 0.05

_Size = Callable[[Indices], float]
"""A sum over some rows, to which an outlier adds far more than the others."""


@dataclass(frozen=True, eq=False)
class Outliers:
    rows: Indices
    scanned: float
    """The share of the data set that they were found in."""

    def within(self, start: int, stop: int) -> "Outliers":
        """Those of a part of the data set, in its own numbering."""
        return replace(self, rows=self.rows[(self.rows >= start) & (self.rows < stop)] - start)


def find_outliers(
    passes: Passes, name: str, data: Rows, *, samples: int, batch_size: int, seed: int, ranks: Ranks
) -> Outliers | None:
    """All ranks call this together, and share the work."""
    data = replace(data, weights=None)
    order = np.random.default_rng(seed).permutation(len(data))[: _MOST_SAMPLES * samples]
    size = _size(passes, name, data, order[:samples], batch_size, ranks)
    if size is None:
        return None

    def sizes(groups: Sequence[Indices]) -> Floats:
        return np.array(ranks.map(size, groups), dtype=float)

    first = min(_FIRST_ROWS, _FIRST_SAMPLES * samples)
    groups = _groups(order[:first])
    totals = sizes(groups)
    lengths = np.array([len(group) for group in groups])
    if not np.isfinite(totals).any():  # the probe will say so
        return None
    usual = float(np.median((totals / lengths)[np.isfinite(totals)]))
    deviations = (abs(totals - usual * lengths) / np.sqrt(lengths))[np.isfinite(totals)]
    # Rows that are all alike differ by rounding, and that is no outlier.
    spread = max(_DEVIATIONS_PER_MAD * float(np.median(deviations)), 0.1 * abs(usual))

    def search(groups: Sequence[Indices], totals: Floats) -> list[int]:
        """Split the groups that stand out, down to single rows."""
        excess = totals - usual * np.array([len(group) for group in groups])
        odd = [g for g, over in zip(groups, excess, strict=True) if over > _DEVIATIONS * spread]
        found = [int(group[0]) for group in odd if len(group) == 1]
        parts = [p for g in odd if len(g) > 1 for p in np.array_split(g, min(_SPLIT, len(g)))]
        return found + search(parts, sizes(parts)) if parts else found

    if not (found := search(groups, totals)):
        return None
    if len(order) > first:
        groups = _groups(order[first:])
        found += search(groups, sizes(groups))
    return Outliers(np.sort(found), len(order) / len(data))


def _groups(rows: Indices) -> list[Indices]:
    return np.array_split(rows, min(max(len(rows) // _GROUP, 2 * BLOCKS), len(rows)))


def _size(
    passes: Passes, name: str, data: Rows, pilot: Indices, batch_size: int, ranks: Ranks
) -> _Size | None:
    """The loss or, where only a huge input can give a huge gradient, the inputs' size."""

    def loss(rows: Indices) -> float:
        return passes.tally(name, data, rows, batch_size, 0).loss

    def mean_loss(rows: Indices) -> float:
        return passes.tally(name, data, rows, batch_size, 0).mean

    means = ranks.map(mean_loss, np.array_split(pilot[: 32 * BLOCKS], BLOCKS))
    form = passes.agreed_form(ranks)
    if not (form.bounded and np.median(means) > _HIGH_LOSS):
        return loss
    if not form.float_inputs:
        return None
    return lambda rows: passes.input_size(name, data, rows, batch_size)
