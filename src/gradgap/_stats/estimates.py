"""The paper's quantities, estimated from a sample."""

import math
from dataclasses import replace

import numpy as np

from gradgap import theory
from gradgap._evidence import HELD_OUT, TRAIN, Evidence
from gradgap._results import Estimate
from gradgap._stats import products
from gradgap._stats.covariance import covariance
from gradgap._stats.intervals import Range, Term, Uncertainty

COSINE, UDDR, GAP = Range(-1.0, 1.0), Range(-math.inf, math.inf), Range(0.0, math.inf)

# The slopes of gg, gh, hh and m/n themselves.
_GG, _GH, _HH, _SIZES = np.eye(4)


def plain(evidence: Evidence, other: str = HELD_OUT) -> theory.Comparison:
    """The paper's own measurement: the sample means, as they are."""
    n, m = (float(size[0]) for size in products.sizes(evidence, other))
    return theory.compare(*products.plain(evidence, other), n_train=n, n_held_out=m)


def along_optimizer(evidence: Evidence) -> theory.UpdateComparison | None:
    """From the sample means as they are: an update need not be linear, so it is not debiased."""
    if evidence.slopes is None:
        return None
    n, m = (float(size[0]) for size in products.sizes(evidence, HELD_OUT))
    return theory.compare_updates(*evidence.slopes, n_train=n, n_held_out=m)


def cosine(evidence: Evidence, other: str) -> Estimate:
    """The cosine between the training gradient and that of the ``other`` data set."""
    if not _reliable(evidence, other):
        return COSINE.unresolved()
    if _all_drawn(evidence, other):
        value = plain(evidence, other).cosine
        return COSINE.exact(None if value is None else float(value))
    return _cosine(*_debiased(evidence, other))


def held_out(evidence: Evidence) -> tuple[Estimate, Estimate, Estimate, Estimate]:
    """The cosine, ``uddr_train``, ``uddr_all`` and their gap."""
    if not _reliable(evidence, HELD_OUT):
        return COSINE.unresolved(), UDDR.unresolved(), UDDR.unresolved(), GAP.unresolved()
    if _all_drawn(evidence, HELD_OUT):
        exact = plain(evidence)
        return (
            cosine(evidence, HELD_OUT),
            UDDR.exact(float(exact.uddr_train)),
            UDDR.exact(float(exact.uddr_all)),
            GAP.exact(float(exact.gap)),
        )
    debiased = _debiased(evidence, HELD_OUT)
    return _cosine(*debiased), *_efficiencies(*debiased)


def _cosine(values: list[float], uncertainty: Uncertainty) -> Estimate:
    gg, gh, hh, _ = values
    norms = Term(0.0, np.zeros(4))
    if gg > 0 and hh > 0:
        product = math.sqrt(gg) * math.sqrt(hh)
        norms = Term(product, product / 2 * (_GG / gg + _HH / hh))
    return uncertainty.ratio(Term(gh, _GH), norms, COSINE)


def _efficiencies(
    values: list[float], uncertainty: Uncertainty
) -> tuple[Estimate, Estimate, Estimate]:
    gg, gh, hh, sizes = values
    # The fall in held-out loss, and the training loss spent, along g + (m/n)·h.
    bought = Term(gh + sizes * hh, _GH + sizes * _HH + hh * _SIZES)
    sign = math.copysign(1, gg + sizes * gh)
    spent = Term(abs(gg + sizes * gh), sign * (_GG + sizes * _GH + gh * _SIZES))
    # The gap is (bought − spent · uddr_train) / spent.
    rate = Term(gh / gg, (_GH - gh / gg * _GG) / gg) if gg > 0 else Term(math.nan, np.zeros(4))
    surplus = Term(
        bought.value - spent.value * rate.value,
        bought.slopes - spent.slopes * rate.value - spent.value * rate.slopes,
    )
    return (
        uncertainty.ratio(Term(gh, _GH), Term(gg, _GG), UDDR),
        uncertainty.ratio(bought, spent, UDDR),
        uncertainty.ratio(surplus, spent, GAP, positive=[Term(gg, _GG)]),
    )


def _reliable(evidence: Evidence, other: str) -> bool:
    return evidence.samples[TRAIN].reliable and evidence.samples[other].reliable


def _all_drawn(evidence: Evidence, other: str) -> bool:
    return evidence.samples[TRAIN].share == evidence.samples[other].share == 1


def _debiased(evidence: Evidence, other: str) -> tuple[list[float], Uncertainty]:
    # Every result is a ratio, and variances are fourth powers, which could leave a float's range.
    evidence = replace(evidence, gram=evidence.gram / (evidence.gram.max() or 1.0))
    samples = evidence.samples[TRAIN], evidence.samples[other]
    values = products.estimates(evidence, other)[0].tolist()
    return values, Uncertainty(covariance(evidence, other), samples)
