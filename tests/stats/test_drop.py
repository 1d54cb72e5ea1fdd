"""The drop's interval, on scores whose true means are known."""

import math

import numpy as np
import pytest
from scipy import stats

from gradgap._evidence import CONTROL, HELD_OUT, Scores
from gradgap._stats import is_settled
from gradgap._stats.drop import drop, mean_scores


def scored(values, size=1):
    """Each ``size`` values in a row are one unit."""
    values = np.asarray(values, dtype=float)
    totals = values.reshape(-1, size).sum(axis=1)
    rows = np.full(len(totals), float(size))
    return Scores(totals, rows, rows, rate=bool(np.isin(values, (0, 1)).all()))


def right(count, of):
    return scored(np.arange(of) < count)


def test_a_drop_is_above_zero_when_the_held_out_data_does_worse():
    accuracy = {HELD_OUT: right(350, 1000), CONTROL: right(870, 1000)}
    assert drop(accuracy, "correct").value == pytest.approx(0.52)
    assert mean_scores(accuracy) == {HELD_OUT: 0.35, CONTROL: 0.87}
    losses = {HELD_OUT: scored([2.0, 4.0]), CONTROL: scored([0.5, 1.5])}
    assert drop(losses, None).value == pytest.approx(2)


def test_equally_many_rows_give_welchs_interval():
    a, b = np.random.default_rng(0).normal([[1], [0]], [[3], [1]], (2, 20))
    found = drop({HELD_OUT: scored(a), CONTROL: scored(b)}, None)
    expected = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-5)


def test_right_answers_alone_prove_no_rate_of_one():
    found = drop({HELD_OUT: right(10, 10), CONTROL: right(5000, 5000)}, "correct")
    assert found.value == 0
    assert found.high == pytest.approx(1 - stats.binomtest(10, 10).proportion_ci().low)


@pytest.mark.parametrize(
    ("held_out", "control", "units", "size"),
    [(0.5, 0.8, 200, 1), (0.99, 0.999, 50, 1), (0.02, 0.9, 12, 1), (0.9, 0.97, 20, 10)],
)
def test_intervals_of_rates_hold_the_truth(held_out, control, units, size):
    random, held = np.random.default_rng(1), 0
    for _ in range(300):
        scores = {
            name: scored(np.repeat(random.random(count) < rate, size), size)
            for name, rate, count in [(HELD_OUT, held_out, units), (CONTROL, control, 300)]
        }
        found = drop(scores, "correct")
        held += found.low <= control - held_out <= found.high
    assert held >= 0.93 * 300


@pytest.mark.parametrize("rows", [16, 512])
def test_intervals_of_skewed_losses_hold_the_truth(rows):
    random, held = np.random.default_rng(2), 0
    for _ in range(300):
        scores = {
            name: scored(random.lognormal(0, 1.5, count), count // 8)
            for name, count in [(HELD_OUT, rows), (CONTROL, 512)]
        }
        found = drop(scores, None)
        held += found.low <= 0 <= found.high
    assert held >= 0.93 * 300


def test_units_with_nothing_to_count_change_nothing():
    plain = scored([1.5, 2.5, 4.0])
    padded = Scores(np.append(plain.totals, 0), np.append(plain.counts, 0), np.ones(4))
    control = scored([0.5, 1.5, 0.25])
    expected = drop({HELD_OUT: plain, CONTROL: control}, None)
    assert drop({HELD_OUT: padded, CONTROL: control}, None) == expected


@pytest.mark.parametrize("values", [[2.0], [2.0, math.nan], [1.0, 0.0]])
def test_too_few_or_undefined_scores_give_no_value(values):
    found = drop({HELD_OUT: scored(values), CONTROL: right(2, 4)}, "correct")
    assert not found.resolved
    assert found.value is None


def test_rounding_is_no_drop():
    assert drop({HELD_OUT: scored([2.3000002] * 8), CONTROL: scored([2.3] * 8)}, None).low < 0


def test_only_a_drop_in_doubt_needs_more_rows():
    control = right(1700, 2000)
    assert is_settled({HELD_OUT: right(700, 2000), CONTROL: control}, "correct")
    assert not is_settled({HELD_OUT: right(1660, 2000), CONTROL: control}, "correct")
    assert is_settled({HELD_OUT: right(1998, 2000), CONTROL: right(1999, 2000)}, "correct")
    assert is_settled({HELD_OUT: control}, "correct")
    assert drop({HELD_OUT: control}, "correct") is None
