"""The theory against the paper's definitions, applied directly to vectors of exact fractions."""

import math
from fractions import Fraction

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gradgap import GradgapError, theory

small = st.one_of(st.integers(-2, 2).map(Fraction), st.fractions(-5, 5, max_denominator=6))
sizes = st.integers(1, 6)


def dot(a, b):
    return sum((x * y for x, y in zip(a, b, strict=True)), Fraction(0))


@st.composite
def problems(draw):
    """Draw g, h, n and m. Cases 3 to 5 need equalities, so many draws are steered to them."""
    size = draw(st.integers(1, 3))
    vectors = st.lists(small, min_size=size, max_size=size)
    g = draw(vectors)
    h = draw(vectors)
    n = draw(sizes)
    m = draw(sizes)
    steer = draw(st.sampled_from(["free", "free", "parallel", "flat"]))
    if steer == "parallel":
        factor = draw(st.one_of(small, st.just(Fraction(-n, m))))
        h = [factor * x for x in g]
    elif steer == "flat" and any(g):
        along = dot(g, h) / dot(g, g) + Fraction(n, m)
        h = [y - along * x for x, y in zip(g, h, strict=True)]
    return g, h, n, m


def over_problems(test):
    """Run a test on drawn problems, and on the edge cases with zero or opposite gradients."""
    for g, h in [([0], [0]), ([0], [1]), ([1], [0]), ([1], [-1]), ([1, 0], [-1, 1])]:
        test = example((g, h, 1, 1))(test)
    return settings(max_examples=120)(given(problems())(test))


def all_data(g, h, n, m):
    return [Fraction(n * x + m * y) / (n + m) for x, y in zip(g, h, strict=True)]


def call(function, g, h, n, m):
    return function(dot(g, g), dot(g, h), dot(h, h), n_train=n, n_held_out=m)


def uddr_by_definition(g, h, u):
    if dot(g, u):
        return dot(h, u) / abs(dot(g, u))
    return math.copysign(math.inf, dot(h, u)) if dot(h, u) else 0


def cases_by_definition(g, h, a):
    """Definitions 3 and 4. A directional derivative has the sign of the inner product."""
    delta = dot(g, a)
    along_g = dot(h, g)
    along_a = dot(h, a)
    holds = {
        1: delta > 0 and along_g / dot(g, g) < along_a / delta,
        2: delta < 0 and along_g < 0 < along_a,
        3: delta == 0 and along_g <= 0 <= along_a and not along_g == along_a == 0,
        4: delta > 0 and along_g / dot(g, g) == along_a / delta,
        5: delta == 0 and along_g == along_a == 0,
    }
    return [case for case, true in holds.items() if true]


@over_problems
def test_exactly_one_case_holds_and_it_is_ours(problem):
    g, h, *_ = problem
    result = call(theory.compare, *problem)
    assert cases_by_definition(g, h, all_data(*problem)) == [result.case]
    assert result.biased == (result.case in (1, 2, 3))


@over_problems
def test_both_uddrs_and_the_closed_form_gap_equal_definition_5(problem):
    g, h, *_ = problem
    along_g = uddr_by_definition(g, h, g)
    along_all = uddr_by_definition(g, h, all_data(*problem))
    result = call(theory.compare, *problem)
    assert (result.uddr_train, result.uddr_all) == (along_g, along_all)
    assert result.gap == call(theory.uddr_gap, *problem) == along_all - along_g
    assert all(isinstance(v, Fraction) or math.isinf(v) for v in (result.uddr_all, result.gap))


@over_problems
def test_theorem_1_and_corollary_1(problem):
    g = problem[0]
    a = all_data(*problem)
    both_zero = not any(g) and not any(a)
    same_direction = dot(g, a) > 0 and dot(g, a) ** 2 == dot(g, g) * dot(a, a)
    biased = not (both_zero or same_direction)
    assert call(theory.is_biased, *problem) == biased
    gap = call(theory.compare, *problem).gap
    assert gap > 0 if biased else gap == 0


@over_problems
def test_delta_and_the_cosine_equal_their_definitions(problem):
    g, h, *_ = problem
    a = all_data(*problem)
    slope = dot(g, a) / math.sqrt(dot(a, a)) if any(a) else 0
    assert call(theory.delta, *problem) == pytest.approx(slope, rel=1e-12)
    cosine = call(theory.compare, *problem).cosine
    if any(g) and any(h):
        assert cosine == pytest.approx(dot(g, h) / math.sqrt(dot(g, g) * dot(h, h)), rel=1e-12)
    else:
        assert cosine is None


def test_the_directional_derivative_is_the_limit_of_a_difference_quotient():
    def f(x, y):
        return x * x * y  # its gradient at (1, 2) is (4, 1)

    step = Fraction(1, 10**9)
    quotient = (f(1 + step * Fraction(3, 5), 2 + step * Fraction(4, 5)) - f(1, 2)) / step
    slope = theory.directional_derivative(dot([4, 1], [3, 4]), dot([3, 4], [3, 4]))
    assert slope == Fraction(16, 5)
    assert abs(quotient - slope) < 1e-8
    assert theory.directional_derivative(0, 0) == 0


