"""The result of ``implicit_bias.simplicity``."""

from dataclasses import dataclass
from typing import Any

from gradgap._report.card import Card
from gradgap._results.estimate import number
from gradgap._results.strict_json import encode

_REMARK = (
    "Lower norms and wider margins are simpler. They have no absolute scale: compare models of "
    "one shape on the same data, that fit it equally well."
)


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
        """Every field, ready for strict JSON."""
        return dict(encode(self))

    def __str__(self) -> str:
        return self._card().text()

    def _repr_html_(self) -> str:
        return self._card().html()

    def _card(self) -> Card:
        no_input = "undefined: the outputs have no gradient in a floating-point input or embedding"
        moved, slope = self.distance_from_start, self.input_gradient_norm
        margin = f"least {number(self.normalised_margin)}, median {number(self.median_margin)}"
        if self.wrong is None:
            margin = 'none for numbers; if the labels are classes, pass task="classes"'
        table = (
            ("weight norm", number(self.weight_norm)),
            ("distance from start", "pass start= to get it" if moved is None else number(moved)),
            ("normalised margin", margin),
            *([] if self.wrong is None else [("classed wrongly", f"{self.wrong:.1%}")]),
            ("input-gradient norm", no_input if slope is None else number(slope)),
        )
        return Card(f"On {self.samples:,} of {self.rows:,} rows:", table, (_REMARK,))
