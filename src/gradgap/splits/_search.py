"""The search for maximum divergence. Its effort depends on the data's size, never on a clock."""

import math
from itertools import combinations

import numpy as np

from gradgap.splits._labels import Floats, Integers, Mask
from gradgap.splits._problem import HELD, SEEN, Problem
from gradgap.splits._tabu import is_small, walk

_FEW_UNITS = 64
"""Up to here, one unit is too large a step for batches to help."""
_IDEAL = -0.999999
"""A cost below this keeps the sizes and the bound, and shares no compound."""
_WORK = 7_000_000
"""Counts evaluated in one step of all the runs together, unless one run needs more."""

# For each step: the batch as a share of the smaller side, and the most that the price's logarithm
# may move. The early batches break the bound. If the price rose at once, it would settle the
# choice of compounds before a good one has formed.
_RUN = np.geomspace([0.6, 0.03], [0.002, 0.3], 200)
_MENDING = np.geomspace([0.01, 0.3], [0.001, 0.3], 60)


def search(problem: Problem, rng: np.random.Generator) -> Integers:
    """Each unit's side, in the best of several runs from random starts."""
    units = len(problem.sizes)
    if units <= _FEW_UNITS and is_small(problem):
        walks = (walk(problem, _start(problem, rng), rng, 6 * units) for _ in range(min(units, 8)))
        return min(walks, key=problem.judge)
    work = sum(m.counts.nnz + 20 * len(m.column) for m in (problem.atoms, problem.compounds))
    affordable = _WORK // (work * math.comb(len(problem.targets), 2))
    runs = []
    for _ in range(max(min(affordable, units // 100 + 1, 14), 1)):
        runs.append(_exchange(problem, _start(problem, rng), rng, _RUN, price=0.5))
        if problem.judge(runs[-1]) < _IDEAL:
            break
    return walk(problem, min(runs, key=problem.judge), rng, 100)


def adjust(problem: Problem, sides: Integers, rng: np.random.Generator) -> Integers:
    """Mend a result after a small change of the bound."""
    return walk(problem, _exchange(problem, sides, rng, _MENDING, price=3), rng, 50)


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
    problem: Problem, sides: Integers, rng: np.random.Generator, schedule: Floats, price: float
) -> Integers:
    """Swap ever smaller batches of the units that gain most, and return the best state passed.

    A unit's gain is its rise in compound divergence less a price times its rise in atom
    divergence. The price climbs while the bound is broken, and falls while it is kept.
    """
    measures = problem.atoms, problem.compounds
    sides, best, least = sides.copy(), sides, np.inf
    totals = [measure.totals(sides) for measure in measures]
    for share, pace in schedule:
        atom, compound = (m.value(t) for m, t in zip(measures, totals, strict=True))
        if (cost := problem.cost(problem.rows(sides), atom, compound)) < least:
            best, least = sides.copy(), cost
        if least < _IDEAL:
            break
        excess = np.nan_to_num((atom - problem.bound) / max(problem.bound, 1e-9))
        price = np.clip(price * np.exp(np.clip(excess, -pace, pace)), 1e-3, 1e4)
        for pair in combinations(range(len(problem.targets)), 2):
            # The first of the two is brought to its target. The seen side takes what remains.
            one, other = pair[::-1] if pair[0] == SEEN else pair
            spare = (problem.rows(sides) - problem.targets)[one]
            batch = share * min(problem.targets[one], problem.targets[other]) + max(spare, 0)
            queues = []
            for origin, goal in (one, other), (other, one):
                atoms, compounds = (
                    m.gains(t, origin, goal) for m, t in zip(measures, totals, strict=True)
                )
                gains = (compounds - price * atoms) / problem.sizes
                queues.append(_queue(sides == origin, gains, batch + abs(spare), rng))
            at_least_one = problem.sizes[queues[0][:1]].sum()
            leaving = _first(queues[0], problem.sizes, max(batch, at_least_one))
            entering = _first(queues[1], problem.sizes, problem.sizes[leaving].sum() - spare)
            moved = np.concatenate([leaving, entering])
            before = sides[moved]
            sides[moved] = one + other - before
            change = np.stack([(sides[moved] == s) * 1.0 - (before == s) for s in (SEEN, HELD)])
            for measure, total in zip(measures, totals, strict=True):
                total += change @ measure.counts[moved]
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
