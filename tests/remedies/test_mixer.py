"""The weights follow plain autograd, and the passes that find them leave training alone."""

import copy
import math
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import gradgap
from gradgap import GradgapError, GradgapWarning, Mixer
from gradgap._remedies.mixer.update import UpdateRule
from gradgap._session import Session

from oracles import oracle_mode, sketching, snapshot
from samples import columns, loss_fn, network
from zoo import ZOO


def three_sources():
    x, y = columns(40)
    return {"near": columns(30, 1.0), "far": columns(21, -1.0), "wrong": (x, 2 - y)}


def mixer_of(**options):
    usual = {"model": network(), "loss_fn": loss_fn, "train": three_sources(), "every": 1}
    return Mixer(**usual | {"target": columns(25, 1.0)} | options)


def true_gradient(model, loss_fn, data):
    model = copy.deepcopy(model).eval()
    model.zero_grad()
    loss = loss_fn(model, data)
    (loss.total / loss.count if isinstance(loss, gradgap.Sum) else loss.mean()).backward()
    parts = [p.grad.to_dense() for p in model.parameters() if p.grad is not None]
    parts = [torch.view_as_real(p.resolve_conj()) if p.is_complex() else p for p in parts]
    return torch.cat([p.flatten() for p in parts])


def true_update(weights, model, loss_fn, sources, target, rate=0.1, decay=0.02):
    aim = true_gradient(model, loss_fn, target)
    gradients = torch.stack([true_gradient(model, loss_fn, data) for data in sources.values()])
    cosines = torch.cosine_similarity(gradients, aim[None], eps=0)
    scores = (cosines - cosines.mean()) / cosines.std(correction=0)
    grown = torch.tensor(weights, dtype=torch.float64) ** (1 - decay) * torch.exp(rate * scores)
    return (grown / grown.sum()).tolist()


@pytest.mark.parametrize("name", ZOO)
def test_an_update_is_true_and_touches_nothing(name):
    animal = ZOO[name]
    model, data = animal.build()
    sources = {"a": data["train"], "b": data["control"], "c": data["held_out"]}
    target = tuple(c.double() if c.is_floating_point() else c for c in animal.rows(20, 0.5))
    animal.mean_loss(model, data["train"]).backward()
    expected = true_update([1 / 3] * 3, model, animal.loss_fn, sources, target)
    before = snapshot(model, None, sources, target)
    options = {"every": 1, "samples": "all", "mode": oracle_mode(model)}
    mixer = Mixer(model, animal.loss_fn, train=sources, target=target, **options)
    with torch.no_grad():
        mixer.step()
    list(mixer)
    assert snapshot(model, None, sources, target) == before
    assert list(mixer.weights.values()) == pytest.approx(expected, rel=1e-8)


def test_weights_change_on_schedule_and_by_the_options():
    model, sources, target = network(), three_sources(), columns(25, 1.0)
    options = {"rate": 0.3, "decay": 0.4}
    mixer = mixer_of(model=model, train=sources, target=target, every=3, batch_size=7, **options)
    expected = [1 / 3] * 3
    for step in range(1, 8):
        mixer.step()
        if step % 3 == 0:
            expected = true_update(expected, model, loss_fn, sources, target, **options)
        assert list(mixer.weights.values()) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("sketch", "tolerance"), [(None, 1e-9), (2**12, 0.02)])
def test_many_tiny_sources_are_held_a_few_at_a_time(sketch, tolerance):
    model, target = network(), columns(25, 1.0)
    sources = {(k, "site"): columns(1 + k % 3, k / 25) for k in range(50)}
    mixer = mixer_of(model=model, train=sources, target=target)
    spy = mock.patch.object(Session, "gradients", autospec=True, side_effect=Session.gradients)
    with sketching(sketch), spy as sums:
        mixer.step()
    assert max(len(call.args[1]) for call in sums.call_args_list) == 24
    expected = true_update([1 / 50] * 50, model, loss_fn, sources, target)
    assert mixer.weights == pytest.approx(dict(zip(sources, expected, strict=True)), rel=tolerance)


def test_an_update_reads_a_fresh_sample_of_each_source():
    seen = []

    def watched(model, batch):
        seen.append(batch[0])
        return loss_fn(model, batch)

    mixer = mixer_of(loss_fn=watched, samples=5)
    mixer.step()  # which also checks the loss
    seen.clear()
    mixer.step()
    mixer.step()
    assert [len(batch) for batch in seen] == [20, 5, 5, 5] * 2
    assert not torch.equal(seen[1], seen[5])


def test_train_mode_is_repeatable_and_touches_nothing():
    model, sources, target = ZOO["batch norm and dropout"].build()[0], three_sources(), columns(25)
    before, found = snapshot(model), []
    for mode in ("train", "train", "eval"):
        mixer = Mixer(model, loss_fn, train=sources, target=target, every=1, mode=mode)
        mixer.step()
        found.append(mixer.weights)
    assert found[0] == found[1] != found[2]
    assert snapshot(model) == before


def test_a_loss_that_raises_is_named_and_leaves_the_model_alone():
    model = network()
    mixer = mixer_of(model=model, loss_fn=lambda model, batch: model(torch.rand(1)))
    before = snapshot(model)
    with pytest.raises(GradgapError, match=r"loss_fn raised RuntimeError.* from train"):
        mixer.step()
    assert snapshot(model) == before


