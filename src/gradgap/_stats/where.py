"""Evidence → a result per layer, group and source, ranked. One probe is a run of one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradgap._evidence import CONTROL, HELD_OUT, TRAIN, Evidence, Member
from gradgap._results import NO_CONTROL, NOT_DETECTED, SYSTEMATIC, Estimate
from gradgap._results.where import HARMS, HELPS, TOO_SMALL, UNCLEAR, Group, Layer, Source
from gradgap._stats import estimates, permutation, products
from gradgap._stats.estimates import COSINE
from gradgap._stats.pooling import pool, pool_layers

# An exact cosine this close to 1 is 1 but for float32's rounding, and has nothing to share out.
_ROUNDING = 1e-6


def where(probes: Sequence[Evidence]) -> dict[str, Any]:
    """The three fields of a measurement or a run."""
    return {"layers": layers(probes), "groups": groups(probes), "sources": sources(probes)}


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
        found[name] = Layer(estimates.cosine(part, HELD_OUT), control, disagreement, share)

    def rank(name: str) -> tuple[int, float]:
        layer = found[name]
        return (1, _value(layer.cosine)) if layer.difference is None else (0, -layer.difference)

    return {name: found[name] for name in sorted(found, key=rank)}


def groups(probes: Sequence[Evidence]) -> dict[str, Group]:
    """The lowest cosine comes first."""
    members = _over_run([probe.groups for probe in probes])
    tests = {
        name: permutation.p_values(contrasts)
        for name, (_, evidence) in members.items()
        if (contrasts := [one.contrast for one in evidence if one.contrast])
    }
    corrected = holm({name: min(p_values.values()) for name, p_values in tests.items()})
    found = {}
    for name, (last, evidence) in members.items():
        verdict = NO_CONTROL if evidence else TOO_SMALL if last.too_small else None
        p_value, fired = None, list[str]()
        if name in tests:
            p_value, factor = corrected[name]
            if p_value <= permutation.LEVEL:
                fired = [s for s, p in tests[name].items() if p * factor <= permutation.LEVEL]
            verdict = SYSTEMATIC if fired else NOT_DETECTED
        loss = last.evidence.samples[HELD_OUT].loss if last.evidence else None
        found[name] = Group(_cosine(evidence), verdict, p_value, tuple(fired), loss, last.rows)
    return {name: found[name] for name in sorted(found, key=lambda n: _value(found[n].cosine))}


def sources(probes: Sequence[Evidence]) -> dict[str, Source]:
    """The most helpful comes first. One whose cosine is not resolved ranks as 0."""
    found = {}
    for name, (last, evidence) in _over_run([probe.sources for probe in probes]).items():
        cosine, loss, effect = _cosine(evidence), None, TOO_SMALL if last.too_small else None
        if evidence:
            loss = last.evidence.samples[TRAIN].loss if last.evidence else None
            effect = HELPS if cosine.low > 0 else HARMS if cosine.high < 0 else UNCLEAR
        found[name] = Source(cosine, loss, last.rows, effect)

    def rank(name: str) -> tuple[bool, float]:
        return found[name].effect in (TOO_SMALL, None), -_value(found[name].cosine, otherwise=0.0)

    return {name: found[name] for name in sorted(found, key=rank)}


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
    """Per name, its last entry and all its evidence.

    A resumed run may have used a name for other rows, whose blocks cannot be pooled with these.
    """
    latest = next((members for members in reversed(probes) if members), {})
    sizes = {name: member.rows for name, member in latest.items()}
    alike = [p for p in probes if {name: member.rows for name, member in p.items()} == sizes]
    return {
        name: (last, [found for members in alike if (found := members[name].evidence)])
        for name, last in latest.items()
    }


def _cosine(evidence: Sequence[Evidence]) -> Estimate:
    if not evidence:
        return COSINE.unresolved()
    return estimates.cosine(pool(evidence), HELD_OUT)


def _value(cosine: Estimate, otherwise: float = math.inf) -> float:
    return cosine.value if cosine.resolved and cosine.value is not None else otherwise
