"""Tries the model without some columns, by training it again.

A column whose held-out values are nearly all new, such as the date when a later year is held out,
makes any model extrapolate. If the model does as well on the control without it, the gap that it
causes is only our model's. The check then goes on without that column.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gradgap._check.models.data import FeatureData, ModelData
from gradgap._check.parts import Parts
from gradgap._check.training import Trained
from gradgap._results.check import AND, LEAVE_OUT, Shift
from gradgap._results.diagnosis import Remedy
from gradgap._results.errors import Errors, as_estimate
from gradgap._results.finding import is_clear_gain, negligible_excess

_MOST_SHIFTED_COLUMNS = 2
_SMALLEST_SHIFT = 0.2


@dataclass(frozen=True, eq=False)
class LeftOut:
    """The model to go on with, and what leaving columns out does."""

    trained: Trained
    columns: tuple[str, ...]
    """Those that this model goes without."""
    remedies: dict[str, Remedy]


def try_leaving_out(
    trained: Trained,
    errors: Errors,
    parts: Parts,
    new_columns: Sequence[str],
    shifts: Sequence[Shift],
    retrain: Callable[[ModelData], Trained],
) -> LeftOut:
    """Leave out all the ``new_columns`` together, and then each of those that shifted most."""
    found = LeftOut(trained, (), {})
    data = trained.data
    if not isinstance(data, FeatureData) or not parts.is_worse(errors):
        return found
    shifted = [s.column for s in shifts if s.size >= _SMALLEST_SHIFT and s.column in data.columns]
    single = [(name,) for name in shifted[:_MOST_SHIFTED_COLUMNS]]
    candidates = [columns for columns in dict.fromkeys([tuple(new_columns), *single]) if columns]
    for columns in candidates:
        if set(columns) <= set(found.columns):
            continue
        remaining = data.without(columns)
        if not (remaining.columns or remaining.texts or remaining.images):
            continue
        other = retrain(remaining)
        remedy = _compare(found.trained, other, errors.measure, parts, among=len(candidates))
        cost = -(remedy.control_change.value or 0.0)
        is_free = cost <= negligible_excess(errors, parts.guessing(errors.measure))
        is_still_worse = parts.is_worse(parts.errors(errors.measure, other.evaluation))
        is_cure = remedy.helps or not is_still_worse
        found.remedies[LEAVE_OUT + AND.join(columns)] = remedy
        if columns == tuple(new_columns) and is_free and is_cure:
            found = LeftOut(other, columns, found.remedies)
            data = remaining
            if not is_still_worse:
                break
    return found


def _compare(first: Trained, second: Trained, measure: str, parts: Parts, among: int) -> Remedy:
    """Score on all held-out rows, since the columns were chosen without a look at their targets."""
    before, after = first.evaluation, second.evaluation
    on_held_out = [parts.terms(measure, parts.held_out, m.held_out) for m in (before, after)]
    on_control = [parts.terms(measure, parts.control, m.control) for m in (before, after)]
    gain, change = (
        parts.gain(measure, rows, old.values - new.values, among)
        for rows, (old, new) in [(parts.held_out, on_held_out), (parts.control, on_control)]
    )
    helps = is_clear_gain(gain, on_held_out[0].mean)
    return Remedy(as_estimate(gain), as_estimate(change), helps, rows=0)
