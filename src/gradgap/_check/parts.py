"""The three parts of one split, and the comparisons of errors on them."""

from dataclasses import dataclass

import numpy as np

from gradgap._check.measures import Measures, RawValues
from gradgap._check.readers.tables import Indices
from gradgap._evidence import Floats
from gradgap._results.errors import RATES, Difference, Errors
from gradgap._results.finding import is_worse
from gradgap._stats.differences import RowValues, difference, mean_gain

_NOT_TRIED = Difference(0.0, 0.0, 0.0)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One model's raw values on the control and on the held-out rows."""

    control: RawValues
    held_out: RawValues


@dataclass(frozen=True, eq=False)
class Parts:
    """The rows that a check trains on and scores, and how it scores them."""

    train: Indices
    control: Indices
    held_out: Indices
    clusters: Indices
    """The cluster of every row of the data."""
    measures: Measures
    among: int
    """How many splits are checked together. The excess has a correction for them."""

    def terms(self, measure: str, rows: Indices, raw: RawValues) -> RowValues:
        return RowValues(self.measures.terms(measure, rows, raw), self.clusters[rows])

    def errors(self, measure: str, model: Evaluation) -> Errors:
        """Compare a model's held-out error with the control's. No twin has been tried yet."""
        control = self.terms(measure, self.control, model.control)
        held_out = self.terms(measure, self.held_out, model.held_out)
        return Errors(
            measure=measure,
            control=control.mean,
            held_out=held_out.mean,
            excess=difference(held_out, control, rate=measure in RATES, among=self.among),
            model_on_half=held_out.mean,
            twin_on_half=held_out.mean,
            gain=_NOT_TRIED,
            twin_on_control=control.mean,
        )

    def gain(self, measure: str, rows: Indices, falls: Floats, among: int = 1) -> Difference:
        """Estimate the mean fall in these rows' terms, from one model to another."""
        return mean_gain(RowValues(falls, self.clusters[rows]), rate=measure in RATES, among=among)

    def guessing(self, measure: str) -> float:
        return self.measures.guessing(measure, self.control)

    def is_worse(self, errors: Errors) -> bool:
        return is_worse(errors, self.guessing(errors.measure))

    def cluster_count(self, rows: Indices) -> int:
        return len(np.unique(self.clusters[rows]))
