"""``metric`` and ``drop``, from the user's functions to the result."""

import pytest
import torch
from torch import nn

import gradgap
from gradgap import GradgapError

import samples
from oracles import snapshot

loss_fn = samples.loss_fn


def correct(model, batch):
    return model(batch[0]).argmax(1) == batch[1]


def accuracy(model, rows):
    return correct(model, rows).double().mean().item()


def fitted(data):
    model = samples.network()
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(30):
        optimizer.zero_grad()
        loss_fn(model, data).backward()
        optimizer.step()
    return model


def test_the_drop_is_the_controls_metric_minus_the_held_out_one_in_eval_mode():
    data = samples.data_sets()
    model = nn.Sequential(nn.Dropout(), fitted(data["train"]))
    before = snapshot(model)
    result = gradgap.measure(model, loss_fn, **data, metric=correct, mode="train")
    assert snapshot(model) == before
    model.eval()
    truth = accuracy(model, data["control"]) - accuracy(model, data["held_out"])
    assert result.drop.value == pytest.approx(truth)


@pytest.mark.parametrize("size", [32, 2048])
def test_without_a_metric_it_is_the_held_out_loss_minus_the_controls(size):
    model, data = samples.network(), samples.data_sets()
    truth = loss_fn(model, data["held_out"]) - loss_fn(model, data["control"])
    result = gradgap.measure(model, loss_fn, **data, samples=size)
    assert result.drop.value == pytest.approx(truth.item())


@pytest.mark.parametrize("metric", [None, correct])
def test_each_group_has_its_own_drop(metric):
    data = samples.named_sets()
    model = fitted(data["train"]["clean"])

    def score(rows):
        return accuracy(model, rows) if metric else -loss_fn(model, rows).item()

    result = gradgap.measure(model, loss_fn, **data, metric=metric)
    for name in ("near", "far"):
        truth = score(data["control"]) - score(data["held_out"][name])
        assert result.groups[name].drop.value == pytest.approx(truth)


@pytest.mark.parametrize("metric", [None, correct])
def test_a_runs_drop_does_not_depend_on_when_it_probed(metric, tmp_path):
    drops = []
    for every in (2, 5, "auto"):
        torch.manual_seed(0)
        model, data = samples.network(), samples.data_sets(600, 600, 600)
        options = {"metric": metric, "samples": 32, "every": every, "out": tmp_path / str(every)}
        with gradgap.Monitor(model, loss_fn, **data, **options) as monitor:
            samples.train(model, monitor, data["train"], 4)
        assert [probe.step for probe in monitor.run.probes].count(4) == 1
        drops += [monitor.run.drop, gradgap.load(options["out"]).drop]
    assert drops[0].resolved
    assert drops == drops[:1] * 6


def test_more_rows_are_scored_only_while_the_drop_is_in_doubt():
    scored = []

    def first_column(model, batch):
        scored.append(len(batch[0]))
        return batch[0][:, 0]

    for shift, rows in ((5.0, 256), (0.0, 1024)):
        scored.clear()
        data = samples.data_sets(64, 2048, 2048) | {"held_out": samples.columns(2048, shift)}
        gradgap.measure(samples.network(), loss_fn, **data, metric=first_column, samples=32)
        assert sum(scored) == 2 * rows


def test_related_rows_give_a_wider_drop():
    model, data = samples.network(), samples.data_sets(64, 20, 400)
    data["held_out"] = tuple(column.repeat_interleave(20, 0) for column in data["held_out"])
    plain = gradgap.measure(model, loss_fn, **data, metric=correct).drop
    data["held_out"] = gradgap.Clustered(data["held_out"], torch.arange(400) // 20)
    clustered = gradgap.measure(model, loss_fn, **data, metric=correct).drop
    assert clustered.high - clustered.low > 2 * (plain.high - plain.low)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (lambda m, b: correct(m, b).float().mean(), "one number for .* Leave out the mean"),
        (lambda m, b: m(b[0]), r"shape \(\d+, 3\)"),
        (lambda m, b: {"accuracy": 1}, "a dict"),
        (lambda b: b, r"metric\(model, batch\)"),
        ("accuracy", "metric is a str"),
    ],
)
def test_a_bad_metric_is_refused_before_training(metric, message, tmp_path):
    with pytest.raises(GradgapError, match=message):
        samples.monitored(0, metric=metric, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_measurement_is_stored_as_a_run_of_one_probe(tmp_path):
    model, data = samples.network(), samples.data_sets()
    result = gradgap.measure(model, loss_fn, **data, metric=correct, out=tmp_path)
    run = gradgap.load(tmp_path)
    assert (list(run.probes), run.drop) == ([result], result.drop)
    assert run.cosine.value == pytest.approx(result.cosine.value)
    with pytest.raises(GradgapError, match="already"):
        gradgap.measure(model, loss_fn, **data, out=tmp_path)
