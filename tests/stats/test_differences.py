"""The intervals of ``gradgap check``, against SciPy's and on errors whose true means are known."""

import numpy as np
import pytest
from scipy import stats

from gradgap._results.errors import ABSOLUTE_ERROR, ERROR_RATE
from gradgap._stats.differences import compare


def compared(model, twin, control, *, measure=ABSOLUTE_ERROR, clusters=None):
    """The first ``control`` rows are the control. Every other one of the rest is the half."""
    model, twin = np.atleast_2d(model, twin)
    rows = np.arange(model.shape[1])
    parts = {"control": rows[:control], "held_out": rows[control:], "half": rows[control::2]}
    return compare(measure, model, twin, **parts, clusters=rows if clusters is None else clusters)


def ends(difference):
    return difference.low, difference.high


def test_single_rows_give_welchs_interval_and_the_paired_one():
    rng = np.random.default_rng(0)
    model, twin = rng.exponential(np.r_[np.ones(30), np.full(20, 3)], size=(2, 50))
    errors = compared(model, twin, 30)
    welch = stats.ttest_ind(model[30:], model[:30], equal_var=False).confidence_interval()
    paired = stats.ttest_rel(model[30::2], twin[30::2]).confidence_interval()
    assert ends(errors.excess) == pytest.approx(tuple(welch))
    assert ends(errors.gain) == pytest.approx(tuple(paired))
    means = model[:30], model[30:], model[30::2], twin[30::2], twin[:30]
    found = "control", "held_out", "model_on_half", "twin_on_half", "twin_on_control"
    assert [getattr(errors, name) for name in found] == pytest.approx([m.mean() for m in means])


def test_copies_of_a_row_in_one_cluster_do_not_narrow_the_interval():
    model, twin = np.random.default_rng(0).exponential(size=(2, 40))
    once = compared(model, twin, 20)
    copied = compared(model.repeat(6), twin.repeat(6), 120, clusters=np.arange(40).repeat(6))
    assert ends(copied.excess) == pytest.approx(ends(once.excess))


def test_ten_right_answers_do_not_prove_a_rate_of_zero():
    errors = compared(np.zeros(20), np.zeros(20), 10, measure=ERROR_RATE)
    assert errors.excess.value == errors.gain.value == 0
    assert errors.excess.high > 0.2
    assert errors.gain.high > 0.2


def test_a_difference_of_rates_stays_within_one():
    errors = compared(np.r_[np.zeros(8), np.ones(8)], np.zeros(16), 8, measure=ERROR_RATE)
    assert errors.excess.high == errors.excess.value == errors.gain.high == 1
    assert 0 < errors.excess.low < 1


@pytest.mark.parametrize("case", ["rates", "rare large errors", "clusters", "lucky trainings"])
def test_intervals_cover_the_truth(case):
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        if case == "rates":
            model, twin = (rng.random((2, 120)) < 0.1).astype(float)
            errors = compared(model, twin, 60, measure=ERROR_RATE)
        elif case == "rare large errors":
            model = np.where(rng.random(840) < 0.03, 3.5, 0.03) * rng.uniform(0.5, 1.5, 840)
            errors = compared(model, model + rng.normal(size=840), 800)
        elif case == "clusters":
            clusters = np.arange(30).repeat(np.tile([2, 4, 18], 10))
            model, twin = rng.normal(size=(2, 30))[:, clusters] + rng.normal(size=(2, 240))
            errors = compared(model, twin, 120, clusters=clusters)
        else:
            luck = rng.normal(size=(2, 3, 1)) * (np.arange(400) >= 200)
            errors = compared(*(luck + rng.normal(size=(2, 3, 400))), 200)
        covered.append([d.low <= 0 <= d.high for d in (errors.excess, errors.gain)])
    shares = np.mean(covered, axis=0)
    assert shares.min() >= 0.925
    assert shares.max() <= 0.998 or case == "rare large errors"  # there, width is the price


def test_an_interval_scales_with_the_targets_unit():
    model, twin = np.random.default_rng(0).exponential(size=(2, 3, 40))
    plain, tiny = compared(model, twin, 20), compared(model * 1e-300, twin * 1e-300, 20)
    assert np.multiply(ends(tiny.excess), 1e300) == pytest.approx(ends(plain.excess))
