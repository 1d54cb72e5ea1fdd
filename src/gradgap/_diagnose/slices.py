"""Finds the failing parts of the held-out data on its finding half, and confirms them on the other.

Every model has hard rows, and the control has them too. So a slice fails only if the held-out data
has more errors among rows of its kind than the control has: because it does worse on them, or
because the control has hardly any.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gradgap._datasets import Indices
from gradgap._diagnose.halves import Halves
from gradgap._diagnose.regions import Region, RegionSearch
from gradgap._diagnose.rules import Mask, Rule, RuleSearch
from gradgap._diagnose.scoring import ErrorScale
from gradgap._evidence import CONTROL, HELD_OUT, Floats
from gradgap._probe import scores_of_rows
from gradgap._report.diagnosis import unnamed_slice
from gradgap._results.diagnosis import Slice
from gradgap._session import Vectors
from gradgap._stats import drop as drops
from gradgap._stats.differences import difference

_FEWEST_ROWS = 20
_MOST_SEARCHED_ROWS = 4000
_MOST_REGIONS = 5
_MOST_RULES = 3
_TYPICAL_ROWS = 8

_LEAST_OVERLAP = 0.5
"""A rule describes a region if this share of the rows in either of them is in both."""
_LEAST_OWN = 0.5
"""A slice is left out unless this share of its rows is in no slice before it."""


@dataclass(frozen=True, eq=False)
class _Candidate:
    """Held-out rows that may be a slice."""

    members: Mask
    region: Region
    """The rows of this kind, among the held-out data and the control."""
    rule: Rule | None


def find_slices(
    held_out: Halves,
    control: Halves,
    metrics: Mapping[str, Floats],
    scale: ErrorScale,
    views: Mapping[str, Vectors],
    metadata: pd.DataFrame,
    positions: Indices,
    seed: int,
) -> tuple[Slice, ...]:
    """Return the confirmed slices, worst first.

    Args:
        views: vectors for the held-out rows, followed by those for the control.
        positions: the index that the user knows each held-out row by.
    """
    if min(len(held_out.finding), len(control.finding)) < _FEWEST_ROWS:
        return ()
    count = len(held_out.data)
    errors = scale.errors(np.concatenate([metrics[HELD_OUT], metrics[CONTROL]]))
    searched = held_out.finding[:_MOST_SEARCHED_ROWS]
    regions = RegionSearch(
        views, errors, searched, count + control.finding[:_MOST_SEARCHED_ROWS], seed
    )
    candidates = _candidates(regions, RuleSearch(metadata, searched), errors[:count], searched)

    judge = _Judge(held_out, control, metrics, scale, among=len(candidates))
    slices = []
    taken = np.zeros(count, dtype=bool)
    for candidate in sorted(candidates, key=lambda candidate: candidate.rule is None):
        # It must fail by itself, and not by the rows that it shares with the slices before it.
        rest = replace(candidate, members=candidate.members & ~taken)
        if rest.members.sum() >= _LEAST_OWN * candidate.members.sum() and judge.fails(rest):
            taken |= candidate.members
            slices.append(judge.as_slice(rest if candidate.rule is None else candidate, positions))
    return tuple(sorted(slices, key=lambda found: found.score))


def _candidates(
    regions: RegionSearch, rules: RuleSearch, errors: Floats, searched: Indices
) -> list[_Candidate]:
    """Take the regions, named by a rule where one fits, and then rules for the errors left over."""
    candidates = []
    is_unnamed = np.ones(len(searched), dtype=bool)
    for region in regions.find(_MOST_REGIONS):
        members = region.holds[: len(errors)]
        rule = rules.best(members[searched].astype(float), is_unnamed)
        if rule is None or _overlap(rule.holds()[searched], members[searched]) < _LEAST_OVERLAP:
            candidates.append(_Candidate(members, region, None))
        else:
            candidates.append(_Candidate(rule.holds(), region, rule))
            is_unnamed &= ~rule.holds()[searched]

    for _ in range(_MOST_RULES):
        rule = rules.best(errors[searched], is_unnamed)
        if rule is None:
            break
        members = rule.holds()
        candidates.append(_Candidate(members, regions.like(members[searched]), rule))
        is_unnamed &= ~members[searched]
    return candidates


def _overlap(first: Mask, second: Mask) -> float:
    return float((first & second).sum() / (first | second).sum())


@dataclass(frozen=True, eq=False)
class _Judge:
    """Tests candidates on the confirming halves, with a correction for ``among`` of them."""

    held_out: Halves
    control: Halves
    metrics: Mapping[str, Floats]
    scale: ErrorScale
    among: int

    def fails(self, candidate: _Candidate) -> bool:
        """Return whether such rows have surplus errors, and it does worse than the control."""
        members = self._confirming(candidate)
        if len(np.unique(self.held_out.clusters[members])) < 2:
            return False
        rate = self.scale.rate
        errors = {name: self.scale.errors(values) for name, values in self.metrics.items()}
        belongs = np.split(candidate.region.belongs, [len(self.held_out.data)])
        in_region = [
            side.values((errors[side.name] * share)[side.confirming], side.confirming)
            for side, share in zip((self.held_out, self.control), belongs, strict=True)
        ]
        surplus = difference(*in_region, rate=rate, among=self.among)

        own = self.held_out.values(errors[HELD_OUT][members], members)
        usual = self.control.values(errors[CONTROL][self.control.rows], self.control.rows)
        return surplus.low > 0 and difference(own, usual, rate=rate, among=self.among).low > 0

    def as_slice(self, candidate: _Candidate, positions: Indices) -> Slice:
        members = self._confirming(candidate)
        every_control_row = np.arange(len(self.control.data))
        scores = {
            HELD_OUT: scores_of_rows(self.metrics[HELD_OUT][members], members, self.held_out.data),
            CONTROL: scores_of_rows(self.metrics[CONTROL], every_control_row, self.control.data),
        }
        rows = np.flatnonzero(candidate.members)
        # The typical rows are failing ones, since a reader takes them for examples of the fault.
        metric = self.metrics[HELD_OUT][rows]
        order = np.lexsort((-candidate.region.depth[rows], metric > metric.mean()))
        typical = positions[rows[order[:_TYPICAL_ROWS]]].tolist()
        return Slice(
            rows=sorted(positions[rows].tolist()),
            description=unnamed_slice(typical) if candidate.rule is None else str(candidate.rule),
            drop=drops.drop(scores, "metric", among=self.among) or drops.UNKNOWN,
            score=drops.mean_scores(scores)[HELD_OUT],
            scored=len(members),
            typical=typical,
        )

    def _confirming(self, candidate: _Candidate) -> Indices:
        rows = self.held_out.confirming
        return rows[candidate.members[rows]]
