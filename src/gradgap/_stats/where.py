"""Computes and ranks the result of each layer, held-out group and training source.

Every function takes the evidence of a run's probes. A single probe is a run of one.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gradgap._evidence import HELD_OUT, TRAIN, Evidence, Member
from gradgap._results import NO_CONTROL, NOT_DETECTED, SYSTEMATIC, UNFIT_CONTROL, Estimate, Outcome
from gradgap._results.where import HARMS, HELPS, TOO_SMALL, UNCLEAR, Group, Layer, Source
from gradgap._stats import estimates, permutation
from gradgap._stats.drop import drop, losses_as_scores
from gradgap._stats.effects import Effect, effects
from gradgap._stats.estimates import COSINE, Fit, Fits
from gradgap._stats.pooling import pool, pool_layers, usable

# An exact cosine this close to 1 differs from 1 by float32's rounding alone.
_ROUNDING = 1e-6


class _Series(NamedTuple):
    """One group or source over a run."""

    latest: Member
    evidence: list[Evidence]
    """From each probe that could measure it."""


def layers(probes: Sequence[Evidence]) -> dict[str, Layer]:
    """Return each layer's result. The one furthest below the control's cosine comes first."""
    probes = [probe for probe in probes if probe.layers]  # a resumed run may have begun without
    if not probes:
        return {}
    whole, parts = fit_with_layers(probes)
    return layers_from_fits(probes, whole, parts)


def fit_with_layers(probes: Sequence[Evidence]) -> tuple[Fits, dict[str, Fits]]:
    """Pool the probes, and fit the whole model and each of its layers in one call."""
    pooled, pooled_layers = pool_layers(probes)
    whole, *parts = estimates.fit([pooled, *pooled_layers.values()])
    return whole, dict(zip(pooled_layers, parts, strict=True))


def layers_from_fits(
    probes: Sequence[Evidence], whole: Fits, parts: Mapping[str, Fits]
) -> dict[str, Layer]:
    """Return what ``layers`` does, for a caller that has called ``fit_with_layers`` already."""
    overall = whole.held_out.cosine()
    results = {}
    for name, part in parts.items():
        cosine, control_cosine = part.cosines()
        disagreement = _disagreement(part.held_out, whole.held_out)
        share = None
        if disagreement is not None and overall.resolved and overall.high < 1 - _ROUNDING:
            share = disagreement / _one_minus_cosine(whole.held_out)
        lower = False
        if control_cosine is not None and cosine.high < control_cosine.low:
            lower = _layer_fires(name, usable(probes), among=len(parts))
        results[name] = Layer(cosine, control_cosine, disagreement, share, lower)

    def rank(name: str) -> tuple[int, float]:
        layer = results[name]
        if layer.difference is not None:
            return 0, -layer.difference
        return 1, _value_or(layer.cosine, math.inf)

    return {name: results[name] for name in sorted(results, key=rank)}


def _disagreement(layer: Fit, whole: Fit) -> float | None:
    """The layer's part of 1 − cos(g, h), which is half of |g/|g| − h/|h||²."""
    if not (whole.gg > 0 and whole.hh > 0):
        return None
    squares = (layer.gg / whole.gg + layer.hh / whole.hh) / 2
    cross = layer.gh / (math.sqrt(whole.gg) * math.sqrt(whole.hh))
    return (squares - cross) * (layer.unit / whole.unit)


def _one_minus_cosine(whole: Fit) -> float:
    return 1 - whole.gh / (math.sqrt(whole.gg) * math.sqrt(whole.hh))


def _layer_fires(layer: str, probes: Sequence[Evidence], *, among: int) -> bool:
    """Whether the test against the control fires on this layer, with Bonferroni's correction."""
    contrasts = [probe.contrast for probe in probes if probe.contrast is not None]
    if not contrasts or _has_unfit_control(probes):
        return False
    grams = [contrast.layers[layer] for contrast in contrasts if layer in contrast.layers]
    if not grams:  # format version 1 holds no test per layer, so the whole model's test decides
        return "direction" in permutation.outcome(contrasts).fired
    return permutation.layer_p_value(grams) * among <= permutation.LEVEL


def groups(probes: Sequence[Evidence], pooled: Sequence[Evidence] = ()) -> dict[str, Group]:
    """Return each group's result, without its drop. The lowest cosine comes first.

    If ``pooled`` is given, the cosines are from those probes alone.
    """
    series = _series([probe.groups for probe in probes])
    cosines = _cosines(_series([probe.groups for probe in pooled or probes]))
    unfit = _has_unfit_control(probes)
    tests = {} if unfit else _test_groups(series)
    results = {}
    for name, (latest, evidence) in series.items():
        if name in tests:
            outcome = tests[name]
        elif evidence:
            outcome = Outcome(UNFIT_CONTROL if unfit else NO_CONTROL)
        else:
            outcome = Outcome(_why_not_measured(latest))
        loss = _loss(latest, HELD_OUT)
        results[name] = Group(
            cosines[name], outcome.verdict, outcome.p_value, outcome.fired, loss, latest.rows
        )
    ranked = sorted(results, key=lambda name: _value_or(cosines[name], math.inf))
    return {name: results[name] for name in ranked}


