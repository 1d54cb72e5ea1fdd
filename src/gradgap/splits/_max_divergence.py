"""Maximum compound divergence (Keysers et al., 2020)."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.csgraph import connected_components

from gradgap._errors import GradgapError, counted
from gradgap.splits._divergence import ATOM, COMPOUND, chernoff
from gradgap.splits._factors import Factors
from gradgap.splits._labels import Integers
from gradgap.splits._options import fraction, generator
from gradgap.splits._parts import Lots, Parts, divide, off_target, report, tally
from gradgap.splits._problem import HELD, OUT, SEEN, Measure, Problem
from gradgap.splits._rows import Rows, read
from gradgap.splits._search import adjust, search
from gradgap.splits._split import Split

MAX_PAIRS = 10_000_000
"""Of the combinations that occur, times the pairs of factors."""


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

    With `train_share`, training gets that share of the rows, and the search leaves out the rest.

    >>> digit, colour = zip(*[(d, c) for d in range(5) for c in "rgbyk"] * 10)
    >>> split = max_divergence({"digit": digit, "colour": colour}, control_share=0)
    >>> split.atom_divergence, split.compound_divergence
    (0.0, 1.0)
    """
    share, rng = fraction(share, "share"), generator(seed)
    bound = fraction(atom_divergence, "bound on atom divergence", zero=True, one=True)
    control_share = fraction(control_share, "control share", zero=True)
    shares = _shares(share, train_share, control_share)
    rows = read(data, factors, clusters)
    unit = _units(rows, share)
    problem = _problem(rows, unit, shares, bound)
    sides, lots = search(problem, rng), Lots.draw(rows, rng)
    tried: list[tuple[float, Integers, Parts]] = []
    # The search cannot know which rows the control will take. Tighten it by what that costs.
    for remaining in reversed(range(6)):
        parts = divide(rows, sides[unit] == SEEN, sides[unit] == HELD, control_share, lots)
        counts = tally(rows, parts.train), tally(rows, parts.held)
        final = chernoff(rows.content.atoms(), *counts, ATOM) or 0.0
        tried.append((final, sides, parts))
        planned = float(problem.atoms.value(problem.atoms.totals(sides)))
        if final <= bound or not planned <= problem.bound or not remaining:
            break
        problem = replace(problem, bound=max(planned - 1.5 * (final - bound), 0))
        sides = adjust(problem, sides, rng)
    final, sides, parts = min(tried, key=lambda attempt: attempt[0])
    notes = list(off_target(sides[unit] == HELD, share))
    if final > bound:
        notes.append(
            f"No split was found with an atom divergence of at most {bound:g}. This one has "
            f"{final:.4g}, so its parts also differ in how often each "
            f"{'level' if isinstance(rows.content, Factors) else 'token'} occurs. "
            "A larger held-out share may help."
        )
    if unused := int(np.sum(sides[unit] == OUT)):
        notes.append(f"Left out {counted(unused, 'row')} beyond the shares that were asked for.")
    return report(rows, parts, "max_divergence", notes)


def _shares(share: float, train_share: float | None, control_share: float) -> list[float]:
    if train_share is None:
        return [1 - share, share]
    seen = fraction(train_share, "training share") / (1 - control_share)
    if math.isclose(seen + share, 1):
        return [1 - share, share]
    if seen + share > 1:
        raise GradgapError(
            f"Training, its control and the held-out part would need {100 * (seen + share):.4g}% "
            "of the rows. Lower one of the shares."
        )
    return [seen, share, 1 - seen - share]


def _units(rows: Rows, share: float) -> Integers:
    """For each usable row, the unit that it moves with."""
    content = rows.content
    if isinstance(content, Factors):
        rows.factors("maximum divergence", 2)
        if len(content.sizes) * math.comb(len(content.levels), 2) > MAX_PAIRS:
            raise GradgapError(
                f"{len(content.sizes):,} combinations of {len(content.levels)} factors have more "
                f"than {MAX_PAIRS:,} pairs of levels, the limit for maximum divergence. "
                "Name fewer factors, or use the automatic rule."
            )
        return content.kind
    if not rows.clustered:
        return content.kind
    nodes = rows.clusters + len(content.sizes)
    ends = rows.cluster.astype(np.int32), (rows.clusters + content.kind).astype(np.int32)
    links = csr_array((np.ones(len(rows.cluster)), ends), (nodes, nodes))
    joined: Integers = connected_components(links, directed=False)[1][rows.cluster]
    # A common row such as "thanks" can chain most clusters together. Then clusters come first.
    largest = max(np.bincount(rows.cluster).max(), min(share, 1 - share) * len(joined))
    return joined if np.bincount(joined).max() <= largest else rows.cluster


def _problem(rows: Rows, unit: Integers, shares: list[float], bound: float) -> Problem:
    content, sizes = rows.content, np.bincount(unit)
    if len(sizes) < 2:
        raise GradgapError(
            "All rows are identical or in one cluster, so none can be held out. Use more data."
        )
    members = csr_array(
        (np.ones(len(unit)), (unit.astype(np.int32), content.kind.astype(np.int32)))
    )
    atoms, compounds = (
        members @ hstack(list(blocks), format="csr")
        for blocks in (content.atoms(), content.compounds())
    )
    if np.count_nonzero(np.diff(compounds.indptr)) < 2:
        raise GradgapError(
            "Maximum divergence needs compounds in both parts, which are runs of two or three "
            "source tokens, and too few sources are that long. Split at random."
        )
    targets = np.array(shares) * len(unit)
    return Problem(Measure.of(atoms, ATOM), Measure.of(compounds, COMPOUND), sizes, targets, bound)