def test_training_starves_a_source_with_wrong_labels():
    model, (x, y) = network(), columns(200)
    sources = {"right": columns(200), "also right": columns(200), "wrong": (x, 2 - y)}
    mixer = mixer_of(model=model, train=sources, target=columns(100), every=2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for batch in DataLoader(mixer.dataset, batch_size=10, sampler=mixer):
        optimizer.zero_grad()
        loss_fn(model, batch).backward()
        optimizer.step()
        mixer.step()
    right, also_right, wrong = mixer.weights.values()
    assert wrong < 0.03
    assert min(right, also_right) > 0.2


@settings(max_examples=40)
@given(st.integers(2, 2000), st.floats(1e-9, 1), st.integers(0, 99))
def test_the_floor_holds_for_any_number_of_sources(count, floor, seed):
    cosines = np.random.default_rng(seed).uniform(-1, 1, count)
    rule, weights = UpdateRule(rate=1, decay=0, floor=floor), np.full(count, 1 / count)
    for _ in range(30):
        weights = rule.next_weights(weights, cosines)
    assert weights.sum() == pytest.approx(1, abs=1e-12)
    assert weights.min() == pytest.approx(floor / count, rel=1e-9)
    assert (np.diff(weights[np.argsort(cosines)]) >= -1e-15).all()


def test_cosines_that_differ_by_rounding_move_nothing():
    weights = UpdateRule().next_weights(np.full(2, 0.5), np.array([0.3, 0.3 + 1e-12]))
    assert weights == pytest.approx([0.5, 0.5], abs=1e-9)


@pytest.mark.parametrize("factor", [0.0, math.nan, math.inf])
@pytest.mark.parametrize("where", ["target", "far"])
def test_a_useless_gradient_keeps_the_weight_and_warns_once(where, factor):
    model, data = network(), three_sources() | {"target": columns(25, 1.0)}
    size = len(data[where][0])

    def spoilt(model, batch):
        return loss_fn(model, batch) * (factor if len(batch[0]) == size else 1)

    target = data.pop("target")
    mixer = mixer_of(model=model, loss_fn=spoilt, train=data, target=target)
    with pytest.warns(GradgapWarning, match=f"{where}.* zero or not finite"):
        mixer.step()
    expected = [0.5, 0.5]
    if where == "far":
        del data["far"]
        expected = true_update(expected, model, loss_fn, data, target)
    assert [1.5 * mixer.weights[name] for name in ("near", "wrong")] == pytest.approx(expected)
    mixer.step()
    assert mixer.weights["far"] == 1 / 3
    assert "not finite" in " ".join(str(mixer).split())


def test_target_rows_that_are_also_trained_on_get_a_warning():
    rows = TensorDataset(*columns(60))
    sources = {"a": Subset(rows, range(30)), "b": Subset(rows, range(30, 50))}
    mixer_of(train=sources, target=Subset(rows, range(50, 60)))
    with pytest.warns(GradgapWarning, match="rows in common with train"):
        mixer_of(train=sources, target=Subset(rows, range(40, 60)))


def test_it_prints_its_weights_and_that_the_target_is_used_up():
    mixer = mixer_of(train={"<b>\x1b[2J": columns(30, 1.0), "other": columns(10, -1.0)})
    mixer.step()
    text = str(mixer)
    assert f"{mixer.weights['other']:.1%} of the draws,  25.0% of the rows" in text
    assert "Steering uses up the target set" in text
    assert "\x1b" not in text
    assert "<b>" not in mixer._repr_html_()


def test_a_job_of_several_processes_is_refused():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    early = mixer_of()
    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        for use in (mixer_of, early.__iter__):
            with pytest.raises(GradgapError, match="one process, and this job has 2"):
                use()
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": loss_fn}, "Pass a torch.nn.Module"),
        ({"loss_fn": "mse"}, "loss_fn is a str"),
        ({"train": columns(30)}, "two or more sources"),
        ({"train": {"a": columns(30)}}, "two or more sources"),
        ({"train": dict(zip("xy", columns(30), strict=True))}, r"train\['x'\] is a column"),
        ({"train": {"a": columns(30), "b": []}}, r"train\['b'\] is empty"),
        ({"train": {"a": columns(30), "b": {"c": columns(9)}}}, "a name of its own"),
        ({"train": {"a": columns(30), "b": gradgap.Batches([columns(9)])}}, "single rows"),
        ({"train": {"a": columns(30), "b": iter([])}}, "is a stream"),
        ({"target": columns(3)}, "target has only 3 rows"),
        ({"every": 0}, "every is 0"),
        ({"rate": math.nan}, "rate is nan"),
        ({"decay": "0.1"}, "decay is '0.1'"),
        ({"floor": 0}, "floor is 0"),
        ({"samples": 0.5}, "samples is 0.5"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"mode": "test"}, "mode is 'test'"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(GradgapError, match=message):
        mixer_of(**options)


def test_parameters_that_are_unfrozen_later_count():
    model, sources, target = network(), three_sources(), columns(25, 1.0)
    model[0].requires_grad_(False)
    mixer = mixer_of(model=nn.DataParallel(model), train=sources, target=target)
    model[0].requires_grad_(True)
    mixer.step()
    expected = true_update([1 / 3] * 3, model, loss_fn, sources, target)
    assert list(mixer.weights.values()) == pytest.approx(expected, rel=1e-9)
