"""The paper's rule: a band around the diagonal is seen."""

import math
from typing import Any

import numpy as np

from gradgap._errors import GradgapError
from gradgap.splits._options import fraction, generator
from gradgap.splits._parts import Lots, divide, off_target, report
from gradgap.splits._rows import read
from gradgap.splits._split import Split


def cyclic(
    data: Any,
    *,
    factors: Any = None,
    share: float | None = None,
    control_share: float = 0.2,
    clusters: Any = None,
    seed: int = 0,
) -> Split:
    """With C sorted levels in each factor, hold out (y1, y2) unless (y2 − y1) mod C < k.

    k is ⌈C/2⌉, or what leaves `share` of the grid held out. In general, y2 is the last factor that
    has the most levels, and y1 is the sum of the others, each stretched to C levels.

    >>> cyclic(([0, 1, 2] * 30, [0, 0, 0, 1, 1, 1, 2, 2, 2] * 10)).combinations
    ({0: 0, 1: 2}, {0: 1, 1: 0}, {0: 2, 1: 1})
    """
    share = None if share is None else fraction(share, "share")
    control_share, rng = fraction(control_share, "control share", zero=True), generator(seed)
    rows = read(data, factors, clusters)
    grid = rows.factors("cyclic", 2)
    counts = {name: len(levels) for name, levels in grid.levels.items()}
    *others, longest = sorted(counts, key=counts.__getitem__)
    circle = counts[longest]
    band = math.ceil(circle / 2) if share is None else round(circle * (1 - share))
    # A band narrower than the step between two of its starts would skip levels.
    band = min(max(band, math.ceil(circle / counts[others[-1]])), circle - 1)
    start = np.sum([grid.codes[name] * circle // counts[name] for name in others], axis=0)
    held = ((grid.codes[longest] - start) % circle >= band)[grid.kind]
    if held.all() or not held.any():
        raise GradgapError(
            f"The cyclic rule holds out {'all' if held.any() else 'none'} of the combinations "
            "that occur, since it is made for a full grid. Use the automatic rule."
        )
    parts = divide(rows, ~held, held, control_share, Lots.draw(rows, rng))
    return report(rows, parts, "cyclic", () if share is None else off_target(held, share))
