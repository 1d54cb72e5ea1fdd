"""The search for maximum divergence. Its effort depends on the data's size, never on a clock.

It has two stages. *Batch swaps* exchange many units at once, by an estimate of each unit's gain.
A *tabu search* then refines the result by single moves, which it measures exactly. ``_objective``
defines the units, the sides and the cost.
"""

import math

import numpy as np

from gradgap.splits._labels import Floats, Integers, Mask
from gradgap.splits._objective import HELD_OUT, SEEN, UNUSED, SearchProblem

_FEW_UNITS = 64
"""Up to here, one unit is too large a step for batch swaps to help."""
_OPTIMAL_COST = -0.999999
"""A state with a lower cost keeps the sizes and the bound, and its sides share no compound."""
_BATCH_WORK = 7_000_000
"""The counts evaluated in one step of all the restarts together, unless one alone needs more."""
_TABU_WORK = 10_000_000
"""The most counts that one tabu search evaluates."""
_TABU_CANDIDATES = 20
"""The units of each side that one step of a tabu search considers."""

# A schedule has a row per step: the batch as a share of the smaller side, and the most that the
# price's logarithm may move. The early batches break the bound. If the price rose at once, it
# would settle the choice of compounds before a good one has formed.
_SEARCH_SCHEDULE = np.geomspace([0.6, 0.03], [0.002, 0.3], 200)
_ADJUST_SCHEDULE = np.geomspace([0.01, 0.3], [0.001, 0.3], 60)


def search(problem: SearchProblem, rng: np.random.Generator) -> Integers:
    """Return each unit's side, in the best state found from several random starts."""
    n_units = len(problem.unit_sizes)
    results = []
    if n_units <= _FEW_UNITS and _fits_dense_arrays(problem):
        for _ in range(min(n_units, 8)):
            start = _random_state(problem, rng)
            results.append(_tabu_search(problem, start, rng, steps=6 * n_units))
        return min(results, key=problem.cost_of)

    for _ in range(_count_restarts(problem)):
        start = _random_state(problem, rng)
        results.append(_swap_batches(problem, start, rng, _SEARCH_SCHEDULE, price=0.5))
        if problem.cost_of(results[-1]) < _OPTIMAL_COST:
            break
    best = min(results, key=problem.cost_of)
    return _tabu_search(problem, best, rng, steps=100)


def adjust(problem: SearchProblem, sides: Integers, rng: np.random.Generator) -> Integers:
    """Adapt the result of a search to a slightly different bound."""
    sides = _swap_batches(problem, sides, rng, _ADJUST_SCHEDULE, price=3)
    return _tabu_search(problem, sides, rng, steps=50)


def _count_restarts(problem: SearchProblem) -> int:
    work_per_pair = 0
    for counts in (problem.atoms, problem.compounds):
        work_per_pair += counts.counts.nnz + 20 * len(counts.entry_column)
    affordable = _BATCH_WORK // (work_per_pair * math.comb(problem.n_sides, 2))
    useful = len(problem.unit_sizes) // 100 + 1
    return max(min(affordable, useful, 14), 1)


def _random_state(problem: SearchProblem, rng: np.random.Generator) -> Integers:
    """Shuffle the units, and cut the line of them where each side reaches its target."""
    sizes = problem.unit_sizes
    order = rng.permutation(len(sizes))
    cuts = np.cumsum(problem.target_sizes)[:-1]
    sides = np.empty(len(order), np.intp)
    sides[order] = np.searchsorted(cuts, _midpoints(sizes[order]))
    for side in (SEEN, HELD_OUT):
        if not (sides == side).any():
            on_fullest_side = np.flatnonzero(sides == np.bincount(sides).argmax())
            smallest = on_fullest_side[sizes[on_fullest_side].argmin()]
            sides[smallest] = side
    return sides


def _midpoints(sizes: Integers) -> Floats:
    """Lay units of these sizes end to end, and return where the middle of each lies."""
    return np.cumsum(sizes) - sizes / 2


