"""``Diagnosis``, the result of ``diagnose``, and its parts."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradgap._results.estimate import Estimate
from gradgap._results.measurement import Measurement
from gradgap._results.strict_json import encode

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from numpy.typing import NDArray

ADD_HELD_OUT = "add_held_out"
REWEIGHT = "reweight"
DROP_SUSPECTS = "drop_suspects"
DROP_SOURCE = "drop_source:"
"""The start of a remedy's name. The source's name follows."""
REFIT_LAST_LAYER = "refit_last_layer"

PLAIN = "plain"
"""The name of the twin that trains on as before."""

_NOT_IN_DICT = ("rows", "weights", "suspects", "examples", "page")


@dataclass(frozen=True)
class Slice:
    """A part of the held-out data that does worse than the control can explain."""

    rows: list[int]
    """Indices into ``held_out``."""
    description: str
    drop: Estimate
    """The control's mean metric minus ``score``."""
    score: float
    """The mean metric of those of its rows that played no part in finding it."""
    scored: int
    """How many rows that is."""
    typical: list[int]
    """A few of its failing rows, to look at first."""


@dataclass(frozen=True)
class SourceInfluence:
    """What one training source does to the held-out data."""

    influence: float | None
    """The mean of its rows. ``None`` if no influence is known."""
    effect: str
    """``"helps"`` or ``"harms"`` if it stands out from the other rows, and else ``"unclear"``."""
    loss: float | None
    """The mean loss of its rows, which is the free baseline."""
    rows: int


@dataclass(frozen=True)
class Remedy:
    """One change to training, as tried on a twin. Its intervals allow for all that were tried."""

    gain: Estimate
    """In the metric, on held-out rows that no twin has trained on, over the plain twin."""
    control_change: Estimate
    """The same on the control. Below 0, it is a cost."""
    helps: bool
    """Whether the gain is beyond chance, and large enough to matter."""
    rows: int
    """How many rows it adds, drops, refits on, or draws more often."""
    strength: float | None = None
    """For the re-weighting: the share of all draws that it hands out by influence."""
    failure: str | None = None
    """How its twin diverged. The estimates are then not resolved."""


@dataclass(frozen=True)
class TwinTraining:
    """How the twins were trained."""

    optimizer: str
    learning_rate: float
    steps: int
    longest: int
    """The steps of the two twins behind the finding, which go on if they learn slowly."""
    batch_size: int
    plain_gain: Estimate
    """What these further steps alone gain on the held-out data, over the model itself."""


@dataclass(frozen=True)
class LossPath:
    """A twin's mean loss on some training and some confirming rows, as it trains."""

    train: tuple[float, ...]
    held_out: tuple[float, ...]


@dataclass(frozen=True)
class Example:
    """One row of the user's data, as the page shows it."""

    data_set: str
    row: int
    label: str
    text: str
    image: str
    """A small PNG in base 64, or empty."""


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """Whether a model is worse on the held-out data, on which rows, why, and what helps.

    Attributes:
        drop: the control's mean metric minus the held-out one.
        finding: ``"no_worse"``, ``"helps"`` (the rows are new to the model), ``"did_not_help"``
            (they are only hard) or ``"too_few_rows"``.
        slices: the failing parts of the held-out data, worst first.
        rows: for each training row, its ``influence`` (above 0 helps the held-out data), its
            ``loss``, its ``agreement`` (below 0, the held-out rows contradict it) and, if ``train``
            is a dict, its ``source``.
        suspects: the training rows' indices, from the likeliest to have a wrong label to the least.
        sources: each source of a dict, the least helpful first.
        remedies: all that were tried, by name.
        best: the name of the remedy with the largest clear gain, or ``None``.
        weights: a weight per training row, for a ``WeightedRandomSampler``. They are those of the
            best re-weighting that clearly gains, and else leave training as it is.
        measurement: what ``measure`` gives on these weights.
        scores: the mean metric of the held-out data and of the control.
        training: how the twins were trained.
        notes: what you should know in order to read the result.
        paths: the losses of the plain twin and of the one with held-out rows.
        examples: the rows that the page shows.
        page: where that page is, if the result is stored.
    """

    drop: Estimate
    finding: str
    slices: tuple[Slice, ...]
    rows: "pd.DataFrame"
    suspects: "NDArray[np.intp]"
    sources: Mapping[str, SourceInfluence]
    remedies: Mapping[str, Remedy]
    best: str | None
    weights: "NDArray[np.float64]"
    measurement: Measurement
    scores: Mapping[str, float]
    training: TwinTraining
    notes: tuple[str, ...]
    paths: Mapping[str, LossPath]
    examples: tuple[Example, ...] = ()
    page: Path | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return all but what it holds of single rows, ready for strict JSON."""
        names = [field.name for field in fields(self) if field.name not in _NOT_IN_DICT]
        summary: dict[str, Any] = encode({name: getattr(self, name) for name in names})
        return summary | {"measurement": self.measurement.to_dict()}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Diagnosis):
            return NotImplemented
        return (
            self.to_dict() == other.to_dict()
            and self.examples == other.examples
            and self.rows.equals(other.rows)
            and bool((self.weights == other.weights).all())
            and bool((self.suspects == other.suspects).all())
        )

    def details(self) -> str:
        """Return the long form: every slice, source and remedy, the method, and the gradients."""
        from gradgap._report.diagnosis import diagnosis_page

        return diagnosis_page(self, "").details_text()

    def __str__(self) -> str:
        from gradgap._report.diagnosis import diagnosis_summary

        return diagnosis_summary(self).text()

    def __repr__(self) -> str:
        return f"<Diagnosis: drop {self.drop}, {self.finding}, best remedy {self.best}>"

    def _repr_html_(self) -> str:
        from gradgap._report.diagnosis import diagnosis_summary

        return diagnosis_summary(self).card().html()
