"""Whole monitored runs: false alarms are rare, shifts are found, and intervals hold the truth."""

from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import gradgap
from gradgap._stats import estimates, pooling

import samples
from oracles import flat_gradient, sketching, true_numbers

RUNS = 10
SKETCH = 1024
QUANTITIES = ["cosine", "control_cosine", "uddr_train", "uddr_all", "gap"]


def related_rows(originals, declared):
    """Ten noisy copies of each original."""
    x, y = (column.repeat_interleave(10, dim=0) for column in samples.columns(originals))
    rows = x + 0.05 * torch.randn_like(x), y
    return gradgap.Clustered(rows, np.arange(len(y)) // 10) if declared else rows


def partly_shifted(rows, share, shift):
    x, y = samples.columns(rows)
    x[: round(share * rows)] += shift
    return x, y


SETTINGS = {
    "no shift": lambda: (samples.columns(2000), samples.columns(64)),
    "clusters": lambda: (related_rows(100, True), related_rows(100, True)),
    "undeclared clusters": lambda: (related_rows(30, False), related_rows(30, False)),
    "full shift": lambda: (partly_shifted(1000, 1.0, 1.0), samples.columns(1000)),
    "a tenth shifted": lambda: (partly_shifted(1000, 0.1, 3.0), samples.columns(1000)),
}


def truth_of(model, data):
    gradients = torch.stack(
        [flat_gradient(samples.loss_fn(model, rows), model) for rows in data.values()]
    )
    return true_numbers(model, samples.loss_fn, data) | {"gram": (gradients @ gradients.T).numpy()}


@cache
def runs(setting, sketch=None, count=RUNS):
    """Return each seed's run, with the exact numbers of each of its probes but the last."""
    found = []
    for seed in range(count):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(6, 128), nn.Tanh(), nn.Linear(128, 3)).double()
        train = samples.columns(1000)
        held_out, control = SETTINGS[setting]()
        data = {"train": train, "held_out": held_out, "control": control}
        is_plain = isinstance(held_out, tuple)
        truths = []
        options = {"every": 10, "seed": seed, "layers": 0}
        with sketching(sketch), gradgap.Monitor(model, samples.loss_fn, **data, **options) as watch:
            for _ in range(4):
                truths.append(is_plain and truth_of(model, data))
                samples.train(model, watch, [column[:256] for column in train], steps=10)
        found.append((watch.run, truths))
    return found


def alarm_rate(results):
    return np.mean([result.verdict == "systematic" for result in results])


@pytest.mark.parametrize("sketch", [None, SKETCH])
def test_no_shift_rarely_raises_an_alarm_though_the_plain_measurement_always_does(sketch):
    quiet = [run for run, _ in runs("no shift", sketch) + runs("clusters", sketch)]
    probes = [probe for run in quiet for probe in run.probes]
    assert alarm_rate(probes) <= 0.12
    assert alarm_rate(quiet) <= 4 / 20  # more has a chance of 0.3% at a rate of 5%
    assert all(probe.plain.gap > 0 for probe in probes)


def test_related_rows_do_raise_alarms_unless_they_are_declared():
    assert alarm_rate(run for run, _ in runs("undeclared clusters", count=6)) > 0.5


@pytest.mark.parametrize("sketch", [None, SKETCH])
def test_a_full_shift_is_found(sketch):
    assert alarm_rate(run for run, _ in runs("full shift", sketch)) == 1


def test_a_shifted_tenth_is_found():
    assert alarm_rate(run for run, _ in runs("a tenth shifted", count=4)) == 1


@pytest.mark.parametrize("sketch", [None, SKETCH])
@pytest.mark.parametrize("quantity", QUANTITIES)
def test_resolved_intervals_hold_the_exact_value(quantity, sketch):
    held = []
    for run, truths in runs("no shift", sketch) + runs("full shift", sketch):
        for probe, truth in zip(run.probes, truths, strict=False):
            estimate = getattr(probe, quantity)
            if estimate.resolved:
                held.append(estimate.low <= truth[quantity] <= estimate.high)
    assert len(held) >= 30
    assert np.mean(held) >= 0.9


@pytest.mark.parametrize("sketch", [None, SKETCH])
def test_cosines_that_are_pooled_over_probes_resolve_and_hold_the_exact_value(sketch):
    held = []
    for run, truths in runs("no shift", sketch) + runs("full shift", sketch):
        evidence = run._evidence[: len(truths)]
        # The target weighs the exact gradients as pooling weighs the sampled ones.
        scales = map(pooling.scales, evidence)
        gram = sum(t["gram"] * np.outer(s, s) for t, s in zip(truths, scales, strict=True))
        for other, estimate in enumerate(estimates.cosines(pooling.pool(evidence)), start=1):
            if estimate.resolved:
                truth = gram[0, other] / np.sqrt(gram[0, 0] * gram[other, other])
                held.append(estimate.low <= truth <= estimate.high)
    assert len(held) >= 30
    assert np.mean(held) >= 0.9
