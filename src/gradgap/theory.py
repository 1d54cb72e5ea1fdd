"""The paper's definitions and results, as functions of plain numbers.

g is the gradient of the mean training loss and h that of the mean held-out loss. Everything here
is a function of their inner products ``gg``, ``gh`` and ``hh``, and of the sizes n and m of the two
data sets. The gradient of all the data points along n·g + m·h.

A *UDDR* is the paper's measure of a direction's efficiency: the fall in held-out loss per unit of
change in training loss. Training is *biased* if the gradient of all the data has a higher UDDR
than g has.

Given integers or ``Fraction``s, results are ``Fraction``s, except for infinities and irrational
roots. Given any float, the work is still done on fractions and rounded once, at the end.
"""

import math
import numbers
from dataclasses import dataclass
from fractions import Fraction

from gradgap._errors import GradgapError

__all__ = [
    "Comparison",
    "UpdateComparison",
    "compare",
    "compare_updates",
    "ddr",
    "delta",
    "directional_derivative",
    "is_biased",
    "uddr",
    "uddr_gap",
]

_Number = float | Fraction

# Inner products of float32 vectors can break gh² ≤ gg·hh by about this share.
_ROUNDING = Fraction(1, 10_000)


@dataclass(frozen=True)
class Comparison:
    """A comparison of the training gradient with the gradient of all the data.

    Attributes:
        cosine: cos(g, h), or ``None`` if either is zero.
        uddr_train: the fall in held-out loss per unit of training loss spent, along g.
        uddr_all: the same along the gradient of all the data.
        gap: ``uddr_all - uddr_train``. Never negative (Corollary 1).
        case: which of the five cases of Definitions 3 and 4 holds.
        biased: whether that is case 1, 2 or 3.
    """

    cosine: _Number | None
    uddr_train: _Number
    uddr_all: _Number
    gap: _Number
    case: int
    biased: bool


@dataclass(frozen=True)
class UpdateComparison:
    """A comparison of an optimizer's update on the training data with that on all the data.

    Attributes:
        uddr_train: the fall in held-out loss per unit of training loss, along the training update.
        uddr_all: the same along the update for all the data.
        gap: ``uddr_all - uddr_train``, which can be negative. ``None`` if the training update
            does not lower the training loss.
        condition: which of Proposition 4's three conditions holds, else ``None``. Each is enough
            for a bias, and none is needed for one.
    """

    uddr_train: _Number
    uddr_all: _Number
    gap: _Number | None
    condition: int | None


def directional_derivative(fu: _Number, uu: _Number) -> _Number:
    """Return the slope ∇f·u / |u| of f along u, or 0 if u is zero (Definition 1).

    ``fu`` is ∇f·u, and ``uu`` is u·u.

    >>> directional_derivative(fu=10, uu=25)
    Fraction(2, 1)
    """
    product = _exact("fu", fu)
    squared_norm = _exact("uu", uu)
    if squared_norm < 0:
        raise GradgapError(f"uu is {uu}, but a squared norm cannot be negative. Pass u·u.")
    if squared_norm == 0:
        return _match_inputs(Fraction(0), fu, uu)
    return _match_inputs(_divide_by_root(product, squared_norm), fu, uu)


def ddr(fu: _Number, gu: _Number) -> _Number | None:
    """Return the ratio ∇f·u / ∇g·u of two slopes along u, or ``None`` if ∇g·u = 0 (Definition 2).

    >>> ddr(fu=3, gu=-2)
    Fraction(-3, 2)
    """
    numerator = _exact("fu", fu)
    denominator = _exact("gu", gu)
    if denominator == 0:
        return None
    return _match_inputs(numerator / denominator, fu, gu)


def uddr(fu: _Number, gu: _Number) -> _Number:
    """Return the ratio ∇f·u / |∇g·u| of two slopes along u (Definition 5).

    If ∇g·u = 0, the result is +∞, 0 or −∞, by the sign of ∇f·u.

    >>> uddr(fu=3, gu=-2), uddr(fu=3, gu=0)
    (Fraction(3, 2), inf)
    """
    return _match_inputs(_uddr(_exact("fu", fu), _exact("gu", gu)), fu, gu)


def delta(
    gg: _Number, gh: _Number, hh: _Number, *, n_train: _Number, n_held_out: _Number
) -> _Number:
    """Return Δ, the slope of the training loss along the gradient of all the data.

    >>> delta(1, 0, 1, n_train=3, n_held_out=4)
    Fraction(3, 5)
    """
    p = _products(gg, gh, hh, n_train, n_held_out)
    # Rounded inputs can leave a squared norm just under zero.
    squared_norm = max(p.n * p.g_all + p.m * p.h_all, Fraction(0))
    return _match_inputs(directional_derivative(p.g_all, squared_norm), gg, gh, hh)


