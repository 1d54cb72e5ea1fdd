"""The search for maximum divergence. Its effort depends on the data's size, never on a clock."""

from itertools import combinations

import numpy as np

from gradgap.splits._labels import Floats, Integers, Mask
from gradgap.splits._problem import HELD, SEEN, Problem
from gradgap.splits._tabu import is_small, walk

_FEW_UNITS = 64
"""Up to here, one unit is too large a step for batches to help."""
_IDEAL = -0.999999
"""A cost below this keeps the sizes and the bound, and shares no compound."""
_STEPS = 200
_WORK = 4_000_000
"""Counts evaluated in one step of all the runs together, unless one run needs more."""


def search(problem: Problem, rng: np.random.Generator) -> Integers:
    """Each unit's side, in the best of several runs from random starts."""
    if len(problem.sizes) <= _FEW_UNITS and is_small(problem):
        return min((walk(problem, _start(problem, rng), rng) for _ in range(8)), key=problem.judge)
    work = sum(m.counts.nnz + 20 * len(m.column) for m in (problem.atoms, problem.compounds))
    runs = []
    for _ in range(min(max(_WORK // (work * (len(problem.targets) - 1)), 1), 8)):
        runs.append(_exchange(problem, _start(problem, rng), rng, _STEPS, 0.3))
        if problem.judge(runs[-1]) < _IDEAL:
            break
    return walk(problem, min(runs, key=problem.judge), rng)


def adjust(problem: Problem, sides: Integers, rng: np.random.Generator) -> Integers:
    """Mend a result after a small change of the bound."""
    return walk(problem, _exchange(problem, sides, rng, _STEPS // 3, 0.01), rng)


def _start(problem: Problem, rng: np.random.Generator) -> Integers:
    order = rng.permutation(len(problem.sizes))
    middles = np.cumsum(problem.sizes[order]) - problem.sizes[order] / 2
    sides = np.empty(len(order), np.intp)
    sides[order] = np.searchsorted(np.cumsum(problem.targets)[:-1], middles)
    for side in (SEEN, HELD):
        if not (sides == side).any():
            crowded = np.flatnonzero(sides == np.bincount(sides).argmax())
            sides[crowded[problem.sizes[crowded].argmin()]] = side
    return sides


def _exchange(
    problem: Problem, sides: Integers, rng: np.random.Generator, steps: int, first: float
) -> Integers:
    """Swap ever smaller batches of the units that gain most, and return the best state passed.

    A unit's gain is its rise in compound divergence less a price times its rise in atom
    divergence. The price climbs while the bound is broken, and falls while it is kept.
    """
    measures, sizes = (problem.atoms, problem.compounds), problem.sizes
    sides, best, least = sides.copy(), sides, np.inf
    totals = [measure.totals(sides) for measure in measures]
    price = 3.0
    for share in np.geomspace(first, 0.001, steps):
        atom, compound = (m.value(t) for m, t in zip(measures, totals, strict=True))
        if (cost := problem.cost(problem.rows(sides), atom, compound)) < least:
            best, least = sides.copy(), cost
        if least < _IDEAL:
            break
        excess = np.nan_to_num((atom - problem.bound) / max(problem.bound, 1e-9))
        price = np.clip(price * np.exp(np.clip(excess, -0.3, 0.3)), 1e-3, 1e4)
        for one, other in combinations(range(len(problem.targets)), 2):
            batch = share * min(problem.targets[one], problem.targets[other])
            # The later side is brought to its target; the seen side takes what remains.
            fixed = one if one == HELD else other
            spare = (problem.rows(sides) - problem.targets)[fixed]
            queues = []
            for origin, goal in (fixed, one + other - fixed), (one + other - fixed, fixed):
                gains = measures[1].gains(totals[1], origin, goal)
                gains -= price * measures[0].gains(totals[0], origin, goal)
                queues.append(_queue(sides == origin, gains / sizes, batch + abs(spare), rng))
            leaving = _first(
                queues[0], sizes, max(batch + max(spare, 0), sizes[queues[0][:1]].sum())
            )
            entering = _first(queues[1], sizes, sizes[leaving].sum() - spare)
            moved = np.concatenate([leaving, entering])
            before = sides[moved]
            sides[moved] = one + other - before
            for measure, total in zip(measures, totals, strict=True):
                counts = measure.counts[moved].T
                for side in (SEEN, HELD):
                    total[side] += counts @ ((sides[moved] == side) * 1.0 - (before == side))
    return best


def _queue(among: Mask, gains: Floats, rows: float, rng: np.random.Generator) -> Integers:
    """The best of a random half, best first. The best of all are so alike that they overshoot."""
    units = np.flatnonzero(among & (rng.random(len(among)) < 0.5))
    enough = int(rows) + 1000
    if len(units) > enough:
        units = units[gains[units] >= np.partition(gains[units], -enough)[-enough]]
    return units[np.argsort(-gains[units], kind="stable")]


def _first(queue: Integers, sizes: Integers, rows: float) -> Integers:
    return queue[np.cumsum(sizes[queue]) - sizes[queue] / 2 < rows]
