"""``diagnose`` works wherever ``measure`` does, and leaves everything as it was."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

import gradgap
from gradgap._diagnose import look_ahead, rate, twins

import samples
from diagnosed import correct, quick
from oracles import snapshot
from zoo import ZOO, per_example_loss


@pytest.fixture(autouse=True)
def _short_search(monkeypatch):
    monkeypatch.setattr(rate, "_MOST_RATES", 2)
    monkeypatch.setattr(rate, "_STEPS_PER_RATE", 1)


def small(data):
    return {name: tuple(column[:24] for column in columns) for name, columns in data.items()}


def first_is_right(model, batch):
    logits, labels = model(batch[0]), batch[1]
    labels = labels[:, 0] if labels.ndim == 2 else labels
    return (logits[:, 0] if logits.ndim == 3 else logits).argmax(1) == labels


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_is_untouched(name):
    animal = ZOO[name]
    model, data = animal.build(torch.float32)
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    animal.mean_loss(model, data["train"]).backward()
    optimizer.step()
    before = snapshot(model, optimizer, data)
    options = {"metric": first_is_right, "optimizer": optimizer, "steps": 1}
    found = quick(model, animal.loss_fn, **small(data), **options)
    assert snapshot(model, optimizer, data) == before
    assert np.isfinite(found.rows.to_numpy()).all()
    assert found.rows["influence"].abs().max() > 0
    assert [remedy.failure for remedy in found.remedies.values()] == [None] * 4


def test_the_same_seed_gives_the_same_result_in_any_mode_of_torch():
    model, data = ZOO["batch norm and dropout"].build()
    first = quick(model, **data)
    with torch.inference_mode():
        assert quick(model, **data) == first
    assert quick(model, **data, seed=1) != first


def test_the_imports_of_a_first_call_leave_the_generators_alone(tmp_path):
    script = """
import random, sys, numpy, torch, gradgap
model, x = torch.nn.Linear(1, 2), torch.randn(300, 1)
data = {n: (r, (r[:, 0] > 0).long()) for n, r in zip(["train", "held_out", "control"], x.chunk(3))}
states = lambda: str([random.getstate(), numpy.random.get_state(), torch.get_rng_state().tolist()])
before = states()
gradgap.diagnose(model, lambda m, b: torch.nn.functional.cross_entropy(m(b[0]), b[1]), **data,
                 metric=lambda m, b: m(b[0]).argmax(1) == b[1], steps=1, out=sys.argv[1])
assert states() == before
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "out"], check=True, timeout=300)


def test_rows_are_in_the_order_of_the_data_set_and_a_samplers_choice_is_kept():
    model, data = samples.network(), samples.data_sets()
    dataset = TensorDataset(*data["train"])
    losses = per_example_loss(model, data["train"]).detach().numpy()
    data["train"] = {
        "some": DataLoader(dataset, 16, sampler=SubsetRandomSampler(range(30, 90))),
        "uneven": DataLoader(dataset, 16, sampler=WeightedRandomSampler([1, 3] * 45, 90)),
    }
    found = quick(model, **data, steps=1)
    expected = np.r_[np.full(30, np.nan), losses[30:], losses]
    assert found.rows["loss"].to_numpy() == pytest.approx(expected, nan_ok=True)
    assert found.rows["source"].tolist() == ["some"] * 90 + ["uneven"] * 90
    assert found.weights.tolist() == [0] * 30 + [1] * 60 + [0.5, 1.5] * 45
    assert sorted(found.suspects) == list(range(30, 180))


def test_sources_of_different_shapes_groups_clusters_and_batches():
    model = nn.Sequential(nn.Conv1d(1, 4, 2), nn.BatchNorm1d(4), nn.AdaptiveAvgPool1d(1))
    model.extend([nn.Flatten(), nn.Linear(4, 2)])

    def signals(count, length):
        return torch.randn(count, 1, length), torch.randint(2, (count,))

    found = quick(
        model,
        train={"short": signals(40, 5), "long": gradgap.Batches([signals(10, 9) for _ in "abc"])},
        held_out={"a": gradgap.Clustered(signals(60, 5), np.arange(60) // 3), "b": signals(30, 7)},
        control=list(zip(*signals(50, 5), strict=True)),
    )
    assert len(found.rows.dropna()) == 70
    assert {name: source.rows for name, source in found.sources.items()} == {
        "short": 40,
        "long": 30,
    }


def test_a_loss_whose_rows_affect_each_other():
    def similarities(model, batch):
        return model(batch[0]) @ model(batch[0] + 0.3 * batch[0].flip(1)).T

    def contrastive(model, batch):
        return F.cross_entropy(similarities(model, batch), torch.arange(len(batch[0])))

    def own_similarity(model, batch):
        return similarities(model, batch).diagonal()

    data = samples.data_sets()
    data["train"] = DataLoader(TensorDataset(*data["train"]), 8)
    found = quick(samples.network(), contrastive, **data, metric=own_similarity)
    assert found.training.batch_size == 8
    assert found.rows["loss"].nunique() == 90


@pytest.mark.parametrize("precision", ["bfloat16 weights", "autocast"])
def test_small_updates_survive_16_bits(precision):
    model, data = ZOO["a loss per example"].build(torch.float32)
    if precision == "bfloat16 weights":
        model.bfloat16()
        data = {name: (x.bfloat16(), y) for name, (x, y) in data.items()}

    def loss_fn(model, batch):
        with torch.autocast("cpu", torch.float16, enabled=precision == "autocast"):
            return F.cross_entropy(model(batch[0]).float(), batch[1])

    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    before = snapshot(model)
    found = quick(model, loss_fn, **data, optimizer=optimizer, steps=10)
    assert snapshot(model) == before
    assert (found.rows["influence"] != 0).mean() > 0.3


def test_lora_with_a_frozen_head_has_no_last_layer_to_refit():
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(samples.network(), LoraConfig(r=2, target_modules=["0"]))
    data = samples.data_sets()
    before = snapshot(model)
    found = quick(model, **data)
    assert snapshot(model) == before
    assert list(found.remedies) == ["add_held_out", "reweight", "drop_suspects"]


class Homemade(torch.optim.SGD):
    def __init__(self, parameters, needed):
        super().__init__(parameters, 0.1)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda p: torch.optim.AdamW(p, 0.0, fused=True), "AdamW"),
        (lambda p: torch.optim.Adagrad(p), "Adagrad"),
        (
            lambda p: torch.optim.RMSprop([{"params": p[:2], "lr": 1e-4}, {"params": p[2:]}]),
            "RMSprop",
        ),
        (lambda p: torch.optim.LBFGS(p), "Adam"),
        (lambda p: Homemade(p, needed=1), "Adam"),
    ],
)
def test_any_optimizer(make, name):
    model = samples.network()
    found = quick(model, **small(samples.data_sets()), optimizer=make(list(model.parameters())))
    assert found.training.optimizer == name
    assert found.rows["influence"].abs().max() > 0


