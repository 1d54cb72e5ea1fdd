"""Tries each remedy on a twin. Strengths are chosen on the finding half, and gains are measured on
the confirming one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from torch import nn

from gradgap._diagnose.halves import member_numbers
from gradgap._diagnose.influence import Influence
from gradgap._diagnose.rate import choose_rate
from gradgap._diagnose.scoring import ErrorScale
from gradgap._diagnose.twins import Change, Diverged, Scored, Twins
from gradgap._evidence import TRAIN, Floats
from gradgap._results.diagnosis import (
    DROP_SOURCE,
    DROP_SUSPECTS,
    REFIT_LAST_LAYER,
    REWEIGHT,
    Remedy,
    SourceInfluence,
)
from gradgap._results.errors import Difference, as_estimate
from gradgap._results.finding import is_clear_gain
from gradgap._results.where import HARMS
from gradgap._stats.differences import mean_gain
from gradgap._stats.drop import UNKNOWN

_STRENGTHS = (0.2, 0.5)
"""The shares of all draws that a re-weighting may hand out by influence."""
_SUSPECT_SHARES = (0.02, 0.1)
_MOST_SOURCES_DROPPED = 3

USUAL_TWINS = len(_STRENGTHS) + len(_SUSPECT_SHARES) + 0.5
"""The twins that the remedies take, without any for sources. A refit costs about half of one."""


@dataclass(frozen=True, eq=False)
class Trial:
    """One remedy's twin, and the twin that it is compared with."""

    rows: int
    baseline: Scored | None = None
    scored: Scored | None = None
    weights: Floats | None = None
    """How often it drew each training row, if that is what it changed."""
    strength: float | None = None
    failure: str | None = None
    """How it diverged. It then has no scores."""


class Trials:
    """Tries the remedies that change which training rows are drawn, or only the last layer."""

    def __init__(self, twins: Twins, plain: Scored, *, rate: float, steps: int) -> None:
        self._twins = twins
        self._plain = plain
        self._rate = rate
        self._steps = steps

    def by_weights(
        self, influence: Influence, sources: Mapping[str, SourceInfluence]
    ) -> dict[str, Trial]:
        """Re-weight by influence, drop the suspects, and drop each source that seems to harm."""
        usual = self._twins.usual_weights
        reweighted = [
            self._try("re-weighting", influence.reweighted(usual, strength), strength)
            for strength in _STRENGTHS
        ]
        suspects = influence.suspects()
        without_suspects = []
        for share in _SUSPECT_SHARES:
            weights = usual.copy()
            weights[suspects[: math.ceil(share * len(usual))]] = 0
            without_suspects.append(self._try("dropping suspects", weights))
        trials = {REWEIGHT: self._best(reweighted), DROP_SUSPECTS: self._best(without_suspects)}

        train = self._twins.session.data[TRAIN]
        harmful = [name for name, source in sources.items() if source.effect == HARMS]
        for name in harmful[:_MOST_SOURCES_DROPPED]:
            self._twins.workload.planned += self._twins.cost(self._steps)
            is_kept = member_numbers(train) != list(train.members).index(name)
            trials[DROP_SOURCE + name] = self._try("dropping a source", usual * is_kept)
        return trials

    def refit(self, parameters: Sequence[nn.Parameter], model: Scored) -> dict[str, Trial]:
        """Train the last layer alone, on the finding half alone.

        The rest of the model stays as it is, so this must beat both the model and the plain twin.
        """
        twins = self._twins
        change = Change(last_layer=parameters)
        trial = Trial(len(twins.held_out.finding), max(model, self._plain, key=self._on_finding))
        try:
            rate = choose_rate(twins, change)
            scored = twins.run("refitting the last layer", change, rate=rate, steps=self._steps)
        except Diverged as error:
            return {REFIT_LAST_LAYER: replace(trial, failure=str(error))}
        return {REFIT_LAST_LAYER: replace(trial, scored=scored)}

    def _best(self, trials: Iterable[Trial]) -> Trial:
        return max(trials, key=lambda trial: self._on_finding(trial.scored))

    def _try(self, activity: str, weights: Floats, strength: float | None = None) -> Trial:
        """Train on these weights. Without a ``strength``, they only drop rows."""
        weights = weights / weights.mean()
        changed = weights == 0 if strength is None else weights > self._twins.usual_weights
        trial = Trial(int(changed.sum()), self._plain, weights=weights, strength=strength)
        try:
            change = Change(weights=weights)
            scored = self._twins.run(activity, change, rate=self._rate, steps=self._steps)
        except Diverged as error:
            return replace(trial, failure=str(error))
        return replace(trial, scored=scored)

    def _on_finding(self, scored: Scored | None) -> float:
        if scored is None:
            return -math.inf
        return self._twins.held_out.values(scored.finding, self._twins.finding_rows).mean


@dataclass(frozen=True, eq=False)
class Judge:
    """Compares two sets of scores. Its intervals hold for ``among`` comparisons at once."""

    twins: Twins
    scale: ErrorScale
    among: int = 1

    def gain(self, before: Scored, after: Scored) -> Difference:
        """Return the gain on the confirming half."""
        gains = after.confirming - before.confirming
        rows = self.twins.held_out.values(gains, self.twins.confirming_rows)
        return mean_gain(rows, rate=self.scale.rate, among=self.among)

    def error(self, scored: Scored) -> float:
        """Return the mean error on the confirming half."""
        errors = self.scale.errors(scored.confirming)
        return self.twins.held_out.values(errors, self.twins.confirming_rows).mean

    def remedy(self, trial: Trial) -> Remedy:
        if trial.scored is None or trial.baseline is None:
            return Remedy(UNKNOWN, UNKNOWN, helps=False, rows=trial.rows, failure=trial.failure)
        gain = self.gain(trial.baseline, trial.scored)
        changes = trial.scored.control - trial.baseline.control
        on_control = self.twins.control.values(changes, self.twins.control_rows)
        return Remedy(
            gain=as_estimate(gain),
            control_change=as_estimate(
                mean_gain(on_control, rate=self.scale.rate, among=self.among)
            ),
            helps=is_clear_gain(gain, self.error(trial.baseline)),
            rows=trial.rows,
            strength=trial.strength,
        )


def best_of(remedies: Mapping[str, Remedy]) -> str | None:
    """Return the name of the remedy with the largest clear gain, if any has one."""
    gains = {name: remedy.gain.value or 0.0 for name, remedy in remedies.items() if remedy.helps}
    return max(gains, key=gains.__getitem__, default=None)
