"""Intervals hold the truth where a plain sample misleads: outliers, noise and weights."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

import gradgap
from gradgap._probe import outliers

import samples
from oracles import assert_true, flat_gradient, true_numbers

QUICK = {"samples": 256, "batch_size": 256, "layers": 0}


def squared_error(model, batch):
    return F.mse_loss(model(batch[0]), batch[1])


def prices(rows, shift):
    """One target in a thousand is a code for a missing value."""
    x = torch.randn(rows, 6) + shift
    y = x[:, :3].sum(1, keepdim=True) + 0.3 * torch.randn(rows, 1)
    y[: rows // 1000] = 999
    return x, y


def true_cosine(model, first, second):
    gradients = flat_gradient(first, model), flat_gradient(second, model)
    return F.cosine_similarity(*gradients, dim=0).item()


def share_held(estimates, truth):
    resolved = [estimate for estimate in estimates if estimate.resolved]
    assert len(resolved) > len(estimates) / 2
    return sum(estimate.low <= truth <= estimate.high for estimate in resolved) / len(resolved)


def test_rare_outliers_count_in_every_probe(monkeypatch):
    model, data = nn.Linear(6, 1), {"train": prices(6000, 0), "held_out": prices(4000, 0.5)}
    truth = true_cosine(model, *(squared_error(model, rows) for rows in data.values()))

    def cosines():
        monitor = gradgap.Monitor(model, squared_error, **data, **QUICK, every=1)
        return [monitor.step().cosine for _ in range(20)]

    assert share_held(cosines(), truth) >= 0.85
    monkeypatch.setattr(outliers, "_DEVIATIONS", 1e12)
    assert share_held(cosines(), truth) < 0.7


def test_a_huge_input_is_found_without_running_the_model():
    model, data = samples.network()[:1], samples.data_sets(4000, 3000, 8)
    del data["control"]
    data["train"][0][:4, 5] = -9999
    truth = true_cosine(model, *(samples.loss_fn(model, rows) for rows in data.values()))
    monitor = gradgap.Monitor(model, samples.loss_fn, **data, **QUICK, every=1)
    assert share_held([monitor.step().cosine for _ in range(20)], truth) >= 0.85


def test_outliers_that_cannot_all_be_found_leave_the_cosine_unresolved(monkeypatch):
    monkeypatch.setattr(outliers, "_SECOND_SCAN_SAMPLES", 16)
    data = {"train": prices(40_000, 0), "held_out": samples.columns(200)[0].float()}
    data["held_out"] = data["held_out"], data["held_out"][:, :1]
    with pytest.warns(gradgap.GradgapWarning, match="rare rows of train"):
        result = gradgap.measure(nn.Linear(6, 1), squared_error, **data, **QUICK)
    assert (result.cosine.resolved, result.cosine.value) == (False, None)


def test_a_random_loss_on_a_small_set():
    def denoising(model, x):
        noise = torch.randn_like(x)
        return F.mse_loss(model(x + noise), noise)

    model, data = (
        nn.Linear(4, 4),
        {"train": torch.randn(200, 4), "held_out": torch.randn(64, 4) + 1},
    )
    truth = true_cosine(model, *(denoising(model, x.repeat(2000, 1)) for x in data.values()))
    monitor = gradgap.Monitor(model, denoising, **data, **QUICK, every=1)
    assert share_held([monitor.step().cosine for _ in range(40)], truth) >= 0.85


def balanced(rows):
    x = torch.randn(rows, 6, dtype=torch.float64)
    y = (torch.arange(rows) % 20 == 0).long()
    x[:, 0] += 2 * y
    weights = 1 / torch.bincount(y)[y].double()
    loader = DataLoader(TensorDataset(x, y), 256, sampler=WeightedRandomSampler(weights, rows))
    repeats = torch.where(y == 1, 19, 1)
    return loader, (x.repeat_interleave(repeats, 0), y.repeat_interleave(repeats))


def test_rows_are_drawn_as_a_weighted_sampler_draws_them():
    model, (loader, as_drawn), held_out = samples.network(), balanced(1000), samples.columns(200)
    truth = true_cosine(model, *(samples.loss_fn(model, rows) for rows in (as_drawn, held_out)))
    monitor = gradgap.Monitor(model, samples.loss_fn, train=loader, held_out=held_out, every=1)
    assert share_held([monitor.step().cosine for _ in range(30)], truth) >= 0.85


def test_with_every_row_drawn_a_samplers_weights_are_exact():
    model, data, (loader, as_drawn) = samples.network(), samples.data_sets(), balanced(200)
    truth = true_numbers(model, samples.loss_fn, data | {"train": as_drawn})
    result = gradgap.measure(model, samples.loss_fn, **data | {"train": loader})
    assert_true(result, {name: truth[name] for name in ("cosine", "control_cosine", "losses")})
