"""The search for maximum divergence. Its effort depends on the data's size, never on a clock."""

from itertools import combinations

import numpy as np

from gradgap.splits._labels import Floats, Integers
from gradgap.splits._problem import HELD, SEEN, Problem

_FEW_UNITS = 40
"""Up to here, one unit is too large a step for batches to help."""
_FEW_COLUMNS = 2000
"""Up to here, swaps can be tried one by one."""
_STEPS = 200
_TRIED = 12


def search(problem: Problem, rng: np.random.Generator) -> Integers:
    """Each unit's side, in the best of several runs from random starts."""
    if len(problem.sizes) <= _FEW_UNITS and _is_narrow(problem):
        runs = [_polish(problem, _start(problem, rng), rng) for _ in range(30)]
    else:
        work = problem.atoms.counts.nnz + problem.compounds.counts.nnz
        work += 20 * (len(problem.atoms.column) + len(problem.compounds.column))
        runs = []
        for _ in range(min(max(4_000_000 // work, 1), 8)):
            runs.append(_exchange(problem, _start(problem, rng), rng, _STEPS, 0.3))
            if problem.judge(runs[-1]) < -0.999999:  # nothing is shared, so nothing is better
                break
    return _polish(problem, min(runs, key=problem.judge), rng)


def adjust(problem: Problem, sides: Integers, rng: np.random.Generator) -> Integers:
    """Mend a result after a small change of the bound."""
    return _polish(problem, _exchange(problem, sides, rng, _STEPS // 3, 0.01), rng)


def _is_narrow(problem: Problem) -> bool:
    return bool(problem.atoms.counts.shape[1] + problem.compounds.counts.shape[1] <= _FEW_COLUMNS)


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


def _queue(among: Integers, gains: Floats, rows: float, rng: np.random.Generator) -> Integers:
    """The best of a random half, best first. The best of all are so alike that they overshoot."""
    units = np.flatnonzero(among & (rng.random(len(among)) < 0.5))
    enough = int(rows) + 1000
    if len(units) > enough:
        units = units[gains[units] >= np.partition(gains[units], -enough)[-enough]]
    return units[np.argsort(-gains[units], kind="stable")]


def _first(queue: Integers, sizes: Integers, rows: float) -> Integers:
    return queue[np.cumsum(sizes[queue]) - sizes[queue] / 2 < rows]


def _polish(problem: Problem, sides: Integers, rng: np.random.Generator) -> Integers:
    """Make the best single move or swap among a few random units, measured exactly, and repeat."""
    if not _is_narrow(problem):
        return sides
    measures, number = (problem.atoms, problem.compounds), len(problem.targets)
    sides, least, failures = sides.copy(), problem.judge(sides), 0
    totals = [measure.totals(sides) for measure in measures]
    for _ in range(_STEPS):
        members = [np.flatnonzero(sides == side) for side in range(number)]
        units = np.concatenate([rng.choice(m, min(len(m), _TRIED), replace=False) for m in members])
        now = sides[units]
        options = _neighbours(now, number)
        change = np.stack([(options == side) * 1.0 - (now == side) for side in range(number)])
        after = [
            total[:, None] + change[: HELD + 1] @ measure.counts[units].toarray()
            for measure, total in zip(measures, totals, strict=True)
        ]
        rows = problem.rows(sides) + (change @ problem.sizes[units]).T
        costs = problem.cost(rows, *(m.value(t) for m, t in zip(measures, after, strict=True)))
        if costs[choice := costs.argmin()] < least - 1e-12:
            sides[units], least, failures = options[choice], costs[choice], 0
            totals = [total[:, choice] for total in after]
        elif (failures := failures + 1) == (1 if len(units) == len(sides) else 5):
            break
    return sides


def _neighbours(sides: Integers, number: int) -> Integers:
    """Every state that is one move or one swap away."""
    unit, goal = np.nonzero(sides[:, None] != np.arange(number))
    moves = np.tile(sides, (len(unit), 1))
    moves[np.arange(len(unit)), unit] = goal
    one, other = np.nonzero(sides[:, None] < sides)
    swaps = np.tile(sides, (len(one), 1))
    swaps[np.arange(len(one)), one], swaps[np.arange(len(one)), other] = sides[other], sides[one]
    return np.concatenate([moves, swaps])
