"""The objective that the search for maximum divergence minimises.

The search moves *units*: sets of rows that must stay together, such as a combination. A state of
the search is an array ``sides``, which says for each unit whether it is seen, held out or unused.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gradgap.splits._labels import Floats, Integers

SEEN, HELD_OUT, UNUSED = 0, 1, 2

# The weights in the cost. The compound divergence, which lies between 0 and 1, has a weight of 1.
_SIZE_WEIGHT = 1e4
_EXCESS_WEIGHT = 1e2
_BROKEN_BOUND_COST = 2
_TIE_BREAK_WEIGHT = 1e-6


@dataclass(frozen=True, eq=False)
class UnitCounts:
    """The atoms, or the compounds, in each unit. It gives their divergence in any state."""

    counts: csr_array
    """Units by atoms, or units by compounds."""
    alpha: float
    """The exponent of the seen side's frequencies."""
    has_entry: csr_array
    """Units by entries, with a 1 where the unit has the entry.

    An *entry* is a distinct pair of a column of ``counts`` and a value in it. Many units share
    each, so ``gains`` does its work once per entry.
    """
    entry_column: Integers
    entry_count: Floats

    @classmethod
    def build(cls, counts: csr_array, alpha: float) -> "UnitCounts":
        base = int(counts.data.max()) + 1
        keys = counts.indices.astype(np.int64) * base + counts.data.astype(np.int64)
        entries, entry_of_key = np.unique(keys, return_inverse=True)
        has_entry = csr_array(
            (np.ones(counts.nnz), entry_of_key.astype(counts.indices.dtype), counts.indptr),
            (counts.shape[0], len(entries)),
        )
        return cls(counts, alpha, has_entry, entries // base, (entries % base).astype(float))

    def totals(self, sides: Integers) -> Floats:
        """Sum the counts of the seen units (row 0) and of the held-out units (row 1)."""
        seen = self.counts.T @ (sides == SEEN).astype(float)
        held_out = self.counts.T @ (sides == HELD_OUT).astype(float)
        return np.stack([seen, held_out])

    def divergence(self, totals: Floats) -> Any:
        """Return the divergence of these totals, which is NaN if a side has no counts.

        Axes between the first and the last are kept, so many states can be measured at once.
        """
        p, q = totals
        overlap = np.sum(p**self.alpha * q ** (1 - self.alpha), axis=-1)
        scale = p.sum(axis=-1) ** self.alpha * q.sum(axis=-1) ** (1 - self.alpha)
        return 1 - overlap / np.where(scale > 0, scale, np.nan)

    def gains(self, totals: Floats, origin: int, destination: int) -> Floats:
        """Return, for each unit, the rise in divergence if it alone made this move.

        The overlap is recomputed exactly, since its slope is infinite where a count is zero, which
        is where the search wants to go. Only the normalisation is linearised.
        """
        alpha = self.alpha
        beta = 1 - alpha
        p, q = totals
        # Each is +1 if the side gains the unit, −1 if it loses it, and else 0.
        p_change = (destination == SEEN) - (origin == SEEN)
        q_change = (destination == HELD_OUT) - (origin == HELD_OUT)
        p_after = np.maximum(p[self.entry_column] + p_change * self.entry_count, 0)
        q_after = np.maximum(q[self.entry_column] + q_change * self.entry_count, 0)

        overlaps = p**alpha * q**beta
        overlap_lost = overlaps[self.entry_column] - p_after**alpha * q_after**beta
        p_sum, q_sum = np.maximum(totals.sum(axis=1), 1)
        scale = p_sum**alpha * q_sum**beta
        scale_growth = alpha * p_change / p_sum + beta * q_change / q_sum
        dilution = overlaps.sum() * scale_growth * self.entry_count
        gains: Floats = self.has_entry @ ((overlap_lost + dilution) / scale)
        return gains


@dataclass(frozen=True, eq=False)
class SearchProblem:
    """The units, and what the search should achieve with them."""

    atoms: UnitCounts
    compounds: UnitCounts
    unit_sizes: Integers
    """The number of rows in each unit."""
    target_sizes: Floats
    """The number of rows wanted on each side. There is a third only if rows are to be unused."""
    atom_bound: float
    """The greatest atom divergence that is allowed."""

    @property
    def n_sides(self) -> int:
        return len(self.target_sizes)

    @property
    def n_columns(self) -> int:
        """The number of distinct atoms and compounds together."""
        return int(self.atoms.counts.shape[1] + self.compounds.counts.shape[1])

    def side_sizes(self, sides: Integers) -> NDArray[Any]:
        """Return the number of rows on each side."""
        return np.bincount(sides, self.unit_sizes, self.n_sides)

    def cost(self, side_sizes: Floats, atom_divergence: Any, compound_divergence: Any) -> Any:
        """Return the cost of one state, or of many. Lower is better, and −1 is the least.

        The sizes matter most, then the bound, and then the compound divergence. The atom
        divergence breaks ties.
        """
        # A side may miss its target by less than an average unit, and by at most a quarter.
        tolerance = np.clip(self.target_sizes / 4, 0.5, self.unit_sizes.mean() - 0.5)
        rows_off = np.maximum(abs(side_sizes - self.target_sizes) - tolerance, 0)
        size_error = (rows_off / self.target_sizes)[..., :UNUSED].sum(axis=-1)
        excess = np.maximum(atom_divergence - self.atom_bound, 0)
        breaks_bound = excess > 1e-13  # more than rounding error
        penalty = _SIZE_WEIGHT * size_error + _EXCESS_WEIGHT * excess
        penalty = penalty + _BROKEN_BOUND_COST * breaks_bound
        cost = penalty - compound_divergence + _TIE_BREAK_WEIGHT * atom_divergence
        return np.nan_to_num(cost, nan=np.inf)

    def cost_of(self, sides: Integers) -> float:
        """Measure one state from scratch, and return its cost."""
        atom_divergence = self.atoms.divergence(self.atoms.totals(sides))
        compound_divergence = self.compounds.divergence(self.compounds.totals(sides))
        return float(self.cost(self.side_sizes(sides), atom_divergence, compound_divergence))
