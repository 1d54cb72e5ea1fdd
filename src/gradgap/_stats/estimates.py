"""Estimates the paper's quantities from a probe: cosines, the two UDDRs and their gap.

A UDDR is the fall in held-out loss per unit of change in training loss, along some direction.
``theory`` defines them all. Each is a ratio of functions of gg, gh, hh and m/n, where n is the size
of the training data and m that of the other data set.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradgap import theory
from gradgap._evidence import CONTROL, HELD_OUT, TRAIN, Evidence
from gradgap._results import Estimate
from gradgap._stats import covariance, products
from gradgap._stats.intervals import Linearized, Range, Uncertainty, exact
from gradgap._stats.products import Pair

COSINE = Range(-1.0, 1.0)
UDDR = Range(-math.inf, math.inf)
GAP = Range(0.0, math.inf)

# The partial derivatives of gg, gh, hh and m/n themselves, from which all others are built.
_GG, _GH, _HH, _SIZE_RATIO = np.eye(4)
_NO_SLOPES = np.zeros(4)


class Efficiencies(NamedTuple):
    """The UDDR along the training gradient and along that of all the data, and their gap."""

    uddr_train: Estimate
    uddr_all: Estimate
    gap: Estimate


UNKNOWN_EFFICIENCIES = Efficiencies(UDDR.unresolved(), UDDR.unresolved(), GAP.unresolved())


@dataclass(frozen=True, eq=False)
class Fit:
    """One pair's debiased inner products and their uncertainty. ``fit`` makes these.

    Variances are fourth powers of gradients, and could leave a float's range. So the products are
    given in multiples of ``unit``, which cancels in every ratio.
    """

    pair: Pair
    gg: float
    gh: float
    hh: float
    size_ratio: float
    """m/n: the other data set's size over that of the training data."""
    unit: float
    uncertainty: Uncertainty

    def cosine(self) -> Estimate:
        """Estimate the cosine between the two data sets' gradients."""
        if not self._is_reliable():
            return COSINE.unresolved()
        if self._is_exact():
            value = plain_cosine(*self.pair)
            if value is None:
                return COSINE.unresolved()
            return exact(value)
        norms = Linearized(0.0, _NO_SLOPES)
        if self.gg > 0 and self.hh > 0:
            product = math.sqrt(self.gg) * math.sqrt(self.hh)
            norms = Linearized(product, product / 2 * (_GG / self.gg + _HH / self.hh))
        return self.uncertainty.ratio(Linearized(self.gh, _GH), norms, COSINE)

    def efficiencies(self) -> Efficiencies:
        """Estimate the two UDDRs and their gap."""
        if not self._is_reliable():
            return UNKNOWN_EFFICIENCIES
        if self._is_exact():
            whole = plain(*self.pair)
            return Efficiencies(exact(whole.uddr_train), exact(whole.uddr_all), exact(whole.gap))
        gg, gh, hh, ratio = self.gg, self.gh, self.hh, self.size_ratio
        # uddr_all is the slope of the held-out loss over that of the training loss, along the
        # gradient of all the data, which is g + (m/n)·h.
        held_out_slope = Linearized(gh + ratio * hh, _GH + ratio * _HH + hh * _SIZE_RATIO)
        sign = math.copysign(1, gg + ratio * gh)
        train_slope = Linearized(
            abs(gg + ratio * gh), sign * (_GG + ratio * _GH + gh * _SIZE_RATIO)
        )

        uddr_train = Linearized(math.nan, _NO_SLOPES)
        if gg > 0:
            uddr_train = Linearized(gh / gg, (_GH - gh / gg * _GG) / gg)
        # The gap is (held_out_slope − train_slope · uddr_train) / train_slope.
        surplus = Linearized(
            held_out_slope.value - train_slope.value * uddr_train.value,
            held_out_slope.slopes
            - train_slope.slopes * uddr_train.value
            - train_slope.value * uddr_train.slopes,
        )
        squared_norm = Linearized(gg, _GG)
        return Efficiencies(
            self.uncertainty.ratio(Linearized(gh, _GH), squared_norm, UDDR),
            self.uncertainty.ratio(held_out_slope, train_slope, UDDR),
            self.uncertainty.ratio(surplus, train_slope, GAP, positive=[squared_norm]),
        )

    def _is_reliable(self) -> bool:
        return all(sample.reliable for sample in self.uncertainty.samples)

    def _is_exact(self) -> bool:
        return all(sample.share == 1 for sample in self.uncertainty.samples)


class Fits(NamedTuple):
    """The fits of the training data against the held-out data and against the control."""

    held_out: Fit
    control: Fit | None

    def cosines(self) -> tuple[Estimate, Estimate | None]:
        """Estimate the held-out cosine and, if there is a control, the control's."""
        if self.control is None:
            return self.held_out.cosine(), None
        return self.held_out.cosine(), self.control.cosine()


def fit(evidence: Sequence[Evidence]) -> list[Fits]:
    """Debias the inner products of each piece of evidence, and estimate their covariance.

    Pass all the layers, groups or windows in one call: ten cost little more than one.
    """
    pairs = [
        Pair(each, other)
        for each in evidence
        for other in (HELD_OUT, CONTROL)
        if other in each.samples
    ]
    fits = dict(zip(pairs, _fit_pairs(pairs), strict=True))
    return [Fits(fits[Pair(each, HELD_OUT)], fits.get(Pair(each, CONTROL))) for each in evidence]


def cosines(evidence: Evidence) -> tuple[Estimate, Estimate | None]:
    """Estimate the held-out cosine and the control's, for a single piece of evidence."""
    (fits,) = fit([evidence])
    return fits.cosines()


def _fit_pairs(pairs: Sequence[Pair]) -> list[Fit]:
    if not pairs:
        return []
    units = np.array([evidence.gram.max() for evidence, _ in pairs])
    units[units == 0] = 1
    stacked = products.stack(pairs, units)
    debiased = products.debiased(stacked)
    covariances = covariance.of_sampling(stacked, debiased)

    fits = []
    for index, pair in enumerate(pairs):
        evidence, other = pair
        unit = float(units[index])
        matrix = covariances[index]
        if evidence.sketch is not None:
            gg, gh, hh = products.plain(evidence, other)
            matrix += covariance.of_sketch(gg / unit, gh / unit, hh / unit, evidence.sketch)
        uncertainty = Uncertainty(matrix, (evidence.samples[TRAIN], evidence.samples[other]))
        gg, gh, hh, size_ratio = debiased.values[index].tolist()
        fits.append(Fit(pair, gg, gh, hh, size_ratio, unit, uncertainty))
    return fits


def plain(evidence: Evidence, other: str = HELD_OUT) -> theory.Comparison:
    """Make the paper's own measurement, which takes the sample means as they are."""
    n, m = products.sizes(evidence, other)
    return theory.compare(*products.plain(evidence, other), n_train=n, n_held_out=m)


def plain_cosine(evidence: Evidence, other: str) -> float | None:
    """Return the cosine of the sample means as they are, or ``None`` if either mean is zero."""
    cosine = plain(evidence, other).cosine
    if cosine is None:
        return None
    return float(cosine)


def along_optimizer(evidence: Evidence) -> theory.UpdateComparison | None:
    """Compare the optimizer's updates, if the probe followed an optimizer.

    An update need not be linear in the gradient, so these numbers cannot be debiased.
    """
    if evidence.slopes is None:
        return None
    n, m = products.sizes(evidence, HELD_OUT)
    return theory.compare_updates(*evidence.slopes, n_train=n, n_held_out=m)
