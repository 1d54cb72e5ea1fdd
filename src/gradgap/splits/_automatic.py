"""The automatic rule: hold out random combinations while every level stays in training.

Two constraints shape the choice. Each level has an *allowance*: the most rows that it may lose to
the held-out part. And the seen combinations should stay *connected*, in the graph whose nodes are
the levels, and in which each combination links its own levels. Between unconnected components,
even an additive model cannot tell which factor causes a difference.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from gradgap._errors import GradgapError
from gradgap.splits._assignment import Assignment, RandomKeys, assign, build_split, notes_on_share
from gradgap.splits._factors import EncodedFactors
from gradgap.splits._input import (
    SplitInput,
    check_control_share,
    check_fraction,
    make_rng,
    read_input,
)
from gradgap.splits._labels import Integers, Mask
from gradgap.splits._split import Split

_CLOSE_ENOUGH = 1.1
"""A choice that misses the share by at most this factor is taken at once."""

_RISK_OF_LOSING_A_LEVEL = 0.001

Allowance = dict[Any, Integers]
"""For each factor, the most rows that each level may lose to the held-out part."""


@dataclass(frozen=True, eq=False)
class _Constraints:
    """One set of constraints under which combinations are chosen."""

    allowance: Allowance
    keep_connected: bool
    penalty: float
    """Looser constraints are used only if they come nearer to the share by this factor."""


def automatic(
    data: Any,
    *,
    factors: Any = None,
    share: float = 0.2,
    control_share: float = 0.2,
    clusters: Any = None,
    seed: int = 0,
) -> Split:
    """Hold out whole combinations, about `share` of the rows, and keep every level in training.

    >>> digit, colour = zip(*[(d, c) for d in range(5) for c in "rgby"] * 10)
    >>> split = automatic({"digit": digit, "colour": colour})
    >>> split, len(split.combinations)
    (Split(automatic: 128 train, 32 control, 40 held-out, 0 left out), 4)
    """
    share = check_fraction(share, "share")
    control_share = check_control_share(control_share)
    rng = make_rng(seed)
    rows = read_input(data, factors, clusters)
    grid = rows.require_factors("automatic", 2)

    notes = []
    kept_share = (1 - share) / 2
    loose = _allowance(rows, grid, kept_share, kept_rows=1)
    if _within(grid, loose).any():
        strict = _allowance(rows, grid, kept_share, _rows_to_survive_control(rows, control_share))
    else:
        loose = strict = _allowance(rows, grid, kept_share=0, kept_rows=1)
        notes.append(
            "Whichever combination is held out, it takes most of the rows of one of its levels."
        )
    if not _within(grid, loose).any():
        or_cluster = " or in no other cluster" if rows.has_clusters else ""
        raise GradgapError(
            "No combination can be held out, because each has a level that occurs in no other "
            f"combination{or_cluster}. That happens when one factor is nested in another. "
            "Choose factors that cross, or split at random."
        )

    attempts = [
        _Constraints(strict, keep_connected=True, penalty=1),
        _Constraints(loose, keep_connected=True, penalty=1.25),
        _Constraints(loose, keep_connected=False, penalty=3),
    ]
    chosen, constraints = _best_attempt(grid, attempts, share * len(grid.pattern_of_row), rng)
    if not constraints.keep_connected and _disconnects(grid, chosen):
        notes.append(
            "The seen combinations fall into groups that share no level, so training cannot "
            "show which factor makes those groups differ."
        )
    held_out = chosen[grid.pattern_of_row]
    assignment = _assign_keeping_levels(rows, grid, held_out, control_share, rng)
    return build_split(rows, assignment, "automatic", notes_on_share(held_out, share) + notes)


def _rows_to_survive_control(rows: SplitInput, control_share: float) -> int:
    """Return how many seen rows a level needs, so that chance rarely takes all from training."""
    chance_per_row = control_share
    if rows.has_clusters:
        chance_per_row = (1 + control_share) / 2  # half of the mixed clusters lose their seen rows
    if not chance_per_row:
        return 1
    return math.ceil(math.log(_RISK_OF_LOSING_A_LEVEL, chance_per_row))


def _allowance(
    rows: SplitInput, grid: EncodedFactors, kept_share: float, kept_rows: int
) -> Allowance:
    """Let each level lose all but ``kept_share`` of its rows, and keep at least ``kept_rows``."""
    allowance = {}
    for name, codes in grid.codes.items():
        total = np.bincount(codes, grid.pattern_sizes)
        kept = np.maximum(np.ceil(kept_share * total), kept_rows)
        allowance[name] = (total - kept).astype(np.int64)
        if rows.has_clusters:
            # A level that lies within one cluster cannot be both seen and held out.
            level_of_row = codes[grid.pattern_of_row]
            some_cluster = np.empty(len(total), np.intp)
            some_cluster[level_of_row] = rows.cluster_of_row
            elsewhere = np.bincount(level_of_row, rows.cluster_of_row != some_cluster[level_of_row])
            allowance[name][elsewhere == 0] = 0
    return allowance


def _within(grid: EncodedFactors, allowance: Allowance) -> Mask:
    """Return which combinations, each taken alone, are within the allowance of all their levels."""
    within = np.ones(len(grid.pattern_sizes), bool)
    for name, codes in grid.codes.items():
        within &= grid.pattern_sizes <= allowance[name][codes]
    return within


def _best_attempt(
    grid: EncodedFactors, attempts: list[_Constraints], target: float, rng: np.random.Generator
) -> tuple[Mask, _Constraints]:
    """Choose about ``target`` rows' worth of combinations, and return the constraints they meet."""
    best = np.zeros(len(grid.pattern_sizes), bool), attempts[0]
    lowest_cost = math.inf
    for constraints in attempts:
        if constraints.penalty >= lowest_cost:
            break  # even an exact hit would not make up for the penalty
        chosen, miss = _choose(grid, constraints, target, rng)
        if miss * constraints.penalty < lowest_cost:
            best = chosen, constraints
            lowest_cost = miss * constraints.penalty
    return best