def test_ddr_keeps_the_sign_that_uddr_drops():
    assert (theory.ddr(1, -2), theory.uddr(1, -2)) == (Fraction(-1, 2), Fraction(1, 2))
    assert theory.ddr(1, 0) is None
    assert [theory.uddr(top, 0) for top in (2, 0, -2)] == [math.inf, 0, -math.inf]


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        (((1, 1), (-2, 0), 3, 2), (-1, 1, 1)),
        (((0, 2), (1, -2), 2, 3), (-1, Fraction(7, 4), 2)),
        (((0, 1), (0, -1), 3, 3), (-1, 0, 3)),
    ],
)
def test_the_examples_on_which_the_papers_lemma_2_is_wrong(problem, expected):
    result = call(theory.compare, *problem)
    assert (result.uddr_train, result.uddr_all, result.case) == expected


def test_a_rational_cosine_is_a_fraction():
    assert call(theory.compare, (3, 4), (1, 0), 1, 1).cosine == Fraction(3, 5)


@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
def test_floats_neither_overflow_nor_underflow(scale):
    result = theory.compare(2 * scale, -2 * scale, 4 * scale, n_train=3, n_held_out=2)
    assert result == theory.Comparison(pytest.approx(-(0.5**0.5)), -1.0, 1.0, 2.0, 1, True)
    assert type(result.gap) is float


def test_rounding_past_cauchy_schwarz_reads_as_parallel():
    result = theory.compare(1.0, 1.0 + 1e-7, 1.0, n_train=1, n_held_out=1)
    assert (result.cosine, result.gap, result.case) == (1.0, 0.0, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((-1, 0, 1, 1), "No two vectors"),
        ((1, 2, 1, 1), "No two vectors"),
        ((1.0, 1.1, 1.0, 1), "No two vectors"),
        ((math.nan, 0, 1, 1), "gg is nan"),
        ((1, math.inf, 1, 1), "gh is inf"),
        ((1, 0, "1", 1), "hh is '1'"),
        ((1, 0, 1, 0), "both above 0"),
    ],
)
def test_impossible_input_is_refused(arguments, message):
    with pytest.raises(GradgapError, match=message):
        theory.compare(*arguments[:3], n_train=arguments[3], n_held_out=1)


@st.composite
def update_problems(draw):
    """Draw a problem and two updates. Some are the gradients, and some are steered to Δ' = 0."""
    g, h, n, m = draw(problems())
    vectors = st.lists(small, min_size=len(g), max_size=len(g))
    u = draw(st.one_of(st.just(g), vectors))
    v = draw(st.one_of(st.just(h), vectors))
    if any(g) and draw(st.integers(0, 3)) == 0:
        along = dot(g, all_data(u, v, n, m)) * (n + m) / (m * dot(g, g))
        v = [y - along * x for x, y in zip(g, v, strict=True)]
    return g, h, u, v, n, m


def conditions_by_definition(g, h, u, v, n, m):
    """Proposition 4. Both sides of its inequality of cosines are over the same four norms."""
    a = all_data(g, h, n, m)
    w = all_data(u, v, n, m)
    turned = any(h) and any(v) and dot(h, u) * dot(g, v) < dot(g, u) * dot(h, v)
    aligned = dot(g, u) >= 0 and dot(a, w) >= 0
    holds = {
        1: dot(g, w) > 0 and dot(g, u) > 0 and turned,
        2: dot(g, w) < 0 and dot(a, u) < 0 and aligned,
        3: dot(g, w) == 0 and dot(a, u) <= 0 and aligned and not dot(h, u) == dot(h, v) == 0,
    }
    return [condition for condition, true in holds.items() if true]


@settings(max_examples=150)
@given(update_problems())
@example(([1, 0], [0, 1], [1, 0], [0, 1], 1, 1))  # condition 1
@example(([1], [-2], [1], [-2], 1, 1))  # 2
@example(([1, 0], [-1, 1], [1, 0], [-1, 1], 1, 1))  # 3
@example(([1, 0], [0, 1], [1, 0], [0, -1], 1, 1))  # a negative gap
@example(([1], [1], [0], [0], 1, 1))  # no update
def test_updates_compare_as_proposition_4_defines(problem):
    g, h, u, v, n, m = problem
    w = all_data(u, v, n, m)
    result = theory.compare_updates(
        dot(g, u), dot(h, u), dot(g, v), dot(h, v), n_train=n, n_held_out=m
    )
    train = uddr_by_definition(g, h, u)
    everything = uddr_by_definition(g, h, w)
    assert (result.uddr_train, result.uddr_all) == (train, everything)
    assert result.gap == (everything - train if dot(g, u) > 0 else None)
    assert conditions_by_definition(*problem) == ([result.condition] if result.condition else [])
    biased = {
        1: train < everything,
        2: dot(h, u) < 0 < dot(h, w),
        3: dot(h, u) <= 0 <= dot(h, w) and not dot(h, u) == dot(h, w) == 0,
    }
    assert result.condition is None or biased[result.condition]


def test_updates_given_floats_give_floats_even_past_their_range():
    result = theory.compare_updates(1e-300, -1e300, -1e-300, 2e300, n_train=1, n_held_out=1)
    assert result == theory.UpdateComparison(-math.inf, math.inf, math.inf, 3)


@pytest.mark.parametrize(("hv", "size", "cause"), [(math.nan, 1, "hv is nan"), (1, 0, "above 0")])
def test_updates_refuse_impossible_numbers(hv, size, cause):
    with pytest.raises(GradgapError, match=cause):
        theory.compare_updates(1, 1, 1, hv, n_train=size, n_held_out=1)