def is_biased(
    gg: _Number, gh: _Number, hh: _Number, *, n_train: _Number, n_held_out: _Number
) -> bool:
    """Return whether training is biased (Theorem 1).

    It is, unless g and the gradient of all the data are both zero or point the same way.

    >>> is_biased(1, 2, 4, n_train=1, n_held_out=1)  # h = 2g
    False
    """
    return _case(_products(gg, gh, hh, n_train, n_held_out)) <= 3


def uddr_gap(
    gg: _Number, gh: _Number, hh: _Number, *, n_train: _Number, n_held_out: _Number
) -> _Number:
    """Return ``uddr_all - uddr_train`` in closed form (Lemma 2, corrected).

    With B = n·gg + m·gh, which has the sign of Δ, and S = gg·hh − gh²::

        Δ > 0     m·S / (gg·B)
        Δ < 0     m·S / (gg·|B|) + 2·|gh| / gg
        Δ = 0     0 if h = 0;  n/m if the gradient of all the data is zero;  else +∞

    The paper's form lacks a factor n/m, and gives +∞ where the gradient of all the data is zero.

    >>> uddr_gap(4, -4, 5, n_train=2, n_held_out=3)
    Fraction(11, 4)
    """
    return _match_inputs(_gap(_products(gg, gh, hh, n_train, n_held_out)), gg, gh, hh)


def compare(
    gg: _Number, gh: _Number, hh: _Number, *, n_train: _Number, n_held_out: _Number
) -> Comparison:
    """Compute all of the paper's quantities for one pair of gradients.

    ::

        cosine     = gh / √(gg·hh)
        uddr_train = gh / gg
        uddr_all   = (n·gh + m·hh) / |n·gg + m·gh|

    >>> result = compare(2.0, -2.0, 4.0, n_train=3, n_held_out=2)  # g = (1, 1), h = (−2, 0)
    >>> result.uddr_train, result.uddr_all, result.gap, result.case
    (-1.0, 1.0, 2.0, 1)
    """
    p = _products(gg, gh, hh, n_train, n_held_out)
    cosine = None
    if p.gg and p.hh:
        cosine = _divide_by_root(p.gh, p.gg * p.hh)
        cosine = min(max(cosine, -1), 1)  # rounded inputs can put it just outside
        cosine = _match_inputs(cosine, gg, gh, hh)
    case = _case(p)
    return Comparison(
        cosine=cosine,
        uddr_train=_match_inputs(_uddr(p.gh, p.gg), gg, gh, hh),
        uddr_all=_match_inputs(_uddr(p.h_all, p.g_all), gg, gh, hh),
        gap=_match_inputs(_gap(p), gg, gh, hh),
        case=case,
        biased=case <= 3,
    )


def compare_updates(
    gu: _Number, hu: _Number, gv: _Number, hv: _Number, *, n_train: _Number, n_held_out: _Number
) -> UpdateComparison:
    """Compare the UDDRs along an optimizer's updates (Proposition 4).

    u and v are what the optimizer would subtract from the weights, given g and given h. The update
    for all the data is w = n·u + m·v, and their gradient is a = n·g + m·h, both up to scale::

        uddr_train = h·u / |g·u|
        uddr_all   = h·w / |g·w|

        condition 1    g·w > 0,  g·u > 0,  (h·u)(g·v) < (g·u)(h·v)
        condition 2    g·w < 0,  g·u ≥ 0,  a·u < 0 ≤ a·w
        condition 3    g·w = 0,  g·u ≥ 0,  a·u ≤ 0 ≤ a·w,  and h·u or h·v is not 0

    The paper states condition 1 with cosines. Their norms cancel.

    >>> compare_updates(gu=2.0, hu=1.0, gv=2.0, hv=5.0, n_train=1, n_held_out=1)
    UpdateComparison(uddr_train=0.5, uddr_all=1.5, gap=1.0, condition=1)
    """
    inputs = (gu, hu, gv, hv)
    gu = _exact("gu", gu)
    hu = _exact("hu", hu)
    gv = _exact("gv", gv)
    hv = _exact("hv", hv)
    n, m = _sizes(n_train, n_held_out)
    gw = n * gu + m * gv
    hw = n * hu + m * hv
    au = n * gu + m * hu
    aw = n * gw + m * hw

    condition = None
    if gw > 0 and gu > 0 and hu * gv < gu * hv:
        condition = 1
    elif gw < 0 and gu >= 0 and au < 0 <= aw:
        condition = 2
    elif gw == 0 and gu >= 0 and au <= 0 <= aw and (hu != 0 or hv != 0):
        condition = 3

    uddr_train = _uddr(hu, gu)
    uddr_all = _uddr(hw, gw)
    if gu <= 0:
        gap = None
    elif uddr_all in (math.inf, -math.inf):
        # Subtracting uddr_train would overflow if that fraction is past a float's range.
        gap = uddr_all
    else:
        gap = _match_inputs(uddr_all - uddr_train, *inputs)
    return UpdateComparison(
        _match_inputs(uddr_train, *inputs), _match_inputs(uddr_all, *inputs), gap, condition
    )


