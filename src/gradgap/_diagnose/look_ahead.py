"""New, or only hard? Two twins train on, and one of them also gets held-out rows."""

from dataclasses import dataclass, replace

import numpy as np

from gradgap._diagnose.influence import Influence
from gradgap._diagnose.rate import choose_rate
from gradgap._diagnose.remedies import Judge, Trial
from gradgap._diagnose.twins import Change, Diverged, Scored, Twins
from gradgap._evidence import TRAIN, Floats
from gradgap._results import Estimate
from gradgap._results.errors import Difference, Errors
from gradgap._results.finding import DID_NOT_HELP, TOO_FEW_ROWS, decide

USUAL_STEPS = 150

# A model with more parameters gets only a few epochs of a small training set, as in fine-tuning.
_LARGE_MODEL = 10_000_000
_EPOCHS = 3
_FEWEST_STEPS = 60

LONGER = 4
"""How many times as many steps the twins take if they are slow to learn the added rows."""

_FASTER = 3
"""How many times the rate they then have."""

_RATE_CUT = 5
"""After a twin has diverged, both start again with the rate divided by this."""

_ADDED = Change(adds_held_out=True)
_LIGHTLY_ADDED = Change(adds_held_out=True, added_weight=0.1)


@dataclass(frozen=True, eq=False)
class LookAhead:
    """The plain twin and the one with held-out rows, each the ``baseline`` and ``scored``."""

    rate: float
    steps: int
    first: Trial
    longer: Trial | None = None
    """The same again with more steps, if the first was slow to learn."""

    @property
    def tries(self) -> int:
        return 1 if self.longer is None else 2

    @property
    def last(self) -> Trial:
        return self.longer or self.first


def default_steps(twins: Twins) -> int:
    """Return the steps of each twin, if the user has not chosen them."""
    if sum(parameter.numel() for parameter in twins.session.model.parameters()) < _LARGE_MODEL:
        return USUAL_STEPS
    per_epoch = len(twins.session.data[TRAIN]) / twins.rows_per_step
    return min(max(round(_EPOCHS * per_epoch), _FEWEST_STEPS), USUAL_STEPS)


def look_ahead(twins: Twins, steps: int) -> LookAhead:
    """Choose the rate, and train the two twins."""
    rate = choose_rate(twins, _ADDED)
    pair = _train_pair(twins, rate, steps, train_losses=True)
    if pair.failure is not None:
        rate /= _RATE_CUT
        twins.workload.planned += 2 * twins.cost(steps)
        pair = _train_pair(twins, rate, steps, train_losses=True)
    return LookAhead(rate, steps, pair)


def find_influence(found: LookAhead, twins: Twins, losses: Floats) -> Influence:
    """Train one more twin, in which held-out rows count little, and compare the rows' losses."""
    unknown = np.full(len(losses), np.nan)
    plain, added = found.first.baseline, found.first.scored
    if plain is None or added is None:
        return Influence(unknown, unknown, losses)

    def fall_in_loss(after: Floats | None) -> Floats:
        assert plain.train_losses is not None
        assert after is not None
        with np.errstate(invalid="ignore"):
            falls = plain.train_losses - after
        return np.where(np.isfinite(falls), falls, np.nan)

    try:
        nudged = twins.train_losses(_LIGHTLY_ADDED, rate=found.rate, steps=found.steps)
    except Diverged:
        nudged = unknown
    return Influence(fall_in_loss(nudged), fall_in_loss(added.train_losses), losses)


def with_longer_run(found: LookAhead, judge: Judge, drop: Estimate) -> LookAhead:
    """Train both twins for longer and faster, if a clear drop may yet be made up.

    That is so if the added rows have not clearly helped, or if the twin has not made up most of
    the drop even on the very rows that it trains on.
    """
    twins = judge.twins
    added = found.first.scored
    if added is None or drop.value is None or drop.low <= 0:
        return found
    on_control = twins.control.values(added.control, twins.control_rows).mean
    on_added = twins.held_out.values(added.finding, twins.finding_rows).mean
    if on_control - on_added < drop.value / 2 and judge.remedy(found.first).helps:
        return found
    steps = LONGER * found.steps
    twins.workload.planned += 2 * twins.cost(steps)
    longer = _train_pair(twins, _FASTER * found.rate, steps, train_losses=False)
    return found if longer.failure else replace(found, longer=longer)


def is_still_rising(found: LookAhead, judge: Judge) -> bool:
    """Return whether the longer run has gained clearly more than the first."""
    first, longer = found.first, found.longer
    if longer is None:
        return False
    return judge.gain(_lead(first), _lead(longer)).low > 0


def decide_finding(found: LookAhead, judge: Judge, drop: Estimate, control_score: float) -> str:
    """Apply the rule of ``check``, with the plain twin in the place of its model."""
    if drop.value is None:
        return TOO_FEW_ROWS
    plain, added = found.last.baseline, found.last.scored
    gain = Difference(0.0, -float("inf"), float("inf"))
    on_half = 0.0
    if plain is not None and added is not None:
        gain = judge.gain(plain, added)
        on_half = judge.error(plain)
    control_error = judge.scale.best - control_score
    errors = Errors(
        measure=judge.scale.measure,
        control=control_error,
        held_out=control_error + drop.value,
        excess=Difference(drop.value, drop.low, drop.high),
        model_on_half=on_half,
        twin_on_half=on_half - gain.value,
        gain=gain,
        twin_on_control=control_error,
    )
    finding = decide(errors, judge.scale.guessing)
    if finding == DID_NOT_HELP and is_still_rising(found, judge):
        return TOO_FEW_ROWS
    return finding


def _train_pair(twins: Twins, rate: float, steps: int, *, train_losses: bool) -> Trial:
    rows = len(twins.held_out.finding)
    try:
        added, plain = (
            twins.run(activity, change, rate=rate, steps=steps, train_losses=train_losses)
            for activity, change in [("adding held-out rows", _ADDED), ("training on", Change())]
        )
    except Diverged as error:
        return Trial(rows, failure=str(error))
    return Trial(rows, plain, added)


def _lead(pair: Trial) -> Scored:
    """Return each confirming row's gain from the added rows, in the place of its score."""
    assert pair.scored is not None
    assert pair.baseline is not None
    return replace(pair.scored, confirming=pair.scored.confirming - pair.baseline.confirming)
