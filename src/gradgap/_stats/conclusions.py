"""Evidence → the results that users see, for a probe and for a run."""

from collections.abc import Mapping, Sequence

import numpy as np

from gradgap._evidence import CONTROL, HELD_OUT, Evidence
from gradgap._results import (
    NO_CONTROL,
    UNFIT_CONTROL,
    Estimate,
    Measurement,
    Outcome,
    Overview,
    Window,
)
from gradgap._stats import drop, estimates, permutation
from gradgap._stats.estimates import COSINE, GAP, UDDR
from gradgap._stats.pooling import is_reliable, pool, usable
from gradgap._stats.where import where, where_over_run

WINDOW = 10
"""Probes pooled for one point of a curve."""

_MOST_WINDOWS = 200


def measurement(evidence: Evidence, *, step: int, mode: str, notes: tuple[str, ...]) -> Measurement:
    outcome = _outcome([evidence])
    cosine, uddr_train, uddr_all, gap = estimates.held_out(evidence)
    scores = evidence.scores or drop.of_losses(evidence.samples)
    metric = evidence.metric if evidence.scores else None
    return Measurement(
        step=step,
        cosine=cosine,
        control_cosine=_control_cosine(evidence),
        uddr_train=uddr_train,
        uddr_all=uddr_all,
        gap=gap,
        plain=estimates.plain(evidence),
        verdict=outcome.verdict,
        p_value=outcome.p_value,
        fired=outcome.fired,
        losses={name: sample.loss for name, sample in evidence.samples.items()},
        samples={name: int(sample.drawn.sum()) for name, sample in evidence.samples.items()},
        rows={name: sample.rows for name, sample in evidence.samples.items()},
        tested=evidence.contrast.rows if evidence.contrast else 0,
        mode=mode,
        notes=notes,
        failure=None,
        optimizer=estimates.along_optimizer(evidence),
        sketch=None if evidence.sketch is None else int(evidence.sketch),
        **where(evidence),
        drop=drop.drop(scores, metric),
        metric=metric,
        scores=drop.means(scores),
        scored={name: int(each.rows.sum()) for name, each in scores.items()},
        rate=metric is not None and all(each.rate for each in scores.values()),
        exact=_is_exact(evidence),
        control_fault=evidence.control_fault,
    )


def failed_measurement(
    failure: str, *, step: int, mode: str, notes: tuple[str, ...], rows: Mapping[str, int]
) -> Measurement:
    return Measurement(
        step=step,
        cosine=COSINE.unresolved(),
        control_cosine=COSINE.unresolved() if CONTROL in rows else None,
        uddr_train=UDDR.unresolved(),
        uddr_all=UDDR.unresolved(),
        gap=GAP.unresolved(),
        plain=None,
        verdict=None,
        p_value=None,
        fired=(),
        losses={},
        samples={},
        rows=rows,
        tested=0,
        mode=mode,
        notes=notes,
        failure=failure,
        drop=drop.unknown() if CONTROL in rows else None,
    )


def overview(
    probes: tuple[Measurement, ...], evidence: Sequence[Evidence], *, watched: bool = True
) -> Overview:
    """Pool a run. ``evidence`` is that of the probes that succeeded.

    ``watched`` is false for one look at a model, whose step 0 need not be before training.
    """
    if not evidence:
        control = probes[0].control_cosine if probes else None
        return Overview(probes, Outcome(verdict=None), COSINE.unresolved(), control)
    succeeded = [probe for probe in probes if probe.failure is None]
    steps = [probe.step for probe in succeeded]
    trained = evidence[_first_trained(steps) :]
    pooled = set(usable(trained))
    latest = next((probe.groups for probe in reversed(succeeded) if probe.groups), {})
    return Overview(
        probes,
        _outcome(evidence) if probes[-1].failure is None else Outcome(verdict=None),
        *_cosines(pool(trained)),
        **where_over_run(evidence, trained, latest),
        pooled=tuple(step for step, each in zip(steps, evidence, strict=True) if each in pooled),
        watched=watched,
    )


def windows(steps: Sequence[int], evidence: Sequence[Evidence]) -> list[Window]:
    """Sliding windows of ten probes, which narrow to one probe at the start of the run.

    Early probes need little pooling and differ most. A short run gets narrower windows, so that
    its curve still has a shape, and a long one wider windows, so that no probe is left out.
    Probes that read every row have no noise to pool away. Step 0 is a window of its own.
    """
    if not steps:
        return []
    width = max(min(WINDOW, -(-len(steps) // 3)), len(steps) // 20)
    if len(steps) <= _MOST_WINDOWS and all(map(_is_exact, evidence)):
        width = 1
    first, last = _first_trained(steps), len(steps) - width
    spans = [(0, 1)] if first else []
    spans += [(first, first + size) for size in range(1, width, -(-width // WINDOW))]
    starts = np.linspace(first, last, min(last - first + 1, _MOST_WINDOWS))
    spans += [(start, start + width) for start in map(round, starts)]
    return [
        Window(float(np.mean(steps[a:b])), b - a, *_cosines(pool(evidence[a:b]))) for a, b in spans
    ]


def _first_trained(steps: Sequence[int]) -> int:
    """Where pooling starts. An untrained model's gradients would outweigh all later ones."""
    return int(steps[0] == 0 and len(steps) > 1)


def _is_exact(evidence: Evidence) -> bool:
    return is_reliable(evidence) and all(s.share == 1 for s in evidence.samples.values())


def _cosines(evidence: Evidence) -> tuple[Estimate, Estimate | None]:
    return estimates.cosine(evidence, HELD_OUT), _control_cosine(evidence)


def _control_cosine(evidence: Evidence) -> Estimate | None:
    return estimates.cosine(evidence, CONTROL) if CONTROL in evidence.samples else None


def _outcome(evidence: Sequence[Evidence]) -> Outcome:
    for probe in evidence:
        if probe.control_fault is not None:
            return Outcome(UNFIT_CONTROL, control_fault=probe.control_fault)
    contrasts = [probe.contrast for probe in evidence if probe.contrast is not None]
    return permutation.outcome(contrasts) if contrasts else Outcome(NO_CONTROL)
