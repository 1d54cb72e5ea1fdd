"""Decides whether one module's held-out inputs are seen: as near to training as the control's."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN
from gradgap._remedies.structure.arguments import Array
from gradgap._remedies.structure.module_inputs import ModuleInputs
from gradgap._report import structure as words
from gradgap._results.structure import LIMIT

# The next three are distances, as shares of the spread of the training inputs.
_EPSILON = 0.001
"""This is added to every distance, so that a ratio exists where inputs repeat exactly."""
_FAR = 0.5
"""Inputs of symbols that lie this far apart differ in whole symbols, as a new combination does."""
_TOO_FAR = 0.9
"""At this distance, the nearest training input is hardly nearer than the mean of them all."""

_RAISED_RATIO = 1.05
"""A ratio that is surely above this may pass the limit with more training rows."""

_NEAR_QUANTILES = (1 / 4, 1 / 16, 1 / 64, 0)
_LEAST_UNSEEN_SHARE = 0.1
_TEST_LEVEL = 0.001


@dataclass(frozen=True)
class InputJudgement:
    """Whether a module's held-out inputs are seen. ``seen`` is ``None`` if that is not known."""

    ratio: float | None = None
    seen: bool | None = None
    note: str | None = None
    clearly_unseen: bool = False
    """Whether the ratio is above the limit by more than sampling error."""
    far_apart: bool = False
    """Whether the inputs are seen, but even the control's lie so far off that that says little."""


def judge_inputs(
    inputs: ModuleInputs | None, model_inputs: ModuleInputs | None, *, all_rows_drawn: bool
) -> InputJudgement:
    """Judge a module by the median distance of its held-out inputs, over that of the control's.

    Args:
        inputs: the module's, or ``None`` if it was never called.
        model_inputs: the same for the whole model.
        all_rows_drawn: whether the sample holds every training row.
    """
    if inputs is None:
        return InputJudgement(note=words.NEVER_CALLED)
    if inputs.problem is not None:
        return InputJudgement(note=inputs.problem)
    if inputs.row_count(HELD_OUT) and not inputs.row_count(TRAIN):
        return InputJudgement(math.inf, seen=False, note=words.NO_TRAINING_ROW, clearly_unseen=True)
    for name in (HELD_OUT, CONTROL):
        if inputs.row_count(name) < BLOCKS:
            return InputJudgement(note=words.too_few_rows(name, BLOCKS))

    held_out = inputs.distances(HELD_OUT) / inputs.spread + _EPSILON
    control = inputs.distances(CONTROL) / inputs.spread + _EPSILON
    low, ratio, high = _ratio_of_medians(held_out, control)
    if low > LIMIT:
        return InputJudgement(ratio, seen=False, clearly_unseen=True)
    if ratio > LIMIT:
        return InputJudgement(ratio, seen=False, note=words.NEAR_THE_LIMIT)

    # The ratio is within the limit. But in each of these cases, the inputs may still be unseen.
    if high > LIMIT:
        return InputJudgement(ratio, note=words.NEAR_THE_LIMIT)
    if _fewer_lie_near(held_out, control):
        return InputJudgement(ratio, note=words.FEWER_LIE_NEAR)
    unseen_share = _unseen_share(held_out, control)
    if unseen_share:
        return InputJudgement(ratio, note=words.rows_beyond_the_control(unseen_share))
    if _is_too_far(control, inputs, model_inputs) and not _as_many_repeat(held_out, control):
        return InputJudgement(ratio, note=words.CONTROL_IS_FAR)
    if low > _RAISED_RATIO and not all_rows_drawn:
        return InputJudgement(ratio, note=words.RATIO_MAY_RISE)
    return InputJudgement(ratio, seen=True, far_apart=bool(np.median(control) > _FAR))


def _ratio_of_medians(held_out: Array, control: Array) -> tuple[float, float, float]:
    """Return the ratio between the two ends of its approximate 95% interval."""
    held_out_low, held_out_median, held_out_high = _median_with_interval(held_out)
    control_low, control_median, control_high = _median_with_interval(control)
    low = held_out_low / control_high
    high = held_out_high / control_low
    return low, held_out_median / control_median, high


def _median_with_interval(distances: Array) -> list[float]:
    # Narrower than a 95% interval by √2, since the errors of two independent medians are combined.
    margin = 1.96 / math.sqrt(2) * 0.5 / math.sqrt(len(distances))
    quantiles: list[float] = np.quantile(distances, [0.5 - margin, 0.5, 0.5 + margin]).tolist()
    return quantiles


def _fewer_lie_near(held_out: Array, control: Array) -> bool:
    """Return whether held-out rows have a near neighbour less than half as often as the control's.

    If only a few rows have one, the medians cannot show that difference.
    """
    return any(
        _is_surely_rarer(held_out <= LIMIT * radius, control <= radius, factor=1 / 2)
        for radius in np.quantile(control, _NEAR_QUANTILES)
    )


def _unseen_share(held_out: Array, control: Array) -> float:
    """Return the share of held-out rows beyond the control's, or 0 if they are too few to count."""
    radius = np.quantile(control, 0.99)
    is_beyond = held_out > LIMIT * radius
    share = float(is_beyond.mean())
    if share >= _LEAST_UNSEEN_SHARE and _is_surely_rarer(control > radius, is_beyond, factor=1):
        return share
    return 0


def _is_too_far(control: Array, inputs: ModuleInputs, model_inputs: ModuleInputs | None) -> bool:
    """Return whether the control lies so far from training that unseen inputs would not show."""
    distance = np.median(control)
    if distance > _TOO_FAR:
        return True
    if distance <= _FAR:
        return False
    # Whatever a model computes from symbols alone is a symbol too, such as a pair of embeddings.
    if model_inputs is not None and model_inputs.are_symbols():
        return True
    return inputs.are_symbols()


def _as_many_repeat(held_out: Array, control: Array) -> bool:
    """Return whether held-out rows repeat a training input over half as often as the control's."""
    return _is_surely_rarer(control <= 2 * _EPSILON, held_out <= 2 * _EPSILON, factor=2)


def _is_surely_rarer(these: Array, those: Array, *, factor: float) -> bool:
    """Return whether True is less than ``factor`` times as common in ``these`` as in ``those``.

    This is the conditional binomial test for the ratio of two rates.
    """
    count = int(these.sum())
    total = count + int(those.sum())
    expected_share = factor * len(these) / (factor * len(these) + len(those))
    return bool(bdtr(count, total, expected_share) < _TEST_LEVEL)
