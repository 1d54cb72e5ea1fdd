"""Choosing the measure of error that decides a check's finding, and the baseline of guessing."""

import math

import numpy as np

from gradgap._check.models.data import ModelData, SequenceData
from gradgap._check.models.tokens import TokenizedTexts
from gradgap._check.readers.tables import Indices
from gradgap._check.splitting import Partition
from gradgap._check.training import RowErrors
from gradgap._report.check import with_finer_gain, with_weak_model_advice
from gradgap._report.finding import Finding, explain
from gradgap._results.errors import (
    ABSOLUTE_ERROR,
    ERROR_RATE,
    LOG_LOSS,
    WRONG_SEQUENCES,
    WRONG_TOKENS,
    Errors,
)
from gradgap._results.finding import DID_NOT_HELP, has_gained, is_worse
from gradgap._stats.differences import compare

_MAX_SHARE_OF_GUESSING = 0.9
"""A model with more than this share of a guess's error has learnt too little to be judged by."""
_MAX_WRONG_SEQUENCES = 0.5
"""With more of the control's sequences wrong, the held-out ones have little room to be worse."""
_ROWS_FOR_GUESSING = 4000


def decide_finding(
    data: ModelData, partition: Partition, model_errors: RowErrors, twin_errors: RowErrors
) -> tuple[Finding, tuple[Errors, ...]]:
    """Return the finding, and the errors in each measure with the deciding one first."""
    by_measure = [
        compare(
            measure,
            model_errors[measure],
            twin_errors[measure],
            control=partition.control,
            held_out=partition.held_out,
            half=partition.scored,
            clusters=partition.clusters,
        )
        for measure in model_errors
    ]
    guessing = _errors_of_guessing(data, partition)
    deciding = _deciding_errors(by_measure, guessing)
    finding = explain(deciding, guessing[deciding.measure])

    finest = by_measure[-1]
    if finding.code == DID_NOT_HELP and has_gained(finest):
        finding = with_finer_gain(finding, finest)
    if not any(_has_learnt(errors, guessing) for errors in by_measure):
        finding = with_weak_model_advice(finding, deciding, guessing[deciding.measure])
    others = [errors for errors in by_measure if errors is not deciding]
    return finding, (deciding, *others)


def _deciding_errors(by_measure: list[Errors], guessing: dict[str, float]) -> Errors:
    """Choose the coarsest measure by which the model has learnt something, or else the finest.

    The error rate goes before the log loss, since a twin lowers the loss of noisy rows merely by
    being less sure of them. But an error rate no better than a guess's, as with a rare class, may
    hide a difference. So it then decides only if it does show one.
    """
    coarsest = by_measure[0]
    if coarsest.measure == ERROR_RATE and is_worse(coarsest, guessing[ERROR_RATE]):
        return coarsest
    for errors in by_measure:
        if _has_learnt(errors, guessing):
            return errors
    return by_measure[-1]


def _has_learnt(errors: Errors, guessing: dict[str, float]) -> bool:
    if errors.measure == WRONG_SEQUENCES:
        return errors.control < _MAX_WRONG_SEQUENCES
    return errors.control < _MAX_SHARE_OF_GUESSING * guessing[errors.measure]


def _errors_of_guessing(data: ModelData, partition: Partition) -> dict[str, float]:
    """Return the control's error in each measure under the best answer that ignores the inputs."""
    if isinstance(data, SequenceData):
        wrong_tokens = _wrong_tokens_of_guessing(data.targets, partition)
        return {WRONG_SEQUENCES: 1.0, WRONG_TOKENS: wrong_tokens}
    train = data.target[partition.train]
    control = data.target[partition.control]
    if data.is_regression:
        return {ABSOLUTE_ERROR: float(abs(control - np.median(train)).mean())}
    # Half a row for each class keeps the loss finite on a class that training lacks.
    counts = np.bincount(train, minlength=data.target.max() + 1) + 0.5
    return {
        ERROR_RATE: float((control != counts.argmax()).mean()),
        LOG_LOSS: float(-np.log(counts[control] / counts.sum()).mean()),
    }


def _wrong_tokens_of_guessing(targets: TokenizedTexts, partition: Partition) -> float:
    """Guess at each position the token, or the end of the sequence, that is commonest there.

    As for a model, positions after a sequence's end do not count.
    """
    train_rows = _thinned(partition.train)
    rows = np.concatenate([train_rows, _thinned(partition.control)])
    # With ids from 1 up, the first 0 of the padding stands for the end.
    tokens = targets.padded(rows, np.arange(targets.distinct_tokens) + 1, extra=1)
    is_counted = np.arange(tokens.shape[1]) <= targets.lengths[rows, None]
    train_tokens, control_tokens = np.split(tokens, [len(train_rows)])
    train_counted, control_counted = np.split(is_counted, [len(train_rows)])

    guesses = []
    for position in range(tokens.shape[1]):
        seen_here = train_tokens[train_counted[:, position], position]
        guesses.append(np.bincount(seen_here, minlength=1).argmax())
    is_wrong = (control_tokens != guesses) & control_counted
    return float((is_wrong.sum(axis=1) / control_counted.sum(axis=1)).mean())


def _thinned(rows: Indices) -> Indices:
    return rows[:: math.ceil(len(rows) / _ROWS_FOR_GUESSING)]