def test_a_full_device_gets_smaller_batches():
    def loss_fn(model, batch):
        if model.training and len(batch[0]) > 16:
            raise torch.OutOfMemoryError("Out of memory.")
        return samples.loss_fn(model, batch)

    model, data = samples.network(), samples.data_sets()
    found, roomy = quick(model, loss_fn, **data), quick(model, **data)
    assert found.rows.to_numpy() == pytest.approx(roomy.rows.to_numpy(), abs=1e-9)


def test_ctrl_c_leaves_the_model_as_it_was_and_no_folder(tmp_path):
    def loss_fn(model, batch):
        if model.training and not torch.equal(model[0].weight, first_weights):
            raise KeyboardInterrupt
        return samples.loss_fn(model, batch)

    model, data = ZOO["batch norm and dropout"].build()
    first_weights = model[0].weight.detach().clone()
    before = snapshot(model)
    with pytest.raises(KeyboardInterrupt):
        quick(model, loss_fn, **data, out=tmp_path / "why")
    assert snapshot(model) == before
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("factor", [float("nan"), 1e3])
def test_twins_that_diverge_are_reported_and_not_scored(factor, tmp_path):
    def loss_fn(model, batch):
        has_moved = not torch.equal(model[0].weight, first_weights)
        return samples.loss_fn(model, batch) * (factor if has_moved else 1)

    model = samples.network()
    first_weights = model[0].weight.detach().clone()
    with pytest.warns(gradgap.GradgapWarning, match="The twins diverged"):
        found = quick(model, loss_fn, **samples.data_sets(), out=tmp_path)
    assert not found.remedies["add_held_out"].gain.resolved
    assert found.rows["influence"].isna().all()
    assert (found.best, found.weights.tolist()) == (None, [1.0] * 90)
    assert gradgap.load(tmp_path) == found
    assert "diverged" in str(found)


def test_the_fewest_rows_are_too_few():
    found = quick(samples.network(), **samples.data_sets(8, 8, 8))
    assert (found.finding, found.slices, found.best) == ("too_few_rows", (), None)
    assert "too few rows" in " ".join(str(found).split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": None}, "needs a metric"),
        (
            {"metric": lambda model, batch: correct(model, batch).float().mean()},
            "Leave out the mean",
        ),
        ({"metric": lambda model, batch: batch[0][:, 0].log()}, "not finite"),
        ({"control": None}, "needs a control"),
        ({"metadata": pd.DataFrame({"a": range(60)})}, "60 rows, but held_out has 61"),
        ({"metadata": [0] * 61}, "Pass a pandas DataFrame"),
        ({"metadata": pd.DataFrame(np.zeros((61, 201)))}, "limit is 200"),
        ({"steps": 0}, "steps is 0"),
        ({"optimizer": "adam"}, "optimizer is a str"),
        ({"optimizer": torch.optim.SGD(nn.Linear(1, 1).parameters())}, "holds none"),
        ({"out": __file__}, "Cannot write"),
    ],
)
def test_bad_input_is_refused_before_any_training(options, message, monkeypatch):
    monkeypatch.setattr(twins.Twins, "with_twin", pytest.fail)
    with pytest.raises(gradgap.GradgapError, match=message):
        quick(samples.network(), **samples.data_sets() | options)


def test_a_control_of_training_rows_is_refused(monkeypatch):
    monkeypatch.setattr(look_ahead, "look_ahead", pytest.fail)
    data = samples.data_sets()
    data["control"] = tuple(column[:50] for column in data["train"])
    with pytest.raises(gradgap.GradgapError, match="repeats training rows"):
        quick(samples.network(), **data)