def _test_groups(series: Mapping[str, _Series]) -> dict[str, Outcome]:
    """Test each group against the control, with Holm's correction for the number of groups."""
    p_values = {}
    for name, group in series.items():
        contrasts = [each.contrast for each in group.evidence if each.contrast is not None]
        if contrasts:
            p_values[name] = permutation.p_values(contrasts)
    smallest = {name: min(by_statistic.values()) for name, by_statistic in p_values.items()}
    outcomes = {}
    for name, (corrected, factor) in holm(smallest).items():
        if corrected > permutation.LEVEL:
            outcomes[name] = Outcome(NOT_DETECTED, corrected)
            continue
        fired = [each for each, p in p_values[name].items() if p * factor <= permutation.LEVEL]
        outcomes[name] = Outcome(SYSTEMATIC, corrected, tuple(fired))
    return outcomes


def holm(p_values: Mapping[str, float]) -> dict[str, tuple[float, int]]:
    """Return each p-value with Holm's correction, and the factor that it was multiplied by.

    >>> holm({"a": 0.25, "b": 0.125, "c": 0.3})
    {'b': (0.375, 3), 'a': (0.5, 2), 'c': (0.5, 1)}
    """
    corrected = {}
    highest = 0.0
    for place, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        factor = len(p_values) - place
        highest = min(max(highest, p_values[name] * factor), 1.0)
        corrected[name] = highest, factor
    return corrected


def groups_with_drops(probe: Evidence) -> dict[str, Group]:
    """Return the groups of one probe, each with its drop and whether it is clearly worse."""
    results = groups([probe])
    measured = {name: each.evidence for name, each in probe.groups.items() if each.evidence}
    for name, evidence in measured.items():
        scores = evidence.scores
        if not scores and probe.metric is None:
            scores = losses_as_scores(probe.samples | evidence.samples)
        estimate = drop(scores, probe.metric)
        worse = False
        if _is_above_zero(estimate) and probe.control_fault is None:
            worse = _is_above_zero(drop(scores, probe.metric, among=len(measured)))
        results[name] = replace(results[name], drop=estimate, worse=worse)
    return results


def _is_above_zero(estimate: Estimate | None) -> bool:
    return estimate is not None and estimate.low > 0


def sources(probes: Sequence[Evidence]) -> dict[str, Source]:
    """Return each source's result. The most helpful comes first, and those that harm last."""
    members = [probe.sources for probe in probes]
    series = _series(members)
    cosines = _cosines(series)
    tests = effects(_with_latest_members(members))
    results = {}
    for name, (latest, evidence) in series.items():
        effect = _why_not_measured(latest)
        if evidence:
            effect = _effect(cosines[name], tests.get(name))
        results[name] = Source(cosines[name], _loss(latest, TRAIN), latest.rows, effect)

    def rank(name: str) -> tuple[bool, bool, float]:
        evidence = series[name].evidence
        cosine = cosines[name].value
        if cosine is None and evidence:
            # Noise draws the plain cosine toward 0, so it ranks a doubtful source in the middle.
            cosine = estimates.plain_cosine(pool(evidence), HELD_OUT)
        return not evidence, results[name].effect == HARMS, -(cosine or 0.0)

    return {name: results[name] for name in sorted(results, key=rank)}


def _effect(cosine: Estimate, test: Effect | None) -> str:
    if cosine.low > 0:
        return HELPS
    if test is not None and test.stands_out and (test.negative or cosine.high < 0):
        return HARMS
    return UNCLEAR


def _series(probes: Sequence[Mapping[str, Member]]) -> dict[str, _Series]:
    """Turn each probe's groups or sources into each group's or source's probes."""
    probes = _with_latest_members(probes)
    series = {}
    for name, latest in probes[-1].items():
        attempts = [members[name].evidence for members in probes]
        series[name] = _Series(latest, [each for each in attempts if each is not None])
    return series


def _with_latest_members(probes: Sequence[Mapping[str, Member]]) -> list[Mapping[str, Member]]:
    """The probes whose groups or sources are those of the latest probe that has any.

    A resumed run may have used a name for other rows, whose blocks cannot be pooled with these.
    """

    def sizes(members: Mapping[str, Member]) -> dict[str, int]:
        return {name: member.rows for name, member in members.items()}

    latest = sizes(next((members for members in reversed(probes) if members), {}))
    return [members for members in probes if sizes(members) == latest]


def _cosines(series: Mapping[str, _Series]) -> dict[str, Estimate]:
    pooled = {name: pool(each.evidence) for name, each in series.items() if each.evidence}
    cosines = dict.fromkeys(series, COSINE.unresolved())
    for name, fits in zip(pooled, estimates.fit(list(pooled.values())), strict=True):
        cosines[name] = fits.held_out.cosine()
    return cosines


def _why_not_measured(member: Member) -> str | None:
    return TOO_SMALL if member.too_small else None


def _loss(member: Member, data_set: str) -> float | None:
    if member.evidence is None:
        return None
    return member.evidence.samples[data_set].loss


def _has_unfit_control(probes: Sequence[Evidence]) -> bool:
    return any(probe.control_fault is not None for probe in probes)


def _value_or(cosine: Estimate, default: float) -> float:
    return default if cosine.value is None else cosine.value
