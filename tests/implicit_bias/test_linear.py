"""Min-norm solutions, descent and margins, against NumPy, exact fractions and scikit-learn."""

import math
import subprocess
import sys
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize, sparse
from sklearn.svm import LinearSVC

from gradgap import GradgapError, GradgapWarning
from gradgap import implicit_bias as ib


def matrix(rows, features, values, seed=0):
    """With these singular values."""
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(n, len(values))))[0] for n in (rows, features))
    return left * values @ right.T


def exact_pinv(x):
    """Greville's recursion, a column at a time, on fractions."""
    x = np.array([[Fraction(int(v)) for v in row] for row in x], dtype=object)
    inverse = np.zeros((0, len(x)), dtype=object)
    for k, column in enumerate(x.T):
        d = inverse @ column
        rest = column - x[:, :k] @ d
        b = rest / (rest @ rest) if any(rest) else d @ inverse / Fraction(1 + d @ d)
        inverse = np.vstack([inverse - np.outer(d, b), b])
    return inverse


def separable(rows, features, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features))
    y = np.sign(x[:, 0] + x[:, 1])
    x[:, 0] += 0.3 * y
    return x, y


def small_problems():
    shapes = st.tuples(st.integers(1, 5), st.integers(1, 5))
    return arrays(int, shapes, elements=st.integers(-3, 3)).flatmap(
        lambda x: st.tuples(st.just(x), arrays(int, len(x), elements=st.integers(-3, 3)))
    )


@pytest.mark.parametrize("shape", [(20, 300), (300, 20), (20, 20), (150, 200)])
@pytest.mark.parametrize("values", [np.ones(20), np.logspace(0, -7, 20), [3, 2, 1]])
@pytest.mark.parametrize("targets", [(), (3,)])
def test_min_norm_agrees_with_the_pseudoinverse(shape, values, targets):
    x, y = matrix(*shape, values), np.random.default_rng(1).normal(size=(shape[0], *targets))
    before, expected = x.copy(), np.linalg.pinv(x, 1e-12) @ y
    for layout in (x, np.asfortranarray(x)):
        assert ib.min_norm(layout, y) == pytest.approx(expected, abs=1e-7 * abs(expected).max())
    assert (x == before).all()


@given(small_problems())
def test_min_norm_agrees_with_exact_fractions(problem):
    x, y = problem
    assert ib.min_norm(x, y) == pytest.approx((exact_pinv(x) @ y).astype(float), abs=1e-9)


def test_min_norm_is_stable_where_the_normal_equations_are_not():
    x = matrix(10, 40, np.logspace(0, -10, 10))
    truth = np.linalg.svd(x, full_matrices=False)[2].sum(axis=0)
    assert ib.min_norm(x, x @ truth) == pytest.approx(truth, abs=1e-4)
    assert abs(x.T @ np.linalg.lstsq(x @ x.T, x @ truth)[0] - truth).max() > 0.1


def test_the_rounding_of_float32_is_not_taken_for_rank_unless_asked():
    x, y = matrix(10, 30, [3, 2, 1]), np.arange(10)
    assert ib.min_norm(torch.tensor(x).float(), y) == pytest.approx(ib.min_norm(x, y), abs=1e-4)
    assert abs(ib.min_norm(x.astype("f"), y, cutoff=1e-14)).max() > 1e4


