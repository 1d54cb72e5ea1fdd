"""The drop in words: in points for a rate, and else in the units of the metric or the loss."""

from collections.abc import Mapping
from dataclasses import dataclass

from gradgap._report.text import shortened
from gradgap._results.estimate import Estimate, number

# A drop is ruled out if its interval ends below these points of a rate, or share of another score.
_SLIGHT_POINTS, _SLIGHT_SHARE = 0.05, 0.10

_LONGEST_NAME = 48


@dataclass(frozen=True)
class Unit:
    """What scores and drops are measured in."""

    metric: str | None = None
    """``None`` for the loss."""
    rate: bool = False

    @property
    def name(self) -> str:
        if self.metric is None:
            return "loss"
        return f'metric "{shortened(self.metric, _LONGEST_NAME)}"'

    @property
    def worse(self) -> str:
        """What a clear drop shows. A higher loss alone need not mean worse answers."""
        return "higher loss" if self.metric is None else "worse"

    def score(self, value: float) -> str:
        return f"{value:.1%}" if self.rate else number(value)

    def amount(self, value: float) -> str:
        """Without the word "points"."""
        return f"{round(100 * value, 1) + 0.0:.1f}" if self.rate else number(value)

    def size(self, value: float) -> str:
        return f"{self.amount(value)} points" if self.rate else self.amount(value)

    def interval(self, drop: Estimate) -> str:
        if drop.value is None:
            return str(drop)
        return f"{self.size(drop.value)} [{self.amount(drop.low)}, {self.amount(drop.high)}]"

    def phrase(self, drop: Estimate) -> str:
        """For a drop above 0."""
        lead = "higher by" if self.metric is None else "a drop of"
        return f"{lead} {self.interval(drop)}"


@dataclass(frozen=True)
class Drop:
    """A probe's drop, with the two scores that it lies between."""

    estimate: Estimate | None
    scores: Mapping[str, float]
    unit: Unit

    @property
    def is_clear(self) -> bool:
        return self.estimate is not None and self.estimate.resolved and self.estimate.low > 0

    @property
    def is_ruled_out(self) -> bool:
        """Whether at most a slight drop fits the scores."""
        if self.estimate is None or "control" not in self.scores or self.is_clear:
            return False
        slight = _SLIGHT_POINTS if self.unit.rate else _SLIGHT_SHARE * abs(self.scores["control"])
        return self.estimate.high <= slight

    def sentence(self) -> str:
        """Empty if there is nothing to compare, and no metric to give."""
        drop, unit = self.estimate, self.unit
        if "held_out" not in self.scores or (drop is None and unit.metric is None):
            return "" if drop is None else "The drop is not resolved."
        held_out = f"The {unit.name} is {unit.score(self.scores['held_out'])} on the held-out data"
        if drop is None or "control" not in self.scores:
            return f"{held_out}."
        both = f"{held_out} and {unit.score(self.scores['control'])} on the control"
        if drop.value is None:
            return f"{both}, but too few rows were scored to resolve the drop."
        if self.is_clear:
            return f"{both}: {unit.phrase(drop)}."
        if drop.high < 0:
            gain = Estimate(-drop.value, -drop.high, -drop.low, resolved=True)
            return f"{both}: the held-out data does better, by {unit.interval(gain)}."
        return f"{both}: no clear drop, at {unit.interval(drop)}."
