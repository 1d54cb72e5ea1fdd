"""The rule of maximum compound divergence (Keysers et al., 2020).

This module sets the problem up and reports the result. ``_search`` solves it.
"""

import math
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.csgraph import connected_components

from gradgap._errors import GradgapError, counted
from gradgap.splits._assignment import Assignment, RandomKeys, assign, build_split, notes_on_share
from gradgap.splits._divergence import ATOM_ALPHA, COMPOUND_ALPHA, chernoff_divergence
from gradgap.splits._factors import EncodedFactors
from gradgap.splits._input import (
    SplitInput,
    check_control_share,
    check_fraction,
    make_rng,
    read_input,
)
from gradgap.splits._labels import Integers
from gradgap.splits._objective import HELD_OUT, SEEN, UNUSED, SearchProblem, UnitCounts
from gradgap.splits._search import adjust, search
from gradgap.splits._split import Split

MAX_PAIRS = 10_000_000
"""The limit on the number of combinations that occur, times the number of pairs of factors."""

_MAX_ADJUSTMENTS = 5


@dataclass(frozen=True, eq=False)
class _Solution:
    """A result of the search, after its control was drawn."""

    side_of_row: Integers
    assignment: Assignment
    atom_divergence: float


def max_divergence(
    data: Any,
    *,
    factors: Any = None,
    share: float = 0.2,
    atom_divergence: float = 0.02,
    train_share: float | None = None,
    control_share: float = 0.2,
    clusters: Any = None,
    seed: int = 0,
) -> Split:
    """Search for the greatest compound divergence at no more than the given atom divergence.

    About `share` of the rows are held out. With `train_share`, training gets that share of the
    rows, and the search chooses which of the others to leave out.

    >>> digit, colour = zip(*[(d, c) for d in range(5) for c in "rgbyk"] * 10)
    >>> split = max_divergence({"digit": digit, "colour": colour}, control_share=0)
    >>> split.atom_divergence, split.compound_divergence
    (0.0, 1.0)
    """
    share = check_fraction(share, "share")
    bound = check_fraction(
        atom_divergence, "bound on atom divergence", allow_zero=True, allow_one=True
    )
    control_share = check_control_share(control_share)
    side_shares = _side_shares(share, train_share, control_share)
    rng = make_rng(seed)
    rows = read_input(data, factors, clusters)

    unit_of_row = _form_units(rows, share)
    problem = _build_problem(rows, unit_of_row, side_shares, bound)
    solution = _solve(problem, rows, unit_of_row, control_share, rng)

    notes = notes_on_share(solution.side_of_row == HELD_OUT, share)
    if solution.atom_divergence > bound:
        atom = "level" if isinstance(rows.encoded, EncodedFactors) else "token"
        notes.append(
            f"No split was found with an atom divergence of at most {bound:g}. This one has "
            f"{solution.atom_divergence:.4g}, so its parts also differ in how often each {atom} "
            "occurs. A larger held-out share may help."
        )
    n_unused = int(np.sum(solution.side_of_row == UNUSED))
    if n_unused:
        notes.append(f"Left out {counted(n_unused, 'row')} beyond the shares that were asked for.")
    return build_split(rows, solution.assignment, "max_divergence", notes)


def _side_shares(share: float, train_share: float | None, control_share: float) -> list[float]:
    """Return the shares of the seen and the held-out side, and of the unused side if any."""
    if train_share is None:
        return [1 - share, share]
    seen = check_fraction(train_share, "training share") / (1 - control_share)
    if math.isclose(seen + share, 1):
        return [1 - share, share]
    if seen + share > 1:
        raise GradgapError(
            f"Training, its control and the held-out part would need {100 * (seen + share):.4g}% "
            "of the rows. Lower one of the shares."
        )
    return [seen, share, 1 - seen - share]


