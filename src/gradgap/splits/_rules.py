"""The four rules that need no search: ``random``, ``given``, ``named`` and ``cyclic``."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gradgap._errors import GradgapError, counted
from gradgap.splits._assignment import (
    RandomKeys,
    assign,
    build_split,
    draw_control,
    fewest_seen_clusters,
    notes_on_share,
    sample_clusters,
)
from gradgap.splits._factors import EncodedFactors
from gradgap.splits._input import (
    check_control_share,
    check_fraction,
    make_rng,
    read_input,
    require_same_order,
)
from gradgap.splits._labels import Mask, as_column, is_tensor
from gradgap.splits._split import Split
from gradgap.splits._wording import format_combination, quote, suggest

_HELD_OUT_ARGUMENT = "The choice of held-out rows"


def random(
    data: Any,
    *,
    factors: Any = None,
    share: float = 0.2,
    control_share: float = 0.2,
    clusters: Any = None,
    seed: int = 0,
) -> Split:
    """Hold out a uniform sample of `share` of the rows, or of the clusters.

    The held-out rows then differ from the control only by chance.

    >>> random({"colour": ["red", "blue"] * 50})
    Split(random: 64 train, 16 control, 20 held-out, 0 left out)
    """
    share = check_fraction(share, "share")
    control_share = check_control_share(control_share)
    rng = make_rng(seed)
    rows = read_input(data, factors, clusters)

    most = rows.n_clusters - fewest_seen_clusters(control_share)
    if most < 1:
        raise GradgapError(
            f"The data has only {counted(rows.n_clusters, rows.noun)} to use, and each part of the "
            f"split needs at least one. Use more {rows.noun}s."
        )
    number = int(np.clip(round(share * rows.n_clusters), 1, most))
    keys = RandomKeys.draw(rows, rng)
    chosen = sample_clusters(np.ones(rows.n_clusters, bool), number, keys.held_out)
    held_out = chosen[rows.cluster_of_row]
    assignment = draw_control(rows, ~held_out, held_out, control_share, keys)
    return build_split(rows, assignment, "random", notes_on_share(held_out, share))


def given(
    data: Any,
    held_out: Any,
    *,
    factors: Any = None,
    control_share: float = 0.2,
    clusters: Any = None,
    seed: int = 0,
) -> Split:
    """Hold out the rows for which `held_out` is true, draw a control, and measure the split.

    >>> given({"colour": ["red", "blue"] * 50}, [False] * 90 + [True] * 10)
    Split(given: 72 train, 18 control, 10 held-out, 0 left out)
    """
    control_share = check_control_share(control_share)
    rng = make_rng(seed)
    rows = read_input(data, factors, clusters)
    require_same_order(data, held_out, _HELD_OUT_ARGUMENT)
    usable = rows.encoded.usable
    chosen = _read_booleans(held_out, len(usable))[usable]

    notes = []
    n_mixed = int(np.sum(rows.clusters_with(chosen) & rows.clusters_with(~chosen)))
    if n_mixed:
        notes.append(
            f"The held-out rows share {counted(n_mixed, 'cluster')} with the other rows, "
            "so they may look easier than new data would. No row was moved."
        )
    assignment = draw_control(rows, ~chosen, chosen, control_share, RandomKeys.draw(rows, rng))
    return build_split(rows, assignment, "given", notes)


def _read_booleans(held_out: Any, n_rows: int) -> Mask:
    values = pd.Series(as_column(held_out, _HELD_OUT_ARGUMENT))
    if len(values) != n_rows:
        raise GradgapError(
            f"{_HELD_OUT_ARGUMENT} has {counted(len(values), 'value')} for "
            f"{counted(n_rows, 'row')}. Give true or false for every row, not positions."
        )
    if values.dtype != bool:
        values = values.astype(object)  # as Python values, 0 and 1 equal False and True
    wrong = values[~values.isin([False, True])]
    if len(wrong):
        raise GradgapError(
            f"{_HELD_OUT_ARGUMENT} has {quote(wrong.iloc[0])} at position "
            f"{wrong.index[0]:,}. Give true or false for every row."
        )
    return values.to_numpy(bool)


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
    control_share = check_control_share(control_share)
    rng = make_rng(seed)
    conditions = _read_conditions(hold_out)
    rows = read_input(data, factors, clusters)
    grid = rows.require_factors("named", 1)

    held_out = _matching_combinations(grid, conditions)[grid.pattern_of_row]
    assignment = assign(rows, ~held_out, held_out, control_share, RandomKeys.draw(rows, rng))
    return build_split(rows, assignment, "named")


def _read_conditions(hold_out: Any) -> Sequence[Mapping[Any, Any]]:
    conditions = [hold_out] if isinstance(hold_out, Mapping) else hold_out
    is_list = isinstance(conditions, list | tuple) and len(conditions) > 0
    if not is_list or not all(isinstance(each, Mapping) and each for each in conditions):
        raise GradgapError(
            "What to hold out must be a dict from factor to level, or a list of them, "
            f"and none may be empty. Got {quote(hold_out)}."
        )
    return list(conditions)


def _matching_combinations(grid: EncodedFactors, conditions: Sequence[Mapping[Any, Any]]) -> Mask:
    """Return which combinations match any condition. Each condition must match at least one."""
    level_codes = {}
    for name, levels in grid.levels.items():
        level_codes[name] = {level: code for code, level in enumerate(levels)}

    # All the conditions on the same factors are looked up in one pass over the combinations.
    by_factors: dict[tuple[Any, ...], dict[tuple[int, ...], Any]] = defaultdict(dict)
    for condition in conditions:
        codes = tuple(_code_of_level(level_codes, *item) for item in condition.items())
        by_factors[tuple(condition)][codes] = condition

    matching = np.zeros(len(grid.pattern_sizes), bool)
    for names, by_codes in by_factors.items():
        wanted = pd.MultiIndex.from_tuples(list(by_codes))
        occurring = pd.MultiIndex.from_arrays([grid.codes[name] for name in names])
        condition_of_combination = wanted.get_indexer(occurring)
        matches = condition_of_combination >= 0
        n_matches = np.bincount(condition_of_combination[matches], minlength=len(wanted))
        if not n_matches.all():
            unmatched = list(by_codes.values())[n_matches.argmin()]
            raise GradgapError(
                f"No row has {format_combination(unmatched)}. Hold out a combination that occurs."
            )
        matching |= matches
    return matching


def _code_of_level(level_codes: dict[Any, dict[Any, int]], name: Any, level: Any) -> int:
    if name not in level_codes:
        raise GradgapError(f"{quote(name)} is not one of the factors. {suggest(name, level_codes)}")
    if is_tensor(level):
        level = level.tolist()
    if not pd.api.types.is_hashable(level):
        raise GradgapError(
            f"A combination has one level of {quote(name)}, not {quote(level)}. "
            "Name a combination for each."
        )
    if level not in level_codes[name]:
        raise GradgapError(
            f"No usable row has the level {quote(level)} of the factor {quote(name)}. "
            f"{suggest(level, level_codes[name])}"
        )
    return level_codes[name][level]


def cyclic(
    data: Any,
    *,
    factors: Any = None,
    share: float | None = None,
    control_share: float = 0.2,
    clusters: Any = None,
    seed: int = 0,
) -> Split:
    """Hold out the combinations outside a band along the grid's diagonal, as the paper does.

    With C sorted levels in each factor, (y1, y2) is held out unless (y2 − y1) mod C < k. The
    band's width k is ⌈C/2⌉, or what leaves `share` of the grid held out. In general, y2 is the last
    factor that has the most levels, and y1 is the sum of the others, each stretched to C levels.

    >>> cyclic(([0, 1, 2] * 30, [0, 0, 0, 1, 1, 1, 2, 2, 2] * 10)).combinations
    ({0: 0, 1: 2}, {0: 1, 1: 0}, {0: 2, 1: 1})
    """
    if share is not None:
        share = check_fraction(share, "share")
    control_share = check_control_share(control_share)
    rng = make_rng(seed)
    rows = read_input(data, factors, clusters)
    grid = rows.require_factors("cyclic", 2)

    held_out = _outside_band(grid, share)[grid.pattern_of_row]
    if held_out.all() or not held_out.any():
        how_many = "all" if held_out.any() else "none"
        raise GradgapError(
            f"The cyclic rule holds out {how_many} of the combinations "
            "that occur, since it is made for a full grid. Use the automatic rule."
        )
    assignment = assign(rows, ~held_out, held_out, control_share, RandomKeys.draw(rows, rng))
    notes = []
    if share is not None:
        notes = notes_on_share(held_out, share)
    return build_split(rows, assignment, "cyclic", notes)


def _outside_band(grid: EncodedFactors, share: float | None) -> Mask:
    n_levels = {name: len(levels) for name, levels in grid.levels.items()}
    *others, longest = sorted(n_levels, key=n_levels.__getitem__)
    period = n_levels[longest]

    width = math.ceil(period / 2)
    if share is not None:
        width = round(period * (1 - share))
    # A band narrower than the step between two of its starts would skip levels.
    step = math.ceil(period / n_levels[others[-1]])
    width = min(max(width, step), period - 1)

    stretched = [grid.codes[name] * period // n_levels[name] for name in others]
    band_start = np.sum(stretched, axis=0)
    outside: Mask = (grid.codes[longest] - band_start) % period >= width
    return outside