def _membership_change(before: Integers, after: Integers, n_sides: int) -> Floats:
    """Return, for each side, +1 for a unit that enters it, −1 for one that leaves, and else 0."""
    return np.stack([(after == side).astype(float) - (before == side) for side in range(n_sides)])


class _BatchState:
    """A state of the search whose totals are kept up to date as batches of units move."""

    def __init__(self, problem: SearchProblem, sides: Integers) -> None:
        self.problem = problem
        self.sides = sides.copy()
        self.atom_totals = problem.atoms.totals(sides)
        self.compound_totals = problem.compounds.totals(sides)

    def swap(
        self, one: int, other: int, share: float, price: float, rng: np.random.Generator
    ) -> None:
        """Exchange the most promising units of two sides, and bring ``one`` to its target size."""
        sizes = self.problem.unit_sizes
        targets = self.problem.target_sizes
        surplus = self.problem.side_sizes(self.sides)[one] - targets[one]
        batch_rows = share * min(targets[one], targets[other]) + max(surplus, 0)
        most_rows = batch_rows + abs(surplus)
        outgoing = _rank(self.sides == one, self._gains(one, other, price), most_rows, rng)
        incoming = _rank(self.sides == other, self._gains(other, one, price), most_rows, rng)

        batch_rows = max(batch_rows, sizes[outgoing[:1]].sum())  # at least one unit moves
        outgoing = outgoing[_midpoints(sizes[outgoing]) < batch_rows]
        incoming = incoming[_midpoints(sizes[incoming]) < sizes[outgoing].sum() - surplus]

        moved = np.concatenate([outgoing, incoming])
        before = self.sides[moved]
        self.sides[outgoing] = other
        self.sides[incoming] = one
        change = _membership_change(before, self.sides[moved], n_sides=2)
        self.atom_totals += change @ self.problem.atoms.counts[moved]
        self.compound_totals += change @ self.problem.compounds.counts[moved]

    def _gains(self, origin: int, destination: int, price: float) -> Floats:
        """Return each unit's gain per row, if it made this move."""
        atom_rise = self.problem.atoms.gains(self.atom_totals, origin, destination)
        compound_rise = self.problem.compounds.gains(self.compound_totals, origin, destination)
        return (compound_rise - price * atom_rise) / self.problem.unit_sizes


def _swap_batches(
    problem: SearchProblem,
    sides: Integers,
    rng: np.random.Generator,
    schedule: Floats,
    price: float,
) -> Integers:
    """Swap ever smaller batches of the units that gain most, and return the best state visited.

    A unit's gain is its rise in compound divergence minus ``price`` times its rise in atom
    divergence. Like a Lagrange multiplier, the price climbs while the bound is broken, and falls
    while it is kept.
    """
    # Each swap brings the first side of its pair to its target. The seen side takes what remains.
    pairs = [(HELD_OUT, SEEN)]
    if problem.n_sides == 3:
        pairs += [(UNUSED, SEEN), (HELD_OUT, UNUSED)]

    state = _BatchState(problem, sides)
    best = sides
    lowest_cost = np.inf
    for share, max_price_step in schedule:
        atom_divergence = problem.atoms.divergence(state.atom_totals)
        compound_divergence = problem.compounds.divergence(state.compound_totals)
        cost = problem.cost(problem.side_sizes(state.sides), atom_divergence, compound_divergence)
        if cost < lowest_cost:
            best = state.sides.copy()
            lowest_cost = cost
        if lowest_cost < _OPTIMAL_COST:
            break
        excess = (atom_divergence - problem.atom_bound) / max(problem.atom_bound, 1e-9)
        price_step = np.clip(np.nan_to_num(excess), -max_price_step, max_price_step)
        price = np.clip(price * np.exp(price_step), 1e-3, 1e4)
        for one, other in pairs:
            state.swap(one, other, share, price, rng)
    return best