@dataclass(frozen=True)
class _Products:
    """The inner products of g and h, and the sizes of the two data sets, as exact fractions."""

    gg: Fraction
    gh: Fraction
    hh: Fraction
    n: Fraction
    m: Fraction

    @property
    def g_all(self) -> Fraction:
        """g·(n·g + m·h), which has the sign of Δ."""
        return self.n * self.gg + self.m * self.gh

    @property
    def h_all(self) -> Fraction:
        """h·(n·g + m·h)."""
        return self.n * self.gh + self.m * self.hh

    @property
    def squared_area(self) -> Fraction:
        """|g|²·|h|²·sin², which is zero where the two are parallel."""
        return max(self.gg * self.hh - self.gh**2, Fraction(0))


def _products(gg: _Number, gh: _Number, hh: _Number, n: _Number, m: _Number) -> _Products:
    p = _Products(_exact("gg", gg), _exact("gh", gh), _exact("hh", hh), *_sizes(n, m))
    slack = 0 if _all_exact(gg, gh, hh) else _ROUNDING
    if p.gg < 0 or p.hh < 0 or p.gh**2 > p.gg * p.hh * (1 + slack):
        raise GradgapError(
            f"No two vectors have gg={gg}, gh={gh} and hh={hh}: that needs gg >= 0, hh >= 0 and "
            "gh*gh <= gg*hh. Pass g·g, g·h and h·h, in that order."
        )
    return p


def _sizes(n: _Number, m: _Number) -> tuple[Fraction, Fraction]:
    sizes = _exact("n_train", n), _exact("n_held_out", m)
    if min(sizes) <= 0:
        raise GradgapError(
            f"n_train is {n} and n_held_out is {m}. Pass the sizes of two data sets, both above 0."
        )
    return sizes


def _case(p: _Products) -> int:
    """Return which of the five cases of Definitions 3 and 4 holds."""
    if p.g_all > 0:
        if p.squared_area > 0:
            return 1
        return 4
    if p.g_all < 0:
        return 2
    if p.hh > 0:
        return 3
    return 5


def _gap(p: _Products) -> _Number:
    """Evaluate the closed form that the docstring of ``uddr_gap`` gives."""
    if p.g_all == 0:
        if p.hh == 0:
            return Fraction(0)
        if p.h_all > 0:
            return math.inf
        return p.n / p.m
    gap = p.m * p.squared_area / (p.gg * abs(p.g_all))
    if p.g_all < 0:
        gap += 2 * abs(p.gh) / p.gg
    return gap


def _uddr(numerator: Fraction, denominator: Fraction) -> _Number:
    if denominator != 0:
        return numerator / abs(denominator)
    if numerator == 0:
        return Fraction(0)
    return _infinity_like(numerator)


def _divide_by_root(numerator: Fraction, square: Fraction) -> _Number:
    """Return numerator / √square: a fraction if it is rational, and else a float."""
    ratio = numerator**2 / square
    root: _Number = Fraction(math.isqrt(ratio.numerator), math.isqrt(ratio.denominator))
    if root**2 != ratio:
        # In integers, since the square can lie outside a float's range when the root does not.
        scaled = math.isqrt((ratio.numerator * ratio.denominator) << 128)
        root = _to_float(Fraction(scaled, ratio.denominator << 64))
    if numerator < 0:
        return -root
    return root


def _exact(name: str, value: _Number) -> Fraction:
    """Convert the argument of this name to a fraction, without rounding."""
    if isinstance(value, numbers.Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    try:
        return Fraction(value.__float__())
    except (AttributeError, TypeError, ValueError, OverflowError, RuntimeError):
        raise GradgapError(f"{name} is {value!r}. Pass one finite number.") from None


def _all_exact(*values: _Number) -> bool:
    return all(isinstance(value, numbers.Rational) for value in values)


def _match_inputs(result: _Number, *inputs: _Number) -> _Number:
    """Return the result as it is if all inputs were exact, and else as a float."""
    if _all_exact(*inputs):
        return result
    return _to_float(result)


def _to_float(value: _Number) -> float:
    try:
        return float(value)
    except OverflowError:
        return _infinity_like(value)


def _infinity_like(value: _Number) -> float:
    return math.inf if value > 0 else -math.inf
