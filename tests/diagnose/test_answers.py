"""Planted causes are found, and nothing is found where nothing is wrong."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch.utils.data import WeightedRandomSampler

import gradgap
from gradgap._diagnose import look_ahead, twins

import samples
from diagnosed import correct, new_kind, quick, rows, trained, with_a_slice, with_wrong_labels


def test_new_rows_are_found_and_named_and_adding_them_helps():
    model, data, found = with_a_slice()
    assert (found.finding, found.best) == ("helps", "add_held_out")
    assert found.slices[0].description == "<b>site</b> = north"
    assert found.slices[0].rows == list(range(640, 800))
    assert found.slices[0].drop.low > 0.3
    assert not correct(model, data["held_out"])[found.slices[0].typical].any()
    assert found.remedies["add_held_out"].gain.low > 0.05


def test_the_drop_and_the_losses_are_those_of_a_plain_evaluation():
    model, data, found = with_a_slice()
    control, held_out = (correct(model, data[n]).double().mean() for n in ("control", "held_out"))
    assert found.drop.value == pytest.approx(float(control - held_out))
    x, y = samples.joined(data["train"])
    truth = F.cross_entropy(model(x), y, reduction="none").detach()
    assert found.rows["loss"].to_numpy() == pytest.approx(truth.numpy(), abs=1e-5)
    assert found.rows["source"].tolist() == ["good"] * 500 + ["fine"] * 300 + ["=swapped"] * 200
    assert found.measurement == gradgap.measure(model, samples.loss_fn, **data, metric=correct)


def test_a_slice_is_found_without_metadata_though_a_noisy_control_hides_the_drop():
    model, _ = trained(rows(500))
    held_out = tuple(map(torch.cat, zip(new_kind(100), rows(900), strict=True)))
    control = with_wrong_labels(rows(1000), 0.1)
    found = quick(model, train=rows(100), held_out=held_out, control=control)
    assert found.drop.low < 0 < found.drop.high
    own = set(found.slices[0].rows)
    assert len(own & set(range(100))) / len(own | set(range(100))) > 0.8
    assert "But a part of the held-out data fails" in " ".join(str(found).split())


def test_hard_rows_are_worse_and_adding_them_does_not_help():
    train = rows(500)
    held_out = with_wrong_labels(rows(1000), 0.3)
    found = quick(trained(train)[0], train=train, held_out=held_out, control=rows(500), steps=40)
    assert (found.finding, found.best) == ("did_not_help", None)
    assert found.weights.tolist() == [1.0] * 500


def test_nothing_is_named_without_a_shift_though_some_rows_are_hard():
    sources = {name: rows(200) for name in "abc"}
    held_out = rows(1500)
    metadata = pd.DataFrame({"near the boundary": held_out[0][:, 0].abs() < 0.2})
    model, _ = trained(samples.joined(sources))
    data = {"train": sources, "held_out": held_out, "control": rows(1500)}
    found = quick(model, **data, metadata=metadata, steps=20)
    assert (found.finding, found.slices, found.best) == ("no_worse", (), None)
    assert "harms" not in [source.effect for source in found.sources.values()]


def test_wrong_labels_that_were_learned_are_the_suspects():
    sources = {"good": rows(600), "swapped": new_kind(200)}
    x, y = rows(600)
    x[::2, -1] = 4
    model, _ = trained(samples.joined(sources), steps=300)
    control = tuple(map(torch.cat, zip(rows(300), new_kind(100), strict=True)))
    found = quick(model, train=sources, held_out=(x, y), control=control, steps=40)
    is_wrong = np.arange(800) >= 600
    assert roc_auc_score(is_wrong, -np.argsort(found.suspects)) > 0.8
    assert roc_auc_score(is_wrong, found.rows["loss"]) < 0.75


def test_a_source_with_wrong_labels_harms_and_dropping_it_helps():
    x, y = rows(400)
    sources = {"good": rows(300), "biased": (x, torch.zeros_like(y)), "fine": rows(200)}
    model, _ = trained(samples.joined(sources))
    found = quick(model, train=sources, held_out=rows(600), control=rows(300), steps=40)
    harmful = [name for name, source in found.sources.items() if source.effect == "harms"]
    assert harmful == ["biased"]
    assert found.remedies["drop_source:biased"].helps
    unconfirmed = " ".join(str(replace(found, best=None)).split())
    assert "the control may share its fault" in unconfirmed
    assert 'Check the labels of "biased"' in unconfirmed


def test_the_weights_draw_the_rare_rows_that_help():
    def with_shortcut(count, agreeing):
        x, y = rows(count)
        x[:, 0] += 0.3 * torch.randn(count)
        disagrees = torch.rand(count) > agreeing
        x[:, -1] = 3 * (2 * (y.bool() ^ disagrees) - 1)
        return (x, y), disagrees.numpy()

    train, is_rare = with_shortcut(1500, 0.98)
    data = {"held_out": with_shortcut(800, 0.5)[0], "control": with_shortcut(400, 0.98)[0]}
    found = quick(trained(train, steps=60)[0], train=train, **data, steps=60)
    assert found.remedies["reweight"].helps
    drawn = list(WeightedRandomSampler(found.weights, 1000))
    assert is_rare[drawn].mean() > 5 * is_rare.mean()


def test_influence_and_gain_are_those_of_two_plain_training_loops(monkeypatch):
    """Each loop is a deep copy, with the rows and the rate that the twins had."""
    drawn = {}
    batches = twins.Twins.batches

    def record(self, change, steps):
        found = batches(self, change, steps)
        if steps == 12 and change.weights is None and change.last_layer is None:
            drawn[change.adds_held_out] = found  # the light twin gets the same rows
            drawn["confirming"] = self.confirming_rows
        return found

    monkeypatch.setattr(twins.Twins, "batches", record)
    model, data = samples.network(), samples.data_sets()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5, weight_decay=0.01)
    found = quick(model, **data, optimizer=optimizer, steps=12)

    def trained_on(steps, added_weight=1.0):
        twin = copy.deepcopy(model)
        own = torch.optim.SGD(twin.parameters(), momentum=0.5, weight_decay=0.01)
        for step, selections in enumerate(steps):
            own.param_groups[0]["lr"] = found.training.learning_rate * min(1, 2 * (1 - step / 12))
            parts = {s.name: [column[s.rows] for column in data[s.name]] for s in selections}
            own.zero_grad()
            x, y = samples.joined(parts)
            weights = torch.ones(len(y), dtype=x.dtype)
            weights[len(selections[0].rows) :] = added_weight
            (F.cross_entropy(twin(x), y, reduction="none") @ weights / weights.sum()).backward()
            own.step()
        losses = F.cross_entropy(twin(data["train"][0]), data["train"][1], reduction="none")
        return losses.detach().numpy(), correct(twin, data["held_out"]).double().numpy()

    (plain_losses, plain), (added_losses, added) = trained_on(drawn[False]), trained_on(drawn[True])
    light_losses, _ = trained_on(drawn[True], added_weight=0.1)
    for column, losses in [("influence", light_losses), ("agreement", added_losses)]:
        assert found.rows[column].to_numpy() == pytest.approx(plain_losses - losses, abs=1e-7)
    path = found.paths["add_held_out"]
    assert path.train[-1] == pytest.approx(added_losses.mean())
    assert path.train[0] == found.paths["plain"].train[0]
    gain = (added - plain)[drawn["confirming"]].mean()
    assert found.remedies["add_held_out"].gain.value == pytest.approx(gain)
    trained_on_rows = np.concatenate([selections[1].rows for selections in drawn[True]])
    assert not set(trained_on_rows) & set(drawn["confirming"])


def test_twins_that_are_slow_to_learn_go_on(monkeypatch):
    monkeypatch.setattr(look_ahead, "default_steps", lambda _: 2)
    monkeypatch.setattr(look_ahead, "choose_rate", lambda *_: 1e-4)
    train = rows(200)
    data = {"train": train, "held_out": new_kind(200), "control": rows(200)}
    found = quick(trained(train)[0], **data, steps=None)
    assert (found.training.steps, found.training.longest) == (2, 8)


def test_a_metric_that_is_no_rate_gives_the_same_finding():
    model, data, _ = with_a_slice()

    def chance_of_the_label(model, batch):
        return 10 * model(batch[0]).softmax(1).gather(1, batch[1][:, None])[:, 0] - 20

    found = quick(model, **data, metric=chance_of_the_label, steps=60)
    assert found.finding == "helps"
    assert len(set(found.slices[0].rows) & set(range(640, 800))) > 100