def test_nothing_of_size_features_by_features_is_formed():
    x, y = separable(10, 20_000, 0)
    tracemalloc.start()
    ib.min_norm(x, y), ib.max_margin(x, y), ib.linear_blind_spot(x, x)
    ib.gradient_descent(x, y, steps=3), ib.logistic_descent(x, y, steps=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * x.nbytes


@pytest.mark.parametrize("shape", [(12, 40), (40, 12)])
@pytest.mark.parametrize(("step_size", "start"), [(None, False), (None, True), (0.99, True)])
def test_descent_reaches_the_predicted_limit_at_the_predicted_rate(shape, step_size, start):
    rng, x = np.random.default_rng(2), matrix(*shape, [1, 0.9, 0.5, 0.3])
    y, first = rng.normal(size=(shape[0], 2)), rng.normal(size=(shape[1], 2)) * start
    size = step_size and step_size * len(x)
    run = ib.gradient_descent(x, y, start=first if start else None, step_size=size)
    inverse = np.linalg.pinv(x, 1e-12)
    limit = inverse @ y + first - inverse @ x @ first
    assert abs(run.weights - limit).max() < 1e-8
    assert run.limit == pytest.approx(limit)
    assert run.rate == pytest.approx(0.98 if step_size else 0.91)
    middle = len(run.distances) // 2
    assert run.distances[middle + 1] / run.distances[middle] == pytest.approx(run.rate, abs=1e-6)
    assert run.path[1] == pytest.approx(first + 2 * run.step_size / len(x) * x.T @ (y - x @ first))
    apart = np.linalg.norm(run.path - limit, axis=(1, 2))
    assert apart == pytest.approx(run.distances[list(run.path_steps)], abs=1e-10)


@pytest.mark.parametrize("step_size", [2.5, 3])
def test_a_step_that_would_not_converge_is_refused_with_the_bound(step_size):
    with pytest.raises(GradgapError, match=r"less than 2\.5:"):
        ib.gradient_descent(matrix(10, 20, [2, 0.1]), np.ones(10), step_size=step_size)


def test_descent_that_is_too_slow_to_finish_says_so(monkeypatch):
    monkeypatch.setattr("gradgap.implicit_bias._least_squares._MOST_STEPS", 10)
    with pytest.warns(GradgapWarning, match="after 10 steps"):
        assert len(ib.gradient_descent(matrix(4, 9, [1, 0.1]), np.ones(4)).distances) == 11


def test_with_no_signal_in_x_descent_stays_at_its_start():
    run = ib.gradient_descent(np.zeros((2, 3)), [1, 1], start=[1, 2, 3])
    assert run.weights.tolist() == [1, 2, 3]


@pytest.mark.parametrize("shape", [(60, 3), (15, 50)])
@pytest.mark.parametrize("intercept", [False, True])
def test_max_margin_agrees_with_a_hard_margin_svc(shape, intercept):
    x, y = separable(*shape, seed=3)
    svc = LinearSVC(loss="hinge", C=1e6, tol=1e-10, max_iter=10**6, fit_intercept=intercept)
    expected = svc.fit(x, y).coef_[0]
    if intercept:
        x, expected = np.column_stack([x, np.ones(len(x))]), [*expected, *svc.intercept_]
    assert ib.max_margin(x, y) == pytest.approx(expected, abs=1e-6)
    assert ib.max_margin(x * 1e-9, pd.Series(y).map({1: "yes", -1: "no"})) == pytest.approx(
        np.array(expected) * 1e9, abs=1e3
    )


@pytest.mark.parametrize("gap", [1e-3, 1e-6])
def test_a_narrow_margin_is_found(gap):
    x = [[1, gap], [-1, gap], [0.5, -gap], [-2, -gap], [0, 1]]
    assert ib.max_margin(x, [1, 1, 0, 0, 1]) * gap == pytest.approx([0, 1], abs=1e-8)


@given(small_problems())
def test_data_is_called_separable_when_a_linear_program_finds_it_so(problem):
    x, y = np.vstack([problem[0], -problem[0][:1]]), np.append(problem[1] > 0, problem[1][0] <= 0)
    signed = x * np.where(y, 1, -1)[:, None]
    if optimize.linprog(x[0] * 0, -signed, -np.ones(len(x)), bounds=(None, None)).success:
        weights = ib.max_margin(x, y)
        margins = signed @ weights
        assert margins.min() == pytest.approx(1)
        # The shortest: it is a mix, with no negative part, of the rows on the margin.
        assert optimize.nnls(signed[margins < 1 + 1e-7].T, weights)[1] < 1e-7
    else:
        for call in (ib.max_margin, ib.logistic_descent):
            with pytest.raises(GradgapError, match="not separable"):
                call(x, y)


def test_logistic_descent_turns_to_the_widest_margin_and_normalised_steps_do_so_sooner():
    x, y = separable(30, 10, seed=4)
    plain, quick = (ib.logistic_descent(x, y, steps=4000, normalised=n) for n in (False, True))
    assert plain.cosines[10] < plain.cosines[-20] < plain.cosines[-1] < quick.cosines[-1]
    assert plain.margins[-1] < quick.margins[-1] <= quick.best_margin
    assert quick.cosines[-1] > 0.999
    assert quick.best_margin == pytest.approx(1 / np.linalg.norm(ib.max_margin(x, y)))


@pytest.mark.parametrize("normalised", [False, True])
def test_logistic_steps_are_autograds(normalised):
    x, y = separable(30, 10, seed=4)
    weights = torch.zeros(10, dtype=torch.float64, requires_grad=True)
    for _ in range(5):
        loss = torch.nn.functional.softplus(-torch.tensor(y[:, None] * x) @ weights).mean()
        weights = (
            weights - 0.3 * torch.autograd.grad(loss.log() if normalised else loss, weights)[0]
        )
    found = ib.logistic_descent(x, y, steps=5, step_size=0.3, normalised=normalised)
    assert found.weights == pytest.approx(weights.detach().numpy())


@given(small_problems())
def test_the_linear_blind_spot_agrees_with_exact_fractions(problem):
    x, rows = problem[0][:-1], problem[0]
    x = x if len(x) else rows
    outside = rows - rows @ exact_pinv(x) @ x
    expected = [float(a @ a / max(b @ b, 1)) for a, b in zip(outside, rows, strict=True)]
    found = ib.linear_blind_spot(x, rows)
    assert found == pytest.approx(expected)
    assert [share == 0 for share in found] == [share == 0 for share in expected]


def test_the_bounds_have_their_formulas():
    assert ib.uniform_convergence_bound(0.1, n=50, delta=2 / math.e) == pytest.approx(0.5)
    assert ib.stability_bound(lipschitz=3, alpha=2, n=90) == pytest.approx(0.1)
    assert ib.pac_bayes_bound(45, n=100, delta=20 / math.e**5) == pytest.approx(0.5)
    assert ib.mutual_information_bound(np.float32(8), n=100, sigma=2) == pytest.approx(0.8)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ib.uniform_convergence_bound(-1, n=10),
        lambda: ib.uniform_convergence_bound(1, n=10, delta=1),
        lambda: ib.stability_bound(lipschitz=1, alpha=0, n=10),
        lambda: ib.pac_bayes_bound(math.nan, n=10),
        lambda: ib.pac_bayes_bound(1, n=7),
        lambda: ib.mutual_information_bound(1, n=0),
        lambda: ib.gradient_descent([[1]], [1], step_size=0),
        lambda: ib.gradient_descent([[1e170]], [1]),
        lambda: ib.gradient_descent([[1]], [1], start=[1, 2]),
        lambda: ib.logistic_descent([[1], [-1]], [1, 0], steps=0),
        lambda: ib.max_margin([[1], [2]], [1, 1]),
        lambda: ib.max_margin([[1], [2]], ["a", None]),
        lambda: ib.linear_blind_spot([[1]], [[1, 2]]),
    ],
)
def test_a_bad_argument_is_refused_with_a_fix(call):
    with pytest.raises(GradgapError, match=r"\. Pass "):
        call()


