"""The result of ``implicit_bias.blind_spot``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gradgap._report.card import Card
from gradgap._results.strict_json import encode

_LINEAR = (
    "The model is linear, so plain gradient descent on those rows never moves that way. Adam and "
    "weight decay do, though not by what the data says of it."
)
_LOCAL = (
    "The span is that of the sampled rows' gradients at the present weights. It moves in training "
    "and grows with the sample, so read the value only beside the control's. The two are not "
    "tested against each other."
)
_ZERO = "A small blind spot does not imply a small error: the model may be the wrong one."


@dataclass(frozen=True, repr=False)
class BlindSpot:
    """How much of a gradient lies outside the span of the training gradients.

    Attributes:
        held_out: that share of the held-out gradient's squared length, for the rows drawn.
            ``None`` if the gradient is zero.
        control: the same for the control, or ``None``.
        linear: whether the span is that of a linear model's inputs, and so holds for any weights.
        rank: the span's dimension; for a linear model, per output.
        samples: data set → rows drawn.
        rows: data set → rows that it holds.
        sketch: the length of the sketches that stood for the gradients, or ``None``. They make
            both shares smaller, by about ``rank / sketch`` of their value.
        notes: what else bears on reading these numbers.
    """

    held_out: float | None
    control: float | None
    linear: bool
    rank: int
    samples: Mapping[str, int]
    rows: Mapping[str, int]
    sketch: int | None = None
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON."""
        return dict(encode(self))

    def sentence(self) -> str:
        if self.held_out is None:
            return "The held-out gradient is zero, so it has no blind spot."
        beside = "" if self.control is None else f", against {self.control:.1%} of the control's"
        span = "training inputs" if self.linear else f"{self.samples['train']:,} training gradients"
        return (
            f"{self.held_out:.1%} of the held-out gradient lies outside the span of the "
            f"{span}{beside}."
        )

    def __str__(self) -> str:
        return self._card().text()

    def __repr__(self) -> str:
        return f"<BlindSpot: held_out {self.held_out}, control {self.control}>"

    def _repr_html_(self) -> str:
        return self._card().html()

    def _card(self) -> Card:
        drawn = (
            f"{n.replace('_', '-')} {self.samples[n]:,} of {self.rows[n]:,}" for n in self.rows
        )
        table = [("sample", ", ".join(drawn)), ("span", f"{self.rank:,} dimensions")]
        if self.sketch:
            less = f"which lowers each share by about {self.rank / self.sketch:.1%} of itself"
            table.append(("sketch", f"{self.sketch:,} numbers per gradient, {less}"))
        remarks = (*self.notes, _LINEAR if self.linear else _LOCAL, _ZERO)
        return Card(self.sentence(), tuple(table), remarks)
