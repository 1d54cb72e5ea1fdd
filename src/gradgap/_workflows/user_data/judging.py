"""The scores of a model and of its twin → the finding."""

from dataclasses import replace

import numpy as np

from gradgap._experiments.standard.material import Features, Material
from gradgap._experiments.standard.twins import Parts, Scores
from gradgap._results.errors import (
    ABSOLUTE_ERROR,
    ERROR_RATE,
    LOG_LOSS,
    WRONG_SEQUENCES,
    WRONG_TOKENS,
    Errors,
)
from gradgap._results.finding import Finding, decide
from gradgap._stats.differences import compare

_NEARLY = 0.9
"""A model with this share of the error of guessing has learnt too little to be judged by."""
_MOST_WRONG = 0.5
"""With more sequences wrong, the held-out ones have little room to be worse."""


def judge(
    material: Material, parts: Parts, model: Scores, twin: Scores
) -> tuple[Finding, tuple[Errors, ...]]:
    """The finding, and each measure's errors. The first measure is the one that decided.

    The error rate goes before the log loss, since a twin lowers the loss of noisy rows merely by
    being less sure of them. But a measure on which the model is no better than a guess, as with a
    rare class, cannot show a difference, and then the finer one decides.
    """
    rows = {"control": parts.control, "held_out": parts.held_out, "half": parts.scored}
    errors = [compare(m, model[m], twin[m], **rows, clusters=parts.clusters) for m in model]
    guessing = _guessing(material, parts)
    bounds = {measure: _NEARLY * error for measure, error in guessing.items()}
    bounds[WRONG_SEQUENCES] = _MOST_WRONG
    learnt = [each for each in errors if each.control < bounds[each.measure]]
    first = learnt[0] if learnt else errors[-1]
    finding = decide(first, guessing[first.measure])
    if not learnt:
        finding = replace(
            finding,
            advice=f"That says little, since the model is hardly better than a guess, whose "
            f"{first.measure} on the control is {first.amount(guessing[first.measure])}. Check "
            "the target and the features, or raise --steps.",
        )
    return finding, (first, *(each for each in errors if each is not first))


def _guessing(material: Material, parts: Parts) -> dict[str, float]:
    """The control's errors under the best answer that ignores the inputs."""
    if not isinstance(material, Features):
        counts = np.append(material.target.counts(parts.control), len(parts.control))  # the ends
        return {WRONG_SEQUENCES: 1.0, WRONG_TOKENS: 1 - counts.max() / counts.sum()}
    train, control = material.target[parts.train], material.target[parts.control]
    if material.task == "regression":
        return {ABSOLUTE_ERROR: float(abs(control - np.median(train)).mean())}
    counts = np.bincount(train, minlength=material.target.max() + 1) + 0.5
    return {
        ERROR_RATE: float((control != counts.argmax()).mean()),
        LOG_LOSS: float(-np.log(counts[control] / counts.sum()).mean()),
    }
