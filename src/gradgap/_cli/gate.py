"""The gate of ``gradgap show --max-drop``, which fails a model whose drop is clearly too large."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from gradgap._errors import GradgapError, counted
from gradgap._evidence import BLOCKS
from gradgap._report.numbers import Unit, score_unit
from gradgap._report.text import printable, quoted
from gradgap._results import Estimate, Measurement
from gradgap._results.diagnosis import Diagnosis
from gradgap._results.strict_json import encode
from gradgap._results.where import Group
from gradgap._runs import Run
from gradgap._runs.stored_check import OVERALL, StoredCheck
from gradgap._stats.drop import UNKNOWN
from gradgap._stats.means import TAIL, t_quantile

_FORM = "Pass it in the metric's own units, such as 0.05 or 5% for 5 points of accuracy."


@dataclass(frozen=True)
class Limit:
    """The largest drop that passes, in the metric's own units."""

    value: float
    text: str
    """As the user typed it."""

    @classmethod
    def parse(cls, text: str) -> "Limit":
        """Read a number or a percentage.

        >>> Limit.parse("5%").value
        0.05
        """
        text = text.strip()
        try:
            value = float(text.removesuffix("%"))
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise GradgapError(f"--max-drop is {text!r}, not a finite number of 0 or more. {_FORM}")
        if text.endswith("%"):
            value /= 100
        return cls(value, text)

    def require_fit(self, unit: Unit) -> None:
        """Refuse a limit that cannot be meant in this unit."""
        if unit.rate and self.value > 1:
            raise GradgapError(
                f"--max-drop is {self.text}, but the {unit.name} is a rate, which cannot drop by "
                f"more than 1. {_FORM}"
            )
        if not unit.rate and self.text.endswith("%"):
            raise GradgapError(
                f"--max-drop is {self.text}, but the {unit.name} is not 0 or 1 on every row, so a "
                "percentage could mean two things. Pass a plain number in its own units."
            )


@dataclass(frozen=True)
class Gate:
    """Whether a result passes, and why."""

    passed: bool
    max_drop: float
    reason: str
    over: Mapping[str, Estimate]
    """The drops that are clearly over the limit, the largest first."""

    def to_dict(self) -> dict[str, Any]:
        return dict(encode(self))

    def __str__(self) -> str:
        outcome = "passes" if self.passed else "fails"
        return printable(f"The gate {outcome}: {self.reason}")


def judge(drops: Mapping[str, Estimate], limit: Limit, unit: Unit) -> Gate:
    """Fail if the interval of any drop lies wholly over the limit.

    ``drops`` has ``OVERALL``, if there is one such drop, and any parts under names such as
    'group "night"'. The intervals of the parts must be corrected for their number.
    """
    limit.require_fit(unit)
    allowed = unit.difference(limit.value)
    known = {name: drop for name, drop in drops.items() if drop.resolved}
    largest_first = sorted(known.items(), key=lambda item: item[1].value or 0.0, reverse=True)
    over = {name: drop for name, drop in largest_first if drop.low > limit.value}
    if over:
        name, drop = next(iter(over.items()))
        reason = f"the drop on {name} is {unit.interval(drop)}, clearly over {allowed}."
        if len(over) > 1:
            reason += f" In all, {len(over):,} of {len(drops):,} drops are."
        return Gate(False, limit.value, reason, over)
    if OVERALL in drops and OVERALL not in known:
        raise _cannot_judge("too few rows were scored to resolve the drop", "Pass more rows.")

    reason = f"no drop is clearly over {allowed}."
    name, drop = max(known.items(), key=lambda item: item[1].high)
    if drop.high > limit.value:
        reason += f" On {name} it may be, at {unit.interval(drop)}."
    if len(known) < len(drops):
        reason += f" {counted(len(drops) - len(known), 'part')} could not be judged."
    return Gate(True, limit.value, reason, {})


def judge_run(run: Run, limit: Limit) -> Gate:
    """Judge the latest weights of a run, overall and in each group."""
    if not run.probes:
        raise _cannot_judge("the run has no probe", "Wait for one, or record the run again.")
    last = run.probes[-1]
    if last.failure is not None:
        reason = f"the last probe, at step {last.step:,}, failed: {last.failure}"
        return Gate(False, limit.value, reason, {})
    if last.drop is None:
        fix = "Pass control=, such as your validation set, and record the run again."
        raise _cannot_judge("the run has no control", fix)
    for probe in run.probes:
        if probe.control_fault is not None:
            raise _cannot_judge("the control is unfit", probe.control_fault)
    if last is run.before_training:
        fix = "Train on, or store a trained model's result with gradgap.measure(..., out=)."
        raise _cannot_judge("the run's only probe is from before training", fix)
    return judge({OVERALL: last.drop} | group_drops(last), limit, score_unit(last))


def judge_diagnosis(diagnosis: Diagnosis, limit: Limit) -> Gate:
    """Judge a diagnosed model, overall and in each slice and group."""
    drops = {OVERALL: diagnosis.drop}
    for place, found in enumerate(diagnosis.slices, 1):  # their intervals are corrected already
        drops[f"slice {place} ({found.description})"] = found.drop
    probe = diagnosis.measurement
    return judge(drops | group_drops(probe), limit, score_unit(probe))


def judge_check(check: StoredCheck, run: Run | None, limit: Limit) -> Gate:
    """Judge a check's model, overall and in each slice and group, or on each level."""
    if not check.drops:
        raise _cannot_judge("the check trained no model", "Pass more rows, with their targets.")
    groups = group_drops(run.probes[-1]) if run is not None and run.probes else {}
    return judge({**check.drops, **groups}, limit, check.unit)


def group_drops(probe: Measurement) -> dict[str, Estimate]:
    """Return each group's drop, with its interval corrected for the number of groups."""
    drops = {}
    for name, group in probe.groups.items():
        label = f"group {quoted(name)}"
        if label in drops:  # long names are shortened, and may then be alike
            label = f'group "{name}"'
        drops[label] = _corrected(group, probe)
    return drops


def _corrected(group: Group, probe: Measurement) -> Estimate:
    """Widen a group's stored interval by Bonferroni's correction.

    A run does not store the scores of rows, so the interval is stretched as Student's t would be.
    A loss is known only per block, and so has few degrees of freedom.
    """
    drop = group.drop
    if drop is None or drop.value is None:
        return UNKNOWN
    among = sum(each.drop is not None for each in probe.groups.values())
    freedom = BLOCKS - 1 if probe.metric is None else group.rows - 1
    stretch = t_quantile(freedom, TAIL / among) / t_quantile(freedom, TAIL)
    low = drop.value - stretch * (drop.value - drop.low)
    high = drop.value + stretch * (drop.high - drop.value)
    if not group.worse:  # the probe made that correction on the scores themselves
        low = min(low, 0.0)
    if probe.rate:
        low, high = max(low, -1.0), min(high, 1.0)
    return replace(drop, low=low, high=high)


def _cannot_judge(cause: str, fix: str) -> GradgapError:
    return GradgapError(f"--max-drop cannot judge this result, since {cause}. {fix}")