def _rank(candidates: Mask, gains: Floats, most_rows: float, rng: np.random.Generator) -> Integers:
    """Return a random half of the candidates, best first, and at least enough for ``most_rows``.

    Only half take part, because the best of all are so alike that together they overshoot.
    """
    units = np.flatnonzero(candidates & (rng.random(len(candidates)) < 0.5))
    enough = int(most_rows) + 1000
    if len(units) > enough:  # spares sorting them all
        threshold = np.partition(gains[units], -enough)[-enough]
        units = units[gains[units] >= threshold]
    return units[np.argsort(-gains[units], kind="stable")]


def _fits_dense_arrays(problem: SearchProblem) -> bool:
    return problem.n_columns <= 2000 and problem.n_columns * len(problem.unit_sizes) <= 2_000_000


def _tabu_search(
    problem: SearchProblem, sides: Integers, rng: np.random.Generator, steps: int
) -> Integers:
    """Always take the best single move or swap, even for the worse, and return the best state.

    A unit that has moved is frozen for a few steps, so that the search can leave a local optimum.
    A problem that is too large for dense arrays is left as it is.
    """
    if not _fits_dense_arrays(problem):
        return sides
    most_swaps = min(_TABU_CANDIDATES**2 * math.comb(problem.n_sides, 2), len(sides) ** 2)
    steps = min(steps, _TABU_WORK // (problem.n_columns * most_swaps))
    longest_freeze = int(np.clip(len(sides) // 3, 2, 10))

    atom_counts = problem.atoms.counts.toarray()
    compound_counts = problem.compounds.counts.toarray()
    atom_totals = problem.atoms.totals(sides)
    compound_totals = problem.compounds.totals(sides)
    best = sides
    lowest_cost = problem.cost_of(sides)
    sides = sides.copy()
    frozen_until = np.zeros(len(sides), int)
    for step in range(steps):
        units = _sample_from_each_side(sides, frozen_until <= step, problem.n_sides, rng)
        if not len(units):
            continue
        current = sides[units]
        neighbours = _neighbours(current, problem.n_sides)

        # Measure all the neighbours at once. ``change`` is sides by neighbours by units.
        change = _membership_change(current, neighbours, problem.n_sides)
        atoms_after = atom_totals[:, None] + change[:UNUSED] @ atom_counts[units]
        compounds_after = compound_totals[:, None] + change[:UNUSED] @ compound_counts[units]
        sizes_after = problem.side_sizes(sides) + (change @ problem.unit_sizes[units]).T
        costs = problem.cost(
            sizes_after,
            problem.atoms.divergence(atoms_after),
            problem.compounds.divergence(compounds_after),
        )

        choice = costs.argmin()
        moved = units[neighbours[choice] != current]
        frozen_until[moved] = step + 1 + rng.integers(1, longest_freeze + 1)
        sides[units] = neighbours[choice]
        atom_totals = atoms_after[:, choice]
        compound_totals = compounds_after[:, choice]
        if costs[choice] < lowest_cost:
            best = sides.copy()
            lowest_cost = costs[choice]
    return best


def _sample_from_each_side(
    sides: Integers, movable: Mask, n_sides: int, rng: np.random.Generator
) -> Integers:
    samples = []
    for side in range(n_sides):
        members = np.flatnonzero((sides == side) & movable)
        samples.append(rng.permutation(members)[:_TABU_CANDIDATES])
    return np.concatenate(samples)


def _neighbours(sides: Integers, n_sides: int) -> Integers:
    """Return every state that is one move or one swap away, one state to a row."""
    unit, destination = np.nonzero(sides[:, None] != np.arange(n_sides))
    moves = np.tile(sides, (len(unit), 1))
    moves[np.arange(len(unit)), unit] = destination

    one, other = np.nonzero(sides[:, None] < sides)
    swaps = np.tile(sides, (len(one), 1))
    swaps[np.arange(len(one)), one] = sides[other]
    swaps[np.arange(len(one)), other] = sides[one]
    return np.concatenate([moves, swaps])
