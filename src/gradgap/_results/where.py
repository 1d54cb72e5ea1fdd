"""Where the gap is: a result per layer, per held-out group and per training source."""

from collections.abc import Mapping
from dataclasses import dataclass

from gradgap._results.estimate import Estimate

TOO_SMALL = "too_small"
HELPS = "helps"
HARMS = "harms"
UNCLEAR = "unclear"


@dataclass(frozen=True)
class Layer:
    """The held-out and control cosines, computed over one layer's parameters alone."""

    cosine: Estimate
    control_cosine: Estimate | None
    disagreement: float | None
    """The layer's part of 1 − the whole model's cosine. Debiased, so it can be negative."""
    share: float | None
    """The same as a fraction. ``None`` unless the whole model's cosine is clearly below 1."""
    lower: bool = False
    """Whether its cosine is below the control's by more than chance, given the number of layers."""

    @property
    def difference(self) -> float | None:
        """The control's cosine minus the held-out one, if both are resolved."""
        control = self.control_cosine
        if control is None or control.value is None or self.cosine.value is None:
            return None
        return control.value - self.cosine.value


@dataclass(frozen=True)
class Group:
    """The result for one held-out group, compared with all training data and the control."""

    cosine: Estimate
    verdict: str | None
    """As a measurement's, or ``"too_small"``. ``None`` if the group could not be measured."""
    p_value: float | None
    """With Holm's correction for the number of groups."""
    fired: tuple[str, ...]
    loss: float | None
    """Its mean loss; for a run, in the last probe."""
    rows: int
    drop: Estimate | None = None
    """As a measurement's; for a run, in the last probe. ``None`` if the group was not scored."""
    worse: bool = False
    """Whether the drop is clearly above 0, after a correction for the number of groups."""


@dataclass(frozen=True)
class Source:
    """The result for one training source, compared with all held-out data."""

    cosine: Estimate
    loss: float | None
    """Its mean loss; for a run, in the last probe."""
    rows: int
    effect: str | None
    """What a small step on it does to the held-out loss.

    ``"helps"``, ``"harms"``, ``"unclear"`` or ``"too_small"``; ``None`` if it was not measured.
    To harm, it must also stand out from the other training rows, given the number of sources.
    """


def worse_groups(groups: Mapping[str, Group]) -> list[str]:
    """Return the names of the groups that do worse than the control, the largest drop first."""
    drops = {}
    for name, group in groups.items():
        if group.worse and group.drop is not None:
            drops[name] = group.drop.value or 0.0
    return sorted(drops, key=lambda name: drops[name], reverse=True)
