"""Where the gap is: a result per layer, per held-out group and per training source."""

import math
from dataclasses import dataclass
from typing import Any

from gradgap._results.estimate import Estimate

TOO_SMALL = "too_small"
HELPS, HARMS, UNCLEAR = "helps", "harms", "unclear"


@dataclass(frozen=True)
class Layer:
    """The two cosines over one layer's parameters alone."""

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
        held_out, control = self.cosine, self.control_cosine
        if control is None or held_out.value is None or control.value is None:
            return None
        return control.value - held_out.value


@dataclass(frozen=True)
class Group:
    """One held-out group, against the whole training data and the control."""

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
    """One training source, against the whole held-out data."""

    cosine: Estimate
    loss: float | None
    """Its mean loss; for a run, in the last probe."""
    rows: int
    effect: str | None
    """What a small step on it does to the held-out loss.

    ``"helps"``, ``"harms"``, ``"unclear"`` or ``"too_small"``; ``None`` if it was not measured.
    To harm, it must also stand out from the other training rows, given the number of sources.
    """


def flat_part(step: int, name: str, part: Layer | Group | Source) -> dict[str, Any]:
    """A row of a run's table, with NaN for what is undefined."""
    row: dict[str, Any] = {"step": step, "name": name}
    for field, value in vars(part).items():
        if isinstance(value, Estimate):
            ends = {f"{field}_{end}": getattr(value, end) for end in ("low", "high", "resolved")}
            row |= {field: value.value, **ends}
        else:
            row[field] = "+".join(value) if isinstance(value, tuple) else value
    if isinstance(part, Layer):
        row["difference"] = part.difference
    return {field: math.nan if value is None else value for field, value in row.items()}
