"""The scores of a model and of its twin → the finding."""

from dataclasses import replace

import numpy as np

from gradgap._check.models.material import Features, Material
from gradgap._check.models.parts import Parts
from gradgap._check.models.tokens import Tokens
from gradgap._check.models.twins import Scores
from gradgap._report.finding import Finding, explain
from gradgap._report.numbers import error_unit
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

_NEARLY = 0.9
"""A model with this share of the error of guessing has learnt too little to be judged by."""
_GUESSED_ROWS = 4000
_MOST_WRONG = 0.5
"""With more sequences wrong, the held-out ones have little room to be worse."""


def judge(
    material: Material, parts: Parts, model: Scores, twin: Scores
) -> tuple[Finding, tuple[Errors, ...]]:
    """The finding, and each measure's errors. The first measure is the one that decided.

    The error rate goes before the log loss, since a twin lowers the loss of noisy rows merely by
    being less sure of them. But if the model is no better than a guess by the first measure, as
    with a rare class, that may hide a difference. Unless it shows one, the finer measure decides.
    """
    rows = {"control": parts.control, "held_out": parts.held_out, "half": parts.scored}
    errors = [compare(m, model[m], twin[m], **rows, clusters=parts.clusters) for m in model]
    guessing = _guessing(material, parts)
    bounds = {measure: _NEARLY * error for measure, error in guessing.items()}
    bounds[WRONG_SEQUENCES] = _MOST_WRONG
    learnt = [each for each in errors if each.control < bounds[each.measure]]
    first = learnt[0] if learnt else errors[-1]
    if errors[0].measure == ERROR_RATE and is_worse(errors[0], guessing[ERROR_RATE]):
        first = errors[0]
    finding = explain(first, guessing[first.measure])
    if finding.code == DID_NOT_HELP and has_gained(finer := errors[-1]):
        fell = f"The {finer.measure} does fall, by {error_unit(finer).interval(finer.gain)}."
        finding = replace(finding, reason=f"{finding.reason} {fell}")
    if not learnt:
        error = error_unit(first).score(guessing[first.measure])
        guess = f"{first.measure} on the control is {error}"
        finding = replace(
            finding,
            advice=f"That says little, since the model is not much better than a guess, or is "
            f"worse: a guess's {guess}. Get more rows, check the target and the features, or "
            "raise --steps.",
        )
    return finding, (first, *(each for each in errors if each is not first))


def _guessing(material: Material, parts: Parts) -> dict[str, float]:
    """The control's errors under the best answer that ignores the inputs."""
    if not isinstance(material, Features):
        return {WRONG_SEQUENCES: 1.0, WRONG_TOKENS: _by_position(material.target, parts)}
    train, control = material.target[parts.train], material.target[parts.control]
    if material.task == "regression":
        return {ABSOLUTE_ERROR: float(abs(control - np.median(train)).mean())}
    counts = np.bincount(train, minlength=material.target.max() + 1) + 0.5
    return {
        ERROR_RATE: float((control != counts.argmax()).mean()),
        LOG_LOSS: float(-np.log(counts[control] / counts.sum()).mean()),
    }


def _by_position(target: Tokens, parts: Parts) -> float:
    """The share of wrong tokens if each place gets the token, or the end, that is commonest there.

    Like a model, it is told when a sequence is over. A few thousand rows are enough for this.
    """
    rows = [part[:: -(-len(part) // _GUESSED_ROWS)] for part in (parts.train, parts.control)]
    both = np.concatenate(rows)
    tokens = target.padded(both, np.arange(target.kinds) + 1, spare=1).numpy()
    counted = np.arange(tokens.shape[1]) <= target.lengths[both, None]
    train, control = slice(len(rows[0])), slice(len(rows[0]), None)
    places = zip(tokens[train].T, counted[train].T, strict=True)
    guess = [np.bincount(place[reached], minlength=1).argmax() for place, reached in places]
    wrong = (tokens[control] != guess) & counted[control]
    return float((wrong.sum(axis=1) / counted[control].sum(axis=1)).mean())
