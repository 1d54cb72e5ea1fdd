"""The measures of a check's errors, and the errors of guessing.

A model gives each row a *raw* value per measure. For most measures that is the row's error. The
balanced error rate and the AUC are no means over rows, so each row gets a *term* instead. The
terms' mean is the measure, and their spread gives its sampling error (for the AUC, DeLong's).
"""

import math
import re
from collections.abc import Mapping

import numpy as np

from gradgap._check.models.data import FeatureData, ModelData, SequenceData
from gradgap._check.models.tokens import TokenizedTexts
from gradgap._check.readers.tables import Indices
from gradgap._errors import GradgapError
from gradgap._evidence import Floats
from gradgap._results.errors import (
    ABSOLUTE_ERROR,
    BALANCED_ERROR,
    ERROR_RATE,
    LOG_LOSS,
    RELATIVE_ERROR,
    WRONG_PAIRS,
    WRONG_SEQUENCES,
    WRONG_TOKENS,
)

SIGNED_ERROR = "signed error"
"""The prediction minus the target. It decides nothing."""

RawValues = Mapping[str, Floats]

METRICS = {
    "accuracy": ERROR_RATE,
    "balanced-accuracy": BALANCED_ERROR,
    "auc": WRONG_PAIRS,
    "absolute-error": ABSOLUTE_ERROR,
    "relative-error": RELATIVE_ERROR,
}
_OTHER_NAMES = {"mae": "absolute-error", "mape": "relative-error", "roc-auc": "auc"}

_FULL_CLASS = 10
"""A class with fewer held-out rows counts for less in a balanced measure, in proportion."""
_ROWS_FOR_GUESSING = 4000


def measure_of(metric: str | None, data: ModelData, rows: Indices) -> str | None:
    """Return the measure that ``--metric`` names, if it suits the target."""
    if metric is None:
        return None
    typed = re.sub(r"[\s_]+", "-", metric.strip().lower())
    typed = _OTHER_NAMES.get(typed, typed)
    if isinstance(data, SequenceData):
        suited, kind = {"accuracy": WRONG_SEQUENCES}, "a sequence"
    elif not data.is_regression:
        is_binary = data.class_count == 2
        names = ["accuracy", "balanced-accuracy", "auc"][: 3 if is_binary else 2]
        suited, kind = {name: METRICS[name] for name in names}, f"{data.class_count:,} classes"
    elif data.target[rows].min() > 0:
        suited, kind = {n: METRICS[n] for n in ("absolute-error", "relative-error")}, "a number"
    else:
        suited, kind = {"absolute-error": ABSOLUTE_ERROR}, "a number that is not always above 0"
    matches = [name for name in suited if typed in (name, name.split("-")[0])]
    if not matches:
        raise GradgapError(
            f"--metric cannot be {metric!r}, since the target is {kind}. "
            f"Choose from {', '.join(suited)}."
        )
    return suited[matches[0]]


def raw_of_numbers(predicted: Floats, target: Floats) -> dict[str, Floats]:
    signed = predicted - target
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        relative = abs(signed / target)
    return {ABSOLUTE_ERROR: abs(signed), RELATIVE_ERROR: relative, SIGNED_ERROR: signed}


def raw_of_classes(log_chances: Floats, target: Indices, shares: Floats) -> dict[str, Floats]:
    """``shares`` has each class's share of the training rows.

    For the balanced error rate, the prediction is the class that gains most over its share. That
    is the best choice if all classes count alike.
    """
    over_share = log_chances - np.log(np.where(shares > 0, shares, 1))
    raw = {
        ERROR_RATE: (log_chances.argmax(axis=1) != target).astype(float),
        BALANCED_ERROR: (over_share.argmax(axis=1) != target).astype(float),
        LOG_LOSS: -log_chances[np.arange(len(target)), target],
    }
    if len(shares) == 2:
        raw[WRONG_PAIRS] = log_chances[:, 1] - log_chances[:, 0]
        raw[SIGNED_ERROR] = np.exp(log_chances[:, 1]) - target
    return raw