def _choose(
    grid: EncodedFactors, constraints: _Constraints, target: float, rng: np.random.Generator
) -> tuple[Mask, float]:
    """Return the best of some random choices, and the factor by which it misses the target."""
    allowed = _within(grid, constraints.allowance)
    best = np.zeros(len(allowed), bool)
    least_miss = math.inf
    n_tries = int(np.clip(200_000 // len(allowed), 1, 50))
    for _ in range(n_tries):
        order = rng.permutation(np.flatnonzero(allowed))
        if constraints.keep_connected:
            # Connect the levels with the combinations that are least likely to be chosen.
            preferred = np.concatenate([np.flatnonzero(~allowed), order[::-1]])
            must_stay = np.zeros(len(allowed), bool)
            must_stay[_spanning_combinations(grid, preferred)] = True
            order = order[~must_stay[order]]
        if not len(order):
            continue
        chosen = _take_in_order(grid, constraints.allowance, target, order)
        n_rows = int(grid.pattern_sizes[chosen].sum())
        miss = max(n_rows / target, target / n_rows)
        if miss < least_miss:
            best = chosen
            least_miss = miss
        if least_miss <= _CLOSE_ENOUGH:
            break
    return best, least_miss


def _take_in_order(
    grid: EncodedFactors, allowance: Allowance, target: float, order: Integers
) -> Mask:
    """Take combinations, many at a time, while they are allowed and bring the target nearer."""
    sizes = grid.pattern_sizes
    chosen = np.zeros(len(sizes), bool)
    smallest = order[sizes[order].argmin()]
    allowance = dict(allowance)
    while True:
        order = order[sizes[order] < 2 * target]
        if not len(order):
            break
        midpoints = np.cumsum(sizes[order]) - sizes[order] / 2
        batch = order[midpoints < target]
        fits = np.ones(len(batch), bool)
        for name, codes in grid.codes.items():
            fits &= _cumsum_per_level(codes[batch], sizes[batch]) <= allowance[name][codes[batch]]
        batch = batch[fits]

        chosen[batch] = True
        target -= sizes[batch].sum()
        for name, codes in grid.codes.items():
            spent = np.bincount(codes[batch], sizes[batch], len(allowance[name]))
            allowance[name] = allowance[name] - spent.astype(int)
        available = _within(grid, allowance) & ~chosen
        order = order[available[order]]
    if not chosen.any():
        chosen[smallest] = True
    return chosen


def _cumsum_per_level(codes: Integers, sizes: Integers) -> Integers:
    """Return each size plus all the earlier sizes that have the same code."""
    order = np.argsort(codes.astype(np.int16), kind="stable")  # a radix sort, for 16 bits
    totals = np.bincount(codes, sizes).astype(np.int64)
    total_of_lower_codes = np.cumsum(totals) - totals
    result = np.empty(len(codes), np.int64)
    result[order] = np.cumsum(sizes[order]) - total_of_lower_codes[codes[order]]
    return result


def _disconnects(grid: EncodedFactors, held_out: Mask) -> bool:
    """Return whether the levels fall into more components without these combinations."""
    before, _ = connected_components(_level_graph(grid, np.arange(len(held_out))), directed=False)
    after, _ = connected_components(_level_graph(grid, np.flatnonzero(~held_out)), directed=False)
    return bool(after > before)


def _spanning_combinations(grid: EncodedFactors, preferred: Integers) -> Integers:
    """Return a few combinations that connect all that can be connected, preferring earlier ones."""
    tree = minimum_spanning_tree(_level_graph(grid, preferred))
    indices: Integers = tree.data.astype(np.intp) - 1
    return preferred[indices]


def _level_graph(grid: EncodedFactors, combinations: Integers) -> csr_array:
    """Link each combination's level of the first factor to its levels of the other factors.

    A link's weight is the position, counted from 1, of the first combination that makes it.
    """
    # A factor with one level would connect everything.
    first, *others = [name for name in grid.codes if len(grid.levels[name]) > 1]
    first_codes = grid.codes[first][combinations]
    n_nodes = len(grid.levels[first])
    weights, starts, ends = [], [], []
    for name in others:
        codes = grid.codes[name][combinations]
        n_levels = len(grid.levels[name])
        new_links = np.flatnonzero(~pd.Index(first_codes * n_levels + codes).duplicated())
        weights.append(new_links + 1.0)
        starts.append(first_codes[new_links])
        ends.append(n_nodes + codes[new_links])
        n_nodes += n_levels
    links = (np.concatenate(starts), np.concatenate(ends))
    return csr_array((np.concatenate(weights), links), (n_nodes, n_nodes))


def _assign_keeping_levels(
    rows: SplitInput,
    grid: EncodedFactors,
    held_out: Mask,
    control_share: float,
    rng: np.random.Generator,
) -> Assignment:
    """Assign the rows, and draw again while chance takes a level's last row from training."""

    def draw() -> Assignment:
        return assign(rows, ~held_out, held_out, control_share, RandomKeys.draw(rows, rng))

    best = draw()
    fewest_lost = _lost_levels(rows, grid, best)
    n_tries = int(np.clip(10_000_000 // len(held_out), 5, 200))
    for _ in range(n_tries):
        if fewest_lost == (0, 0):
            break
        assignment = draw()
        lost = _lost_levels(rows, grid, assignment)
        if lost < fewest_lost:
            best = assignment
            fewest_lost = lost
    return best


def _lost_levels(rows: SplitInput, grid: EncodedFactors, assignment: Assignment) -> tuple[int, int]:
    """Count the levels that training lacks: first those with held-out rows, and then all."""

    def levels_in(part: Mask) -> Mask:
        counts = rows.count_per_pattern(part)
        return np.concatenate([np.bincount(codes, counts) > 0 for codes in grid.codes.values()])

    lost = ~levels_in(assignment.train)
    return int(np.sum(lost & levels_in(assignment.held_out))), int(np.sum(lost))
