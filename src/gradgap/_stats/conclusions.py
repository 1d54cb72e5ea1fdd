"""Evidence → the results that users see, for a probe and for a run."""

from collections.abc import Mapping, Sequence

import numpy as np

from gradgap._evidence import CONTROL, HELD_OUT, Evidence
from gradgap._results import NO_CONTROL, Estimate, Measurement, Outcome, Overview, Window
from gradgap._stats import estimates, permutation
from gradgap._stats.estimates import COSINE, GAP, UDDR
from gradgap._stats.pooling import pool
from gradgap._stats.where import where

WINDOW = 10
"""Probes pooled for one point of a curve."""

_MOST_WINDOWS = 200


def measurement(evidence: Evidence, *, step: int, mode: str, notes: tuple[str, ...]) -> Measurement:
    outcome = _outcome([evidence])
    cosine, uddr_train, uddr_all, gap = estimates.held_out(evidence)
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
        **where([evidence]),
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
    )


def overview(probes: tuple[Measurement, ...], evidence: Sequence[Evidence]) -> Overview:
    """Pool a run. ``evidence`` is that of the probes that succeeded."""
    if not evidence:
        control = probes[0].control_cosine if probes else None
        return Overview(probes, Outcome(verdict=None), COSINE.unresolved(), control)
    return Overview(probes, _outcome(evidence), *_cosines(pool(evidence)), **where(evidence))


def windows(steps: Sequence[int], evidence: Sequence[Evidence]) -> list[Window]:
    """Sliding windows of ten probes, which narrow to one probe at the start of the run.

    Early probes need little pooling and differ most. A short run gets narrower windows, so that
    its curve still has a shape, and a long one wider windows, so that no probe is left out.
    Probes that read every row have no noise to pool away.
    """
    if not steps:
        return []
    width = max(min(WINDOW, -(-len(steps) // 3)), len(steps) // 20)
    if len(steps) <= _MOST_WINDOWS and all(s.share == 1 for s in evidence[0].samples.values()):
        width = 1
    spans = [(0, stop) for stop in range(1, width, -(-width // WINDOW))]
    starts = np.linspace(0, len(steps) - width, min(len(steps) - width + 1, _MOST_WINDOWS))
    spans += [(start, start + width) for start in map(round, starts)]
    return [
        Window(float(np.mean(steps[a:b])), b - a, *_cosines(pool(evidence[a:b]))) for a, b in spans
    ]


def _cosines(evidence: Evidence) -> tuple[Estimate, Estimate | None]:
    return estimates.cosine(evidence, HELD_OUT), _control_cosine(evidence)


def _control_cosine(evidence: Evidence) -> Estimate | None:
    return estimates.cosine(evidence, CONTROL) if CONTROL in evidence.samples else None


def _outcome(evidence: Sequence[Evidence]) -> Outcome:
    contrasts = [probe.contrast for probe in evidence if probe.contrast is not None]
    return permutation.outcome(contrasts) if contrasts else Outcome(NO_CONTROL)
