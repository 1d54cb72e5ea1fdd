"""Evidence → a result per layer, group and source, ranked. One probe is a run of one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradgap._evidence import CONTROL, HELD_OUT, TRAIN, Evidence, Member
from gradgap._results import NO_CONTROL, NOT_DETECTED, SYSTEMATIC, UNFIT_CONTROL, Estimate
from gradgap._results.where import HARMS, HELPS, TOO_SMALL, UNCLEAR, Group, Layer, Source
from gradgap._stats import estimates, permutation, products
from gradgap._stats.drop import drop, of_losses
from gradgap._stats.effects import Effect, effects
from gradgap._stats.estimates import COSINE
from gradgap._stats.pooling import pool, pool_layers, usable

# An exact cosine this close to 1 is 1 but for float32's rounding, and has nothing to share out.
_ROUNDING = 1e-6


def where(probe: Evidence) -> dict[str, Any]:
    """The three fields of a measurement."""
    found = _with_drops(groups([probe]), probe)
    return {"layers": layers([probe]), "groups": found, "sources": sources([probe])}


def where_over_run(
    probes: Sequence[Evidence], trained: Sequence[Evidence], latest: Mapping[str, Group]
) -> dict[str, Any]:
    """The three fields of a run.

    The cosines are from the ``trained`` probes, if those have any. The drops are the ``latest``.
    """

    def having(kind: str) -> Sequence[Evidence]:
        return trained if any(getattr(probe, kind) for probe in trained) else probes

    found = groups(probes, pooled=having("groups"))
    for name in found.keys() & latest.keys():
        worse = latest[name].worse and found[name].verdict != UNFIT_CONTROL
        found[name] = replace(found[name], drop=latest[name].drop, worse=worse)
    return {
        "layers": layers(having("layers")),
        "groups": found,
        "sources": sources(having("sources")),
    }


def layers(probes: Sequence[Evidence]) -> dict[str, Layer]:
    """Those whose cosine lies furthest below the control's come first."""
    probes = [probe for probe in probes if probe.layers]  # a resumed run may have older ones
    if not probes:
        return {}
    whole, parts = pool_layers(probes)
    gg, gh, hh = _products(whole)
    overall = estimates.cosine(whole, HELD_OUT)
    found = {}
    for name, part in parts.items():
        disagreement = share = None
        if gg > 0 and hh > 0:
            own_gg, own_gh, own_hh = _products(part)
            lengths = math.sqrt(gg) * math.sqrt(hh)
            disagreement = (own_gg / gg + own_hh / hh) / 2 - own_gh / lengths
            if overall.resolved and overall.high < 1 - _ROUNDING:
                share = disagreement / (1 - gh / lengths)
        control = estimates.cosine(part, CONTROL) if CONTROL in part.samples else None
        cosine = estimates.cosine(part, HELD_OUT)
        apart = control is not None and cosine.high < control.low
        lower = apart and _differs(name, usable(probes), among=len(parts))
        found[name] = Layer(cosine, control, disagreement, share, lower)

    def rank(name: str) -> tuple[int, float]:
        layer = found[name]
        return (1, _value(layer.cosine)) if layer.difference is None else (0, -layer.difference)

    return {name: found[name] for name in sorted(found, key=rank)}


def _differs(layer: str, probes: Sequence[Evidence], *, among: int) -> bool:
    """Whether the test against the control fires on this layer, with Bonferroni's correction.

    Runs of format version 1 hold no test per layer, so there the whole model's decides.
    """
    contrasts = [probe.contrast for probe in probes if probe.contrast]
    if not contrasts or _is_unfit(probes):
        return False
    if grams := [contrast.layers[layer] for contrast in contrasts if layer in contrast.layers]:
        return permutation.layer_p_value(grams) * among <= permutation.LEVEL
    return "direction" in permutation.outcome(contrasts).fired


def groups(probes: Sequence[Evidence], pooled: Sequence[Evidence] = ()) -> dict[str, Group]:
    """The lowest cosine comes first. If ``pooled`` is given, the cosines are from those alone."""
    members = _over_run([probe.groups for probe in probes])
    cosines = _over_run([probe.groups for probe in pooled]) if pooled else members
    unfit = _is_unfit(probes)
    tests = {
        name: permutation.p_values(contrasts)
        for name, (_, evidence) in members.items()
        if not unfit and (contrasts := [one.contrast for one in evidence if one.contrast])
    }
    corrected = holm({name: min(p_values.values()) for name, p_values in tests.items()})
    found = {}
    for name, (last, evidence) in members.items():
        verdict = TOO_SMALL if last.too_small else None
        if evidence:
            verdict = UNFIT_CONTROL if unfit else NO_CONTROL
        p_value, fired = None, list[str]()
        if name in tests:
            p_value, factor = corrected[name]
            if p_value <= permutation.LEVEL:
                fired = [s for s, p in tests[name].items() if p * factor <= permutation.LEVEL]
            verdict = SYSTEMATIC if fired else NOT_DETECTED
        loss = last.evidence.samples[HELD_OUT].loss if last.evidence else None
        cosine = _cosine(cosines[name][1])
        found[name] = Group(cosine, verdict, p_value, tuple(fired), loss, last.rows)
    return {name: found[name] for name in sorted(found, key=lambda n: _value(found[n].cosine))}


