"""What the search for maximum divergence works on: units that move whole between sides."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gradgap.splits._labels import Floats, Integers

SEEN, HELD, OUT = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Measure:
    """One of the two divergences, as a function of the units' sides."""

    counts: csr_array
    """Units by atoms, or by compounds."""
    alpha: float
    entries: csr_array
    """Units by the distinct (column, count) pairs of the counts, with a 1 where a unit has one."""
    column: Integers
    amount: Floats

    @classmethod
    def of(cls, counts: csr_array, alpha: float) -> "Measure":
        span = int(counts.data.max()) + 1
        keys = counts.indices.astype(np.int64) * span + counts.data.astype(np.int64)
        pairs, places = np.unique(keys, return_inverse=True)
        entries = csr_array(
            (np.ones(counts.nnz), places.astype(counts.indices.dtype), counts.indptr),
            (counts.shape[0], len(pairs)),
        )
        return cls(counts, alpha, entries, pairs // span, (pairs % span).astype(float))

    def totals(self, sides: Integers) -> Floats:
        """The counts in the seen units, and in the held ones."""
        return np.stack([self.counts.T @ (sides == side).astype(float) for side in (SEEN, HELD)])

    def value(self, totals: Floats) -> Any:
        """Any axes between the first and the last are kept. A side with no counts gives NaN."""
        p, q = totals
        shared = np.sum(p**self.alpha * q ** (1 - self.alpha), axis=-1)
        scale = p.sum(axis=-1) ** self.alpha * q.sum(axis=-1) ** (1 - self.alpha)
        return 1 - shared / np.where(scale > 0, scale, np.nan)

    def gains(self, totals: Floats, origin: int, goal: int) -> Floats:
        """For each unit, the rise in divergence if it alone went from origin to goal.

        The sum over shared counts is taken exactly, since its slope is infinite where a count is
        zero, which is where the search wants to go. Only the normalisation is linearised.
        """
        a, b = self.alpha, 1 - self.alpha
        to_p, to_q = ((goal == side) - (origin == side) for side in (SEEN, HELD))
        terms = totals[0] ** a * totals[1] ** b
        p = np.maximum(totals[0][self.column] + to_p * self.amount, 0)
        q = np.maximum(totals[1][self.column] + to_q * self.amount, 0)
        in_p, in_q = np.maximum(totals.sum(axis=1), 1)
        diluted = terms.sum() * (a * to_p / in_p + b * to_q / in_q) * self.amount
        fall = terms[self.column] - p**a * q**b + diluted
        gains: Floats = self.entries @ (fall / (in_p**a * in_q**b))
        return gains


@dataclass(frozen=True, eq=False)
class Problem:
    atoms: Measure
    compounds: Measure
    sizes: Integers
    """Each unit's rows."""
    targets: Floats
    """The rows wanted on each side. There is a third side only if rows are to be left out."""
    bound: float

    @property
    def columns(self) -> int:
        return int(self.atoms.counts.shape[1] + self.compounds.counts.shape[1])

    @property
    def slack(self) -> Floats:
        """The rows by which a side may miss its target: less than a unit, and at most a quarter."""
        return np.clip(self.targets / 4, 0.5, self.sizes.mean() - 0.5)

    def rows(self, sides: Integers) -> NDArray[Any]:
        return np.bincount(sides, self.sizes, len(self.targets))

    def cost(self, rows: Floats, atom: Any, compound: Any) -> Any:
        """The sizes come first, then the bound, then compounds; atoms settle a tie."""
        miss = (np.maximum(abs(rows - self.targets) - self.slack, 0) / self.targets)[..., :OUT]
        excess = np.maximum(atom - self.bound, 0)
        broken = 1e4 * miss.sum(axis=-1) + 1e2 * excess + 2 * (excess > 1e-13)
        return np.nan_to_num(broken - compound + 1e-6 * atom, nan=np.inf)

    def judge(self, sides: Integers) -> float:
        atom, compound = (m.value(m.totals(sides)) for m in (self.atoms, self.compounds))
        return float(self.cost(self.rows(sides), atom, compound))
