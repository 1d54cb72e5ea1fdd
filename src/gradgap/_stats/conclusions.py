"""Turns evidence into the results that users see: a probe's measurement, and a run's overview."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradgap._evidence import CONTROL, Evidence
from gradgap._results import NO_CONTROL, UNFIT_CONTROL, Measurement, Outcome, Overview, Window
from gradgap._results.where import Group
from gradgap._stats import drop, estimates, permutation, where
from gradgap._stats.estimates import COSINE, UNKNOWN_EFFICIENCIES
from gradgap._stats.pooling import is_reliable, pool, usable

WINDOW = 10
"""The number of probes that are pooled for one point of a curve."""

_MOST_WINDOWS = 200


def measurement(evidence: Evidence, *, step: int, mode: str, notes: tuple[str, ...]) -> Measurement:
    """Return the result of a probe that succeeded."""
    fits, layer_fits = where.fit_with_layers([evidence])
    cosine, control_cosine = fits.cosines()
    efficiencies = fits.held_out.efficiencies()
    outcome = _outcome([evidence])
    if evidence.scores:
        scores, metric = evidence.scores, evidence.metric
    else:
        scores, metric = drop.losses_as_scores(evidence.samples), None
    return Measurement(
        step=step,
        cosine=cosine,
        control_cosine=control_cosine,
        uddr_train=efficiencies.uddr_train,
        uddr_all=efficiencies.uddr_all,
        gap=efficiencies.gap,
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
        layers=where.layers_from_fits([evidence], fits, layer_fits),
        groups=where.groups_with_drops(evidence),
        sources=where.sources([evidence]),
        drop=drop.drop(scores, metric),
        metric=metric,
        scores=drop.mean_scores(scores),
        scored={name: int(each.rows.sum()) for name, each in scores.items()},
        rate=metric is not None and all(each.rate for each in scores.values()),
        exact=_is_exact(evidence),
        control_fault=evidence.control_fault,
    )


def failed_measurement(
    failure: str, *, step: int, mode: str, notes: tuple[str, ...], rows: Mapping[str, int]
) -> Measurement:
    """Return the result of a probe that failed. ``rows`` is the size of each data set."""
    without_control = Measurement(
        step=step,
        cosine=COSINE.unresolved(),
        control_cosine=None,
        uddr_train=UNKNOWN_EFFICIENCIES.uddr_train,
        uddr_all=UNKNOWN_EFFICIENCIES.uddr_all,
        gap=UNKNOWN_EFFICIENCIES.gap,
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
    if CONTROL not in rows:
        return without_control
    return replace(without_control, control_cosine=COSINE.unresolved(), drop=drop.UNKNOWN)


def overview(
    probes: tuple[Measurement, ...], evidence: Sequence[Evidence], *, watched: bool = True
) -> Overview:
    """Pool a run's probes into one result.

    The tests use every probe that succeeded. The cosines leave out step 0 if there are others.

    Args:
        probes: every probe, failed ones included.
        evidence: that of the probes that succeeded, in the same order.
        watched: false for a run of ``measure``, whose step 0 need not be before training.
    """
    if not evidence:
        control_cosine = probes[0].control_cosine if probes else None
        return Overview(probes, Outcome(verdict=None), COSINE.unresolved(), control_cosine)
    outcome = Outcome(verdict=None)
    if probes[-1].failure is None:
        outcome = _outcome(evidence)
    steps = [probe.step for probe in probes if probe.failure is None]
    trained = evidence[_first_trained(steps) :]
    pooled = set(usable(trained))

    def probes_for(field: str) -> Sequence[Evidence]:
        """Return the probes to pool for this field: with step 0 only if no later one has it."""
        if any(getattr(probe, field) for probe in trained):
            return trained
        return evidence

    groups = where.groups(evidence, pooled=probes_for("groups"))
    return Overview(
        probes,
        outcome,
        *estimates.cosines(pool(trained)),
        layers=where.layers(probes_for("layers")),
        groups=_with_latest_drops(groups, probes),
        sources=where.sources(probes_for("sources")),
        pooled=tuple(step for step, each in zip(steps, evidence, strict=True) if each in pooled),
        watched=watched,
    )


def windows(steps: Sequence[int], evidence: Sequence[Evidence]) -> list[Window]:
    """Return the points of a run's cosine curves, each pooled over a sliding window of probes."""
    if not steps:
        return []
    spans = _window_spans(steps, _window_width(evidence))
    fits = estimates.fit([pool(evidence[start:stop]) for start, stop in spans])
    return [
        Window(float(np.mean(steps[start:stop])), stop - start, *each.cosines())
        for (start, stop), each in zip(spans, fits, strict=True)
    ]


def _window_width(evidence: Sequence[Evidence]) -> int:
    count = len(evidence)
    if count <= _MOST_WINDOWS and all(map(_is_exact, evidence)):
        return 1  # there is no noise to pool away
    # A short run gets narrower windows, so that its curve still has a shape. A long one gets wider
    # windows, so that no probe falls between two.
    narrowed = min(WINDOW, math.ceil(count / 3))
    return max(narrowed, count // 20)


def _window_spans(steps: Sequence[int], width: int) -> list[tuple[int, int]]:
    """The index of each window's first probe, and of the probe after its last."""
    first = _first_trained(steps)
    last = len(steps) - width
    spans = []
    if first > 0:
        spans.append((0, 1))
    # Early probes differ most and need little pooling, so the first windows grow from one probe.
    for size in range(1, width, math.ceil(width / WINDOW)):
        spans.append((first, first + size))
    for position in np.linspace(first, last, min(last - first + 1, _MOST_WINDOWS)):
        start = round(position)
        spans.append((start, start + width))
    return spans


def _first_trained(steps: Sequence[int]) -> int:
    """The index at which pooling starts. An untrained model's gradients would outweigh the rest."""
    if steps[0] == 0 and len(steps) > 1:
        return 1
    return 0


def _with_latest_drops(groups: dict[str, Group], probes: Sequence[Measurement]) -> dict[str, Group]:
    """A run's groups, with the drops from the last probe that has groups."""
    latest: Mapping[str, Group] = next((p.groups for p in reversed(probes) if p.groups), {})
    for name in groups.keys() & latest.keys():
        worse = latest[name].worse and groups[name].verdict != UNFIT_CONTROL
        groups[name] = replace(groups[name], drop=latest[name].drop, worse=worse)
    return groups


def _is_exact(evidence: Evidence) -> bool:
    return is_reliable(evidence) and all(each.share == 1 for each in evidence.samples.values())


def _outcome(probes: Sequence[Evidence]) -> Outcome:
    for probe in probes:
        if probe.control_fault is not None:
            return Outcome(UNFIT_CONTROL, control_fault=probe.control_fault)
    contrasts = [probe.contrast for probe in probes if probe.contrast is not None]
    if not contrasts:
        return Outcome(NO_CONTROL)
    return permutation.outcome(contrasts)