class Measures:
    """The measures of one split. ``names`` has those that it allows, the preferred one first."""

    def __init__(
        self,
        data: ModelData,
        train: Indices,
        control: Indices,
        held_out: Indices,
        asked: str | None,
    ) -> None:
        self._data = data
        self._train = train
        self.class_weights: Floats | None = None
        """What each class counts for in a balanced measure. Those not held out count for 0."""
        if isinstance(data, SequenceData):
            names = [WRONG_SEQUENCES, WRONG_TOKENS]
        elif data.is_regression:
            names = [ABSOLUTE_ERROR]
        else:
            in_held_out, in_control = (data.class_counts(rows) for rows in (held_out, control))
            self.class_weights = np.minimum(in_held_out, _FULL_CLASS).astype(float)
            names = [BALANCED_ERROR, ERROR_RATE, LOG_LOSS]
            fewest = min(in_held_out.min(), in_control.min())
            if data.class_count == 2 and fewest >= _FULL_CLASS:
                names.insert(0, WRONG_PAIRS)
            if asked == WRONG_PAIRS and not fewest:
                raise GradgapError(
                    "The AUC needs both classes among the held-out rows and in the control. "
                    "Pass --metric balanced-accuracy."
                )
        self.names = list(dict.fromkeys([asked or names[0], *names]))

    def terms(
        self, name: str, rows: Indices, raw: RawValues, *, every_class: bool = False
    ) -> Floats:
        """Return a term for each of these rows, whose mean is their error in this measure."""
        if name == BALANCED_ERROR:
            weights = self.row_weights(rows, every_class=every_class)
            return _around_mean(raw[name], weights, spread=1)
        if name == WRONG_PAIRS:
            assert isinstance(self._data, FeatureData)
            wrong_pairs = _wrong_pairs(raw[name], self._data.target[rows] == 1)
            # Each pair is in the shares of two rows.
            return _around_mean(wrong_pairs, self.row_weights(rows, every_class=True), spread=2)
        return raw[name]

    def row_weights(self, rows: Indices, *, every_class: bool = False) -> Floats:
        """Return weights with a mean of 1, under which each class counts as it should."""
        assert isinstance(self._data, FeatureData)
        assert self.class_weights is not None
        classes = self._data.target[rows]
        weights = self.class_weights[classes]
        if every_class or not weights.any():
            weights = np.ones(len(rows))
        weights = weights / self._data.class_counts(rows)[classes]
        scaled: Floats = weights / weights.mean()
        return scaled

    def guessing(self, name: str, rows: Indices) -> float:
        """Return these rows' error under the best answer of training that ignores the inputs."""
        data = self._data
        if isinstance(data, SequenceData):
            is_whole = name == WRONG_SEQUENCES
            return 1.0 if is_whole else _wrong_tokens_of_guessing(data.targets, self._train, rows)
        if data.is_regression:
            guess = np.full(len(rows), np.median(data.target[self._train]))
            return float(raw_of_numbers(guess, data.target[rows])[name].mean())
        counts = data.class_counts(self._train)
        if name == ERROR_RATE:
            return float((data.target[rows] != counts.argmax()).mean())
        return 1 - 1 / max(int(np.count_nonzero(counts)), 2)


def _around_mean(values: Floats, weights: Floats, spread: float) -> Floats:
    mean = np.average(values, weights=weights)
    terms: Floats = mean + spread * weights * (values - mean)
    return terms


def _wrong_pairs(scores: Floats, is_positive: Floats) -> Floats:
    """Return the share of the other class's rows that each row is wrongly ranked against."""
    shares = np.full(len(scores), 0.5)
    for is_own, signed in [(is_positive != 0, scores), (is_positive == 0, -scores)]:
        others = np.sort(signed[~is_own])
        if len(others):
            own = signed[is_own]
            below = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
            shares[is_own] = 1 - below / (2 * len(others))  # a tie counts half
    return shares


def _wrong_tokens_of_guessing(targets: TokenizedTexts, train: Indices, scored: Indices) -> float:
    """Guess at each position the token, or the end of the sequence, that is commonest there.

    As for a model, positions after a sequence's end do not count.
    """
    train_rows = _thinned(train)
    rows = np.concatenate([train_rows, _thinned(scored)])
    # With ids from 1 up, the first 0 of the padding stands for the end.
    tokens = targets.padded(rows, np.arange(targets.distinct_tokens) + 1, extra=1)
    is_counted = np.arange(tokens.shape[1]) <= targets.lengths[rows, None]
    train_tokens, scored_tokens = np.split(tokens, [len(train_rows)])
    train_counted, scored_counted = np.split(is_counted, [len(train_rows)])

    guesses = []
    for position in range(tokens.shape[1]):
        seen_here = train_tokens[train_counted[:, position], position]
        guesses.append(np.bincount(seen_here, minlength=1).argmax())
    is_wrong = (scored_tokens != guesses) & scored_counted
    return float((is_wrong.sum(axis=1) / scored_counted.sum(axis=1)).mean())


def _thinned(rows: Indices) -> Indices:
    return rows[:: math.ceil(len(rows) / _ROWS_FOR_GUESSING)]