def _with_drops(found: Mapping[str, Group], probe: Evidence) -> dict[str, Group]:
    """A probe's groups with their drops. Whether one is worse is corrected for their number."""
    scores = {}
    for name, member in probe.groups.items():
        if (own := member.evidence) is None:
            continue
        if probe.metric is None:
            scores[name] = own.scores or of_losses(probe.samples | own.samples)
        else:
            scores[name] = own.scores
    judged = dict(found)
    for name, each in scores.items():
        corrected = drop(each, probe.metric, among=len(scores))
        worse = corrected is not None and corrected.low > 0 and not _is_unfit([probe])
        judged[name] = replace(found[name], drop=drop(each, probe.metric), worse=worse)
    return judged


def sources(probes: Sequence[Evidence]) -> dict[str, Source]:
    """The most helpful comes first, and those that harm last.

    One whose cosine is not resolved ranks by its plain cosine, which noise draws toward 0.
    """
    members = [probe.sources for probe in probes]
    tested = effects(_alike(members))
    found, plain = {}, dict[str, float]()
    for name, (last, evidence) in _over_run(members).items():
        cosine, loss, effect = _cosine(evidence), None, TOO_SMALL if last.too_small else None
        if evidence:
            loss = last.evidence.samples[TRAIN].loss if last.evidence else None
            effect = _effect(cosine, tested.get(name))
            if not cosine.resolved:
                plain[name] = float(estimates.plain(pool(evidence)).cosine or 0)
        found[name] = Source(cosine, loss, last.rows, effect)

    def rank(name: str) -> tuple[bool, bool, float]:
        effect, cosine = found[name].effect, found[name].cosine
        return (
            effect in (TOO_SMALL, None),
            effect == HARMS,
            -_value(cosine, otherwise=plain.get(name, 0.0)),
        )

    return {name: found[name] for name in sorted(found, key=rank)}


def _effect(cosine: Estimate, tested: Effect | None) -> str:
    if cosine.low > 0:
        return HELPS
    if tested is not None and tested.stands_out and (tested.negative or cosine.high < 0):
        return HARMS
    return UNCLEAR


def _is_unfit(probes: Sequence[Evidence]) -> bool:
    return any(probe.control_fault is not None for probe in probes)


def holm(p_values: dict[str, float]) -> dict[str, tuple[float, int]]:
    """Each p-value with Holm's correction, and the factor that it was multiplied by.

    >>> holm({"a": 0.25, "b": 0.125, "c": 0.3})
    {'b': (0.375, 3), 'a': (0.5, 2), 'c': (0.5, 1)}
    """
    corrected, highest = {}, 0.0
    for place, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        factor = len(p_values) - place
        highest = min(max(highest, p_values[name] * factor), 1.0)
        corrected[name] = highest, factor
    return corrected


def _products(evidence: Evidence) -> list[float]:
    found: list[float] = np.nan_to_num(products.estimates(evidence, HELD_OUT)[0, :3]).tolist()
    return found


def _over_run(probes: Sequence[dict[str, Member]]) -> dict[str, tuple[Member, list[Evidence]]]:
    """Per name, its last entry and all its evidence."""
    alike = _alike(probes)
    return {
        name: (last, [found for members in alike if (found := members[name].evidence)])
        for name, last in alike[-1].items()
    }


def _alike(probes: Sequence[dict[str, Member]]) -> list[dict[str, Member]]:
    """The probes whose members are those of the latest that has any.

    A resumed run may have used a name for other rows, whose blocks cannot be pooled with these.
    """
    latest = next((members for members in reversed(probes) if members), {})
    sizes = {name: member.rows for name, member in latest.items()}
    return [p for p in probes if {name: member.rows for name, member in p.items()} == sizes]


def _cosine(evidence: Sequence[Evidence]) -> Estimate:
    if not evidence:
        return COSINE.unresolved()
    return estimates.cosine(pool(evidence), HELD_OUT)


def _value(cosine: Estimate, otherwise: float = math.inf) -> float:
    return otherwise if cosine.value is None else cosine.value
