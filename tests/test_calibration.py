"""A small, seeded version of benchmarks/calibration.py."""

import numpy as np
import pytest
import torch

import calibration

NO_SHIFT = ["no shift, 2000 / 64", "no shift, clusters of 10, 1000 / 1000"]
UNDECLARED = "no shift, clusters of 10 left undeclared"
FULL, TENTH = "full shift, 1000 / 1000", "a tenth shifted, 1000 / 1000"


def rates(folder, runs, **options):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the network is too small for more
    try:
        results = [calibration.one_run(seed, folder=folder, **options) for seed in range(runs)]
    finally:
        torch.set_num_threads(threads)

    def rate(settings, *figures):
        scores = [result[name] for result in results for name in settings]
        return np.mean([yes for score in scores for f in figures for yes in score.get(f, [])])

    return rate


@pytest.fixture(scope="module", params=[None, 1024], ids=["whole", "sketched"])
def rate(fashion_dir, request):
    names = [*NO_SHIFT, UNDECLARED, FULL]
    return rates(fashion_dir, 16, names=names, steps=180, every=20, sketch=request.param)


def test_no_shift_rarely_raises_an_alarm_though_the_plain_measurement_always_does(rate):
    assert rate(NO_SHIFT, "probe: systematic") <= 0.12
    assert rate(NO_SHIFT, "run: systematic") <= 5 / 32  # more has a chance of 0.5% at a rate of 5%
    assert rate(NO_SHIFT, "probe: plain says biased") == 1


def test_related_rows_do_raise_alarms_unless_they_are_declared(rate):
    assert rate([UNDECLARED], "run: systematic") > 0.5


def test_a_full_shift_is_found(rate):
    assert rate([FULL], "run: systematic") == 1


def test_a_shifted_tenth_is_found_once_the_model_has_learned(fashion_dir):
    rate = rates(fashion_dir, 4, names=[TENTH], steps=2000, every=200)
    assert rate([TENTH], "run: systematic") == 1


@pytest.mark.parametrize("quantity", ["cosine", "control cosine", "uddr_train", "uddr_all", "gap"])
def test_resolved_intervals_cover_the_exact_value(rate, quantity):
    assert rate([*NO_SHIFT, FULL], f"probe {quantity}: covered") >= 0.92


def test_early_windows_resolve_and_cover(rate):
    settings = [*NO_SHIFT, FULL]
    assert rate(settings, "window cosine: resolved") >= 0.75
    assert rate(settings, "window cosine: covered", "window control cosine: covered") >= 0.92
