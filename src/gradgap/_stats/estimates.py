"""The paper's quantities, estimated from a sample."""

import math

import numpy as np

from gradgap import theory
from gradgap._evidence import HELD_OUT, Evidence
from gradgap._results import Estimate
from gradgap._stats.intervals import Range, ratio
from gradgap._stats.products import plain_products, products

COSINE, UDDR, GAP = Range(-1.0, 1.0), Range(-math.inf, math.inf), Range(0.0, math.inf)


def plain(evidence: Evidence, other: str = HELD_OUT) -> theory.Comparison:
    """The paper's own measurement: the sample means, as they are."""
    p = products(evidence, other)
    return theory.compare(*plain_products(evidence, other), n_train=p.n[0], n_held_out=p.m[0])


def cosine(evidence: Evidence, other: str) -> Estimate:
    """The cosine between the training gradient and that of the ``other`` data set."""
    p = products(evidence, other)
    if p.exact:
        value = plain(evidence, other).cosine
        return COSINE.exact(None if value is None else float(value))
    norms = np.sqrt(np.maximum(p.gg, 0)) * np.sqrt(np.maximum(p.hh, 0))
    return ratio(p, p.gh, norms, COSINE)


def efficiencies(evidence: Evidence) -> tuple[Estimate, Estimate, Estimate]:
    """``uddr_train``, ``uddr_all`` and their gap."""
    p = products(evidence, HELD_OUT)
    if p.exact:
        exact = plain(evidence)
        return (
            UDDR.exact(float(exact.uddr_train)),
            UDDR.exact(float(exact.uddr_all)),
            GAP.exact(float(exact.gap)),
        )
    g_all, h_all = p.n * p.gg + p.m * p.gh, p.n * p.gh + p.m * p.hh
    # One sign for all replicates: taking each one's absolute value would hide a change of sign.
    spent = g_all * np.sign(g_all[0])
    with np.errstate(divide="ignore", invalid="ignore"):
        return (
            ratio(p, p.gh, p.gg, UDDR),
            ratio(p, h_all, spent, UDDR),
            ratio(p, h_all - spent * p.gh / p.gg, spent, GAP, positive=[p.gg]),
        )
