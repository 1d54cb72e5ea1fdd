"""Which training rows and sources help the held-out data, and which work against it.

To first order, influence is symmetric. A row whose loss falls when the held-out rows are trained on
is one that, trained on, lowers their loss. So two twins give the influence of every row.

That holds while the held-out rows have a small share of the loss. With a quarter, the twin moves
far enough to contradict wrong labels that the model has learned. We call that a row's agreement.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gradgap._datasets import Indices, Rows
from gradgap._diagnose.halves import cluster_numbers, member_numbers
from gradgap._evidence import BLOCKS, Floats
from gradgap._results.diagnosis import SourceInfluence
from gradgap._results.where import HARMS, HELPS, UNCLEAR
from gradgap._stats.differences import RowValues, difference

# How much a rise in a row's loss counts toward suspicion, beside the loss itself.
_AGREEMENT_IN_SUSPICION = 5.0

# A re-weighting drops this share of the rows: those that work most against the held-out data.
_DROPPED_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Influence:
    """Three numbers for each training row. They are NaN for a row with nothing to count."""

    values: Floats
    """Its loss in the plain twin, minus that in a twin that gives held-out rows a small share."""
    agreement: Floats
    """The same, for the twin that gives them a quarter."""
    losses: Floats
    """Its loss under the model's own weights."""

    @property
    def is_known(self) -> bool:
        return bool(np.isfinite(self.agreement).any())

    def suspects(self) -> Indices:
        """Rank the rows by how likely their labels are wrong.

        A label that is wrong at random has a high loss. One that is wrong consistently has been
        learned, and shows only in that the held-out rows raise its loss.
        """
        suspicion = self.losses - _AGREEMENT_IN_SUSPICION * np.nan_to_num(self.agreement)
        return np.argsort(-suspicion, kind="stable")

    def reweighted(self, weights: Floats, strength: float) -> Floats:
        """Return weights that give this share of all draws to rows in proportion to their help."""
        values = np.nan_to_num(self.agreement)
        is_dropped = values < min(np.quantile(values, _DROPPED_SHARE), 0)
        kept = weights * ~is_dropped
        helpful = weights * np.maximum(values, 0)
        if not helpful.any():
            return kept
        shares: Floats = (1 - strength) * kept / kept.sum() + strength * helpful / helpful.sum()
        return shares

    def by_source(self, train: Rows) -> dict[str, SourceInfluence]:
        """Return each source's mean influence and its effect, the least helpful first."""
        members = member_numbers(train)
        clusters = cluster_numbers(train)
        sources = {}
        for number, (name, rows) in enumerate(train.members.items()):
            is_own = members == number
            own = _known(self.values, clusters, train.weights, is_own)
            others = _known(self.values, clusters, train.weights, ~is_own)
            losses = _known(self.losses, clusters, train.weights, is_own)
            sources[name] = SourceInfluence(
                influence=own.mean if len(own.values) else None,
                effect=_effect(own, others, among=len(train.members)),
                loss=losses.mean if len(losses.values) else None,
                rows=len(rows),
            )
        return dict(sorted(sources.items(), key=lambda item: item[1].influence or 0.0))


def _known(
    values: Floats, clusters: Indices, weights: Floats | None, chosen: NDArray[np.bool_]
) -> RowValues:
    rows = np.flatnonzero(chosen & np.isfinite(values))
    return RowValues(values[rows], clusters[rows], None if weights is None else weights[rows])


def _effect(own: RowValues, others: RowValues, *, among: int) -> str:
    """A source has an effect if its mean differs from the other rows' by more than chance."""
    if min(len(np.unique(side.clusters)) for side in (own, others)) < BLOCKS:
        return UNCLEAR
    lead = difference(own, others, rate=False, among=among)
    if lead.high < 0 and own.mean < 0:
        return HARMS
    if lead.low > 0 and own.mean > 0:
        return HELPS
    return UNCLEAR