@pytest.mark.parametrize(
    "call", [ib.min_norm, ib.gradient_descent, ib.max_margin, ib.logistic_descent]
)
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1, 2], [math.nan, 1]], [0, 1], r"X\[1, 0\] is nan"),
        ([[1], [2]], [0, math.inf], r"y\[1\] is inf"),
        ([[1], [2]], [0, 1, 1], "X has 2 rows"),
        ([1, 2], [0, 1], r"X\[:, None\]"),
        ([], [], "X is empty"),
        (np.zeros((2, 0)), [0, 1], "X is empty"),
        ([[1], [2, 3]], [0, 1], "equal length"),
        ([["1"], ["a"]], [0, 1], "real numbers"),
        ([[1j], [1]], [0, 1], "real numbers"),
        (pd.DataFrame({"a": [1, pd.NA]}), [0, 1], "real numbers"),
        (np.ma.masked_equal([[1], [2]], 2), [0, 1], "masked"),
        (sparse.eye(2), [0, 1], "toarray"),
    ],
)
def test_bad_data_is_refused_by_name(call, x, y, message):
    with pytest.raises(GradgapError, match=message):
        call(x, y)


def test_the_linear_half_needs_no_torch():
    code = "import sys, gradgap; gradgap.implicit_bias.min_norm; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_an_unscaled_column_hides_no_other_in_float32():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(2e6, 1e6, 500).round(), np.eye(9)[rng.integers(9, size=500)]])
    truth = rng.normal(size=10)
    assert ib.min_norm(x.astype("f"), x @ truth) == pytest.approx(truth, abs=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("rows", [20, 500])
def test_rounding_is_no_part_of_the_span(dtype, rows):
    x, held_out = torch.tensor(matrix(rows, 30, [50] * 5)), torch.randn(9, 30)
    expected = ib.linear_blind_spot(x, held_out)
    assert ib.linear_blind_spot(x.to(dtype), held_out) == pytest.approx(expected, abs=0.01)
