"""The results of ``implicit_bias.blind_spot`` and ``implicit_bias.simplicity``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gradgap._results.strict_json import encode


@dataclass(frozen=True, repr=False)
class BlindSpot:
    """How much of a gradient lies outside the span of the training gradients.

    Attributes:
        held_out: that share of the held-out gradient's squared length, for the rows drawn.
            ``None`` if the gradient is zero.
        control: the same for the control, or ``None``.
        linear: whether the span is that of a linear model's inputs, and so holds for any weights.
        rank: the span's dimension; for a linear model, per output.
        samples: for each data set, the number of rows drawn.
        rows: for each data set, the number of rows that it holds.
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
        """Return every field, ready for strict JSON."""
        return dict(encode(self))

    def __str__(self) -> str:
        from gradgap._report.implicit_bias import blind_spot_card

        return blind_spot_card(self).text()

    def __repr__(self) -> str:
        return f"<BlindSpot: held_out {self.held_out}, control {self.control}>"

    def _repr_html_(self) -> str:
        from gradgap._report.implicit_bias import blind_spot_card

        return blind_spot_card(self).html()


@dataclass(frozen=True)
class Simplicity:
    """Measures of how simple a model is. One that is undefined is ``None``.

    Attributes:
        weight_norm: the length of all parameters together.
        distance_from_start: the length of their change, if ``start`` was given.
        normalised_margin: the least, over rows, of the right class's lead divided by the length of
            that lead's gradient in the input. To first order it is how far the input must move to
            change the answer, and for a linear model of two classes the geometric margin. Negative
            if a row is classed wrongly.
        median_margin: the median of the same.
        wrong: the share of rows in which the right class does not lead.
        input_gradient_norm: the mean length of that gradient; for numbers, the mean Frobenius
            norm of the outputs' Jacobian.
        samples, rows: how many rows were drawn, of how many.
    """

    weight_norm: float
    distance_from_start: float | None
    normalised_margin: float | None
    median_margin: float | None
    wrong: float | None
    input_gradient_norm: float | None
    samples: int
    rows: int

    def to_dict(self) -> dict[str, Any]:
        """Return every field, ready for strict JSON."""
        return dict(encode(self))

    def __str__(self) -> str:
        from gradgap._report.implicit_bias import simplicity_card

        return simplicity_card(self).text()

    def _repr_html_(self) -> str:
        from gradgap._report.implicit_bias import simplicity_card

        return simplicity_card(self).html()
