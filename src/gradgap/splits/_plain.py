"""The two rules that do not look at combinations."""

from typing import Any

import numpy as np
import pandas as pd

from gradgap._errors import GradgapError, counted
from gradgap.splits import _words as words
from gradgap.splits._labels import Mask, column
from gradgap.splits._options import fraction, generator
from gradgap.splits._parts import Lots, carve, off_target, report, sample, touched
from gradgap.splits._rows import read, require_aligned
from gradgap.splits._split import Split


def random(
    data: Any,
    *,
    factors: Any = None,
    share: float = 0.2,
    control_share: float = 0.2,
    clusters: Any = None,
    seed: int = 0,
) -> Split:
    """Hold out a uniform sample of rows or clusters, so that only chance tells it from the control.

    >>> random({"colour": ["red", "blue"] * 50})
    Split(random: 64 train, 16 control, 20 held-out, 0 left out)
    """
    share, rng = fraction(share, "share"), generator(seed)
    control_share = fraction(control_share, "control share", zero=True)
    rows = read(data, factors, clusters)
    spare = rows.clusters - (2 if control_share else 1)
    if spare < 1:
        unit = "cluster" if rows.clustered else "row"
        raise GradgapError(
            f"The data has only {counted(rows.clusters, unit)} to use, and each part of the "
            f"split needs at least one. Use more {unit}s."
        )
    lots = Lots.draw(rows, rng)
    number = min(max(round(share * rows.clusters), 1), spare)
    held = sample(np.ones(rows.clusters, bool), number, lots.side)[rows.cluster]
    parts = carve(rows, ~held, held, control_share, lots)
    return report(rows, parts, "random", off_target(held, share))


def given(
    data: Any,
    held_out: Any,
    *,
    factors: Any = None,
    control_share: float = 0.2,
    clusters: Any = None,
    seed: int = 0,
) -> Split:
    """Take a split that you have, as a boolean per row. Carve its control and measure it.

    >>> given({"colour": ["red", "blue"] * 50}, [False] * 90 + [True] * 10)
    Split(given: 72 train, 18 control, 10 held-out, 0 left out)
    """
    control_share, rng = fraction(control_share, "control share", zero=True), generator(seed)
    rows = read(data, factors, clusters)
    require_aligned(data, held_out, "The choice of held-out rows")
    held = _booleans(held_out, len(rows.content.usable))[rows.content.usable]
    notes = []
    if mixed := int(np.sum(touched(rows, held) & touched(rows, ~held))):
        notes.append(
            f"The held-out rows share {counted(mixed, 'cluster')} with the other rows, "
            "so they may look easier than new data would. No row was moved."
        )
    parts = carve(rows, ~held, held, control_share, Lots.draw(rows, rng))
    return report(rows, parts, "given", notes)


def _booleans(held_out: Any, rows: int) -> Mask:
    values = pd.Series(column(held_out, "The choice of held-out rows"))
    if len(values) != rows:
        raise GradgapError(
            f"The choice of held-out rows has {counted(len(values), 'value')} for "
            f"{counted(rows, 'row')}. Give true or false for every row, not positions."
        )
    values = values.astype(object) if values.dtype != bool else values
    if len(wrong := values[~values.isin([False, True])]):
        raise GradgapError(
            f"The choice of held-out rows has {words.quote(wrong.iloc[0])} at position "
            f"{wrong.index[0]:,}. Give true or false for every row."
        )
    return values.to_numpy(bool)
