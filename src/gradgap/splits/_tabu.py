"""A search by single moves and swaps, measured exactly, for problems that fit in dense arrays."""

import math

import numpy as np

from gradgap.splits._labels import Integers
from gradgap.splits._problem import OUT, Problem

_TRIED = 20
"""Units of each side, in one step."""
_WORK = 10_000_000
"""Counts evaluated in one run."""


def is_small(problem: Problem) -> bool:
    return problem.columns <= 2000 and problem.columns * len(problem.sizes) <= 2_000_000


def walk(problem: Problem, sides: Integers, rng: np.random.Generator, steps: int) -> Integers:
    """Always take the best step, even downhill, and return the best state passed.

    A unit that has moved rests for a few steps, so that the walk can leave a local optimum.
    """
    if not is_small(problem):
        return sides
    measures, number = (problem.atoms, problem.compounds), len(problem.targets)
    counts = [measure.counts.toarray() for measure in measures]
    totals = [measure.totals(sides) for measure in measures]
    sides, best, least = sides.copy(), sides, problem.judge(sides)
    rests_until = np.zeros(len(sides), int)
    longest_rest = min(max(len(sides) // 3, 2), 10)
    swaps = min(_TRIED**2 * math.comb(number, 2), len(sides) ** 2)
    for step in range(min(steps, _WORK // (problem.columns * swaps))):
        free = [np.flatnonzero((sides == side) & (rests_until <= step)) for side in range(number)]
        units = np.concatenate([rng.permutation(members)[:_TRIED] for members in free])
        if not len(units):
            continue
        now = sides[units]
        options = _neighbours(now, number)
        change = np.stack([(options == side) * 1.0 - (now == side) for side in range(number)])
        after = [t[:, None] + change[:OUT] @ c[units] for t, c in zip(totals, counts, strict=True)]
        rows = problem.rows(sides) + (change @ problem.sizes[units]).T
        costs = problem.cost(rows, *(m.value(t) for m, t in zip(measures, after, strict=True)))
        choice = costs.argmin()
        rests_until[units[options[choice] != now]] = step + 1 + rng.integers(1, longest_rest + 1)
        sides[units], totals = options[choice], [total[:, choice] for total in after]
        if costs[choice] < least:
            best, least = sides.copy(), costs[choice]
    return best


def _neighbours(sides: Integers, number: int) -> Integers:
    """Every state that is one move or one swap away."""
    unit, goal = np.nonzero(sides[:, None] != np.arange(number))
    moves = np.tile(sides, (len(unit), 1))
    moves[np.arange(len(unit)), unit] = goal
    one, other = np.nonzero(sides[:, None] < sides)
    swaps = np.tile(sides, (len(one), 1))
    swaps[np.arange(len(one)), one], swaps[np.arange(len(one)), other] = sides[other], sides[one]
    return np.concatenate([moves, swaps])