def _form_units(rows: SplitInput, share: float) -> Integers:
    """Return the unit of each usable row. The search moves a unit's rows together."""
    encoded = rows.encoded
    if isinstance(encoded, EncodedFactors):
        _check_size(rows.require_factors("maximum divergence", 2))
        return encoded.pattern_of_row
    if not rows.has_clusters:
        return encoded.pattern_of_row

    # Both clusters and identical rows should stay together, so units are the connected components
    # of a graph in which each row links its cluster to its pattern.
    n_rows = len(rows.cluster_of_row)
    n_nodes = rows.n_clusters + len(encoded.pattern_sizes)
    cluster_nodes = rows.cluster_of_row.astype(np.int32)
    pattern_nodes = (rows.n_clusters + encoded.pattern_of_row).astype(np.int32)
    graph = csr_array((np.ones(n_rows), (cluster_nodes, pattern_nodes)), (n_nodes, n_nodes))
    _, component_of_node = connected_components(graph, directed=False)
    component_of_row: Integers = component_of_node[rows.cluster_of_row]

    # A common row such as "thanks" can chain most clusters together. Then only clusters are kept.
    largest_cluster = np.bincount(rows.cluster_of_row).max()
    smaller_side = min(share, 1 - share) * n_rows
    if np.bincount(component_of_row).max() > max(largest_cluster, smaller_side):
        return rows.cluster_of_row
    return component_of_row


def _check_size(grid: EncodedFactors) -> None:
    n_combinations = len(grid.pattern_sizes)
    if n_combinations * math.comb(len(grid.levels), 2) > MAX_PAIRS:
        raise GradgapError(
            f"{n_combinations:,} combinations of {len(grid.levels)} factors have more "
            f"than {MAX_PAIRS:,} pairs of levels, the limit for maximum divergence. "
            "Name fewer factors, or use the automatic rule."
        )


def _build_problem(
    rows: SplitInput, unit_of_row: Integers, side_shares: list[float], bound: float
) -> SearchProblem:
    encoded = rows.encoded
    unit_sizes = np.bincount(unit_of_row)
    if len(unit_sizes) < 2:
        raise GradgapError(
            "All rows are identical or in one cluster, so none can be held out. Use more data."
        )
    indices = (unit_of_row.astype(np.int32), encoded.pattern_of_row.astype(np.int32))
    units_by_patterns = csr_array((np.ones(len(unit_of_row)), indices))
    atoms = units_by_patterns @ hstack(list(encoded.atoms()), format="csr")
    compounds = units_by_patterns @ hstack(list(encoded.compounds()), format="csr")
    units_with_compounds = np.count_nonzero(np.diff(compounds.indptr))
    if units_with_compounds < 2:
        raise GradgapError(
            "Maximum divergence needs compounds in both parts, which are runs of two or three "
            "source tokens, and too few sources are that long. Split at random."
        )
    return SearchProblem(
        atoms=UnitCounts.build(atoms, ATOM_ALPHA),
        compounds=UnitCounts.build(compounds, COMPOUND_ALPHA),
        unit_sizes=unit_sizes,
        target_sizes=np.array(side_shares) * len(unit_of_row),
        atom_bound=bound,
    )


def _solve(
    problem: SearchProblem,
    rows: SplitInput,
    unit_of_row: Integers,
    control_share: float,
    rng: np.random.Generator,
) -> _Solution:
    """Search, and tighten the search's bound while drawing the control breaks the real one.

    The search cannot know which seen rows the control will take from training.
    """
    bound = problem.atom_bound
    sides = search(problem, rng)
    keys = RandomKeys.draw(rows, rng)
    solutions = [_evaluate(rows, sides[unit_of_row], control_share, keys)]
    for _ in range(_MAX_ADJUSTMENTS):
        excess = solutions[-1].atom_divergence - bound
        before_control = float(problem.atoms.divergence(problem.atoms.totals(sides)))
        search_kept_its_bound = before_control <= problem.atom_bound
        if excess <= 0 or not search_kept_its_bound:
            break
        problem = replace(problem, atom_bound=max(before_control - 1.5 * excess, 0))
        sides = adjust(problem, sides, rng)
        solutions.append(_evaluate(rows, sides[unit_of_row], control_share, keys))
    return min(solutions, key=attrgetter("atom_divergence"))


def _evaluate(
    rows: SplitInput, side_of_row: Integers, control_share: float, keys: RandomKeys
) -> _Solution:
    assignment = assign(rows, side_of_row == SEEN, side_of_row == HELD_OUT, control_share, keys)
    train_counts = rows.count_per_pattern(assignment.train)
    held_out_counts = rows.count_per_pattern(assignment.held_out)
    atom = chernoff_divergence(rows.encoded.atoms(), train_counts, held_out_counts, ATOM_ALPHA)
    return _Solution(side_of_row, assignment, atom or 0.0)
