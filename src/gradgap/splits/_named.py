"""Hold out the combinations that the user names."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gradgap._errors import GradgapError
from gradgap.splits import _words as words
from gradgap.splits._factors import Factors
from gradgap.splits._labels import Mask
from gradgap.splits._options import fraction, generator
from gradgap.splits._parts import Lots, divide, report
from gradgap.splits._rows import read
from gradgap.splits._split import Split


def named(
    data: Any,
    hold_out: Any,
    *,
    factors: Any = None,
    control_share: float = 0.2,
    clusters: Any = None,
    seed: int = 0,
) -> Split:
    """Hold out the rows that match a dict of factor to level, or any in a list of such dicts.

    A dict may name only some of the factors.

    >>> data = {"colour": ["red", "blue"] * 20, "animal": ["cat"] * 20 + ["dog"] * 20}
    >>> named(data, {"colour": "red", "animal": "dog"}).combinations
    ({'colour': 'red', 'animal': 'dog'},)
    """
    control_share, rng = fraction(control_share, "control share", zero=True), generator(seed)
    wanted = [hold_out] if isinstance(hold_out, Mapping) else hold_out
    if not (
        isinstance(wanted, list | tuple)
        and wanted
        and all(isinstance(levels, Mapping) and levels for levels in wanted)
    ):
        raise GradgapError(
            "What to hold out must be a dict from factor to level, or a list of them, "
            f"and none may be empty. Got {words.quote(hold_out)}."
        )
    rows = read(data, factors, clusters)
    grid = rows.factors("named", 1)
    held = _matching(grid, wanted)[grid.kind]
    parts = divide(rows, ~held, held, control_share, Lots.draw(rows, rng))
    return report(rows, parts, "named")


def _matching(grid: Factors, wanted: Any) -> Mask:
    numbers = {name: {v: i for i, v in enumerate(levels)} for name, levels in grid.levels.items()}
    # One pass over the combinations for each set of factors, however many dicts name that set.
    asked: dict[tuple[Any, ...], dict[tuple[int, ...], Any]] = defaultdict(dict)
    for levels in wanted:
        codes = tuple(_code(numbers, name, level) for name, level in levels.items())
        asked[tuple(levels)][codes] = levels
    chosen = np.zeros(len(grid.sizes), bool)
    for names, by_codes in asked.items():
        occurring = pd.MultiIndex.from_arrays([grid.codes[name] for name in names])
        which = pd.MultiIndex.from_tuples(list(by_codes)).get_indexer(occurring)
        found = np.bincount(which[which >= 0], minlength=len(by_codes))
        if not found.all():
            absent = list(by_codes.values())[found.argmin()]
            raise GradgapError(
                f"No row has {words.combination(absent)}. Hold out a combination that occurs."
            )
        chosen |= which >= 0
    return chosen


def _code(numbers: dict[Any, dict[Any, int]], name: Any, level: Any) -> int:
    if name not in numbers:
        raise GradgapError(
            f"{words.quote(name)} is not one of the factors. {words.advice(name, numbers)}"
        )
    level = level.tolist() if hasattr(level, "detach") else level
    if not pd.api.types.is_hashable(level):
        raise GradgapError(
            f"A combination has one level of {words.quote(name)}, not {words.quote(level)}. "
            "Name a combination for each."
        )
    if level not in numbers[name]:
        raise GradgapError(
            f"No usable row has the level {words.quote(level)} of the factor {words.quote(name)}. "
            f"{words.advice(level, numbers[name])}"
        )
    return numbers[name][level]
