"""With samples="all", every number equals plain float64 autograd over the full data."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import gradgap
from gradgap._probe import Prober

import samples
from oracles import assert_true, oracle_mode, true_numbers
from zoo import ZOO


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
@pytest.mark.parametrize("name", ZOO)
def test_every_probe_of_a_run_with_gradient_accumulation(name, dtype, tolerance):
    animal = ZOO[name]
    model, data = animal.build(dtype)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    truths = [true_numbers(model, animal.loss_fn, data)]
    options = {"samples": "all", "mode": oracle_mode(model)}
    with gradgap.Monitor(model, animal.loss_fn, **data, **options, every=1) as monitor:
        animal.mean_loss(model, [column[:45] for column in data["train"]]).backward()
        midway = gradgap.measure(model, animal.loss_fn, **data, **options)
        assert_true(midway, true_numbers(model, animal.loss_fn, data), tolerance)
        animal.mean_loss(model, [column[45:] for column in data["train"]]).backward()
        optimizer.step()
        monitor.step()
        truths.append(true_numbers(model, animal.loss_fn, data))
    for probe, truth in zip(monitor.run.probes, truths, strict=True):
        assert_true(probe, truth, tolerance)


@pytest.mark.parametrize("name", ["batch norm and dropout", "lstm with a token mean"])
def test_batch_size_does_not_change_a_sampled_result(name):
    model, data = ZOO[name].build()
    seen = []

    def loss_fn(model, batch):
        seen.append(len(batch[0]))
        return ZOO[name].loss_fn(model, batch)

    data["mode"] = oracle_mode(model)
    wide = gradgap.measure(model, loss_fn, **data, samples=56, batch_size=64)
    for batch_size in (1, 3):
        seen.clear()
        narrow = gradgap.measure(model, loss_fn, **data, samples=56, batch_size=batch_size)
        assert narrow.scalars() == pytest.approx(wide.scalars(), rel=1e-9)
        assert max(seen) == batch_size


def test_the_trainable_set_may_change_during_a_run():
    model, data = samples.network(), samples.data_sets()
    model[0].requires_grad_(False)
    monitor = gradgap.Monitor(model, samples.loss_fn, **data, samples="all", every=1)
    before = true_numbers(model, samples.loss_fn, data)
    model[0].requires_grad_(True)
    assert_true(monitor.step(), true_numbers(model, samples.loss_fn, data))
    assert_true(monitor.run.probes[0], before)
    assert monitor.run.cosine.resolved


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_gradients_may_be_switched_off_around_us(context):
    model, data = samples.network(), samples.data_sets()
    truth = true_numbers(model, samples.loss_fn, data)
    with context():
        data = {name: tuple(c.clone() for c in columns) for name, columns in data.items()}
        assert_true(gradgap.measure(model, samples.loss_fn, **data, samples="all"), truth)
        assert not torch.is_grad_enabled()


def test_hooks_that_edit_gradients_do_not_edit_ours():
    model, data = samples.network(), samples.data_sets()
    truth = true_numbers(model, samples.loss_fn, data)
    model[0].weight.register_hook(lambda gradient: gradient * 0)
    assert_true(gradgap.measure(model, samples.loss_fn, **data, samples="all"), truth)


def test_parameters_may_have_several_dtypes():
    model, data = samples.network(), samples.data_sets()
    model[2].float()

    def loss_fn(model, batch):
        hidden = model[:2](batch[0]).to(model[2].weight.dtype)
        return samples.loss_fn(model[2], (hidden, batch[1]))

    truth = true_numbers(model, loss_fn, data)
    assert_true(gradgap.measure(model, loss_fn, **data, samples="all"), truth, 1e-4)


@pytest.mark.parametrize(
    ("dtype", "size"), [(torch.bfloat16, 1.0), (torch.float16, 1e-7), (torch.float16, 1e3)]
)
def test_half_precision_neither_underflows_nor_overflows(dtype, size):
    model, data = ZOO["a loss per example"].build(torch.float32)

    def loss_fn(model, batch):
        with torch.autocast("cpu", dtype):  # leaves float64, and so the oracle, alone
            return size * samples.loss_fn(model, batch)

    truth = true_numbers(model, loss_fn, data)
    assert_true(gradgap.measure(model, loss_fn, **data, samples="all"), truth, 1e-2)


def test_weight_casts_that_autocast_has_cached_are_not_used():
    model, data = ZOO["a loss per example"].build(torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        model[2](torch.ones(8))
        with torch.no_grad():
            model[0](data["train"][0])  # this cast has no graph
            model[2].weight.mul_(3)  # and that one is now out of date
        result = gradgap.measure(model, samples.loss_fn, **data, samples="all")
    assert_true(result, true_numbers(model, samples.loss_fn, data), 1e-2)


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_a_samples_evidence_equals_autograd_on_its_chunks_and_on_their_tested_rows(mode):
    model, data = samples.network(), samples.data_sets(200, 150, 28)
    session = samples.session(model, samples.loss_fn, data, batch_size=4, mode=mode)
    prober = Prober(session, samples=48, seed=0)
    evidence, chunks = prober.probe(step=7), prober.sampler.draw(step=7)

    def by_autograd(names, rows_of):
        sums, losses = [], []
        for name in names:
            for rows in map(rows_of, chunks[name]):
                loss = samples.loss_fn(model, [column[rows] for column in data[name]])
                parts = torch.autograd.grad(loss * len(rows), list(model.parameters()))
                sums.append(torch.cat([part.flatten() for part in parts]).numpy())
                losses.append(loss.item())
        return np.array(sums) @ np.array(sums).T, losses

    assert evidence.gram == pytest.approx(by_autograd(data, lambda chunk: chunk.rows)[0], rel=1e-9)
    gram, losses = by_autograd(["held_out", "control"], lambda chunk: chunk.rows[: 28 // 8])
    assert evidence.contrast.gram == pytest.approx(gram, rel=1e-9)
    assert evidence.contrast.losses.tolist() == pytest.approx(losses, rel=1e-9)


def test_train_mode_keeps_dropout_on_but_not_where_the_user_turned_it_off():
    model, data = ZOO["frozen layers"].build()
    truth = true_numbers(model, samples.loss_fn, data)
    noisy = gradgap.measure(model, samples.loss_fn, **data, samples="all", mode="train")
    assert noisy.mode == "train"
    assert noisy.cosine.value != pytest.approx(truth["cosine"], rel=1e-4)
    assert gradgap.measure(model, samples.loss_fn, **data, samples="all", mode="train") == noisy
    model[1].eval()
    assert_true(gradgap.measure(model, samples.loss_fn, **data, samples="all", mode="train"), truth)


def test_train_mode_uses_batch_statistics_of_whole_chunks():
    """Checked against the gradient over the very batches that the loss function was given."""
    model = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Linear(4, 3)).double().eval()
    data, batches = samples.data_sets(), []

    def loss_fn(model, batch):
        batches.append(batch)
        return samples.loss_fn(model, batch)

    del data["control"]
    result = gradgap.measure(model, loss_fn, **data, samples="all", mode="train")
    twin, gradients = copy.deepcopy(model).train(), []
    for chunks in (batches[-16:-8], batches[-8:]):
        total = sum(samples.loss_fn(twin, batch) * len(batch[1]) for batch in chunks)
        parts = torch.autograd.grad(total, list(twin.parameters()))
        gradients.append(torch.cat([part.flatten() for part in parts]))
    assert result.cosine.value == pytest.approx(torch.cosine_similarity(*gradients, dim=0).item())


def test_a_zero_gradient_has_no_cosine():
    model, x = nn.Linear(1, 1, bias=False).double(), torch.ones(16, 1, dtype=torch.float64)

    def loss_fn(model, batch):
        return model(batch)

    # The rows' gradients cancel, up to rounding.
    balanced = torch.cat([x[:8].cumsum(0), -x[:8].cumsum(0)]) / 7
    result = gradgap.measure(model, loss_fn, train=balanced, held_out=x, samples="all")
    assert result.cosine == gradgap.Estimate(None, -1, 1, resolved=False)
    assert (result.uddr_train.value, result.plain.case) == (0, 3)
    assert result.to_dict()["uddr_all"]["value"] == "inf"
    assert "not resolved" in result.details()


def test_adapters_that_eval_has_merged_away_get_a_warning():
    class Merging(nn.Linear):
        def __init__(self):
            super().__init__(6, 3, dtype=torch.float64)
            self.adapter, self.merged = nn.Parameter(torch.zeros_like(self.weight)), False

        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

        def forward(self, x):
            return super().forward(x) + (0 if self.merged else x @ self.adapter.T)

    model, data = Merging(), samples.data_sets()
    assert gradgap.measure(model, samples.loss_fn, **data).notes == ()
    with pytest.warns(gradgap.GradgapWarning, match="got no gradient.*call model.train"):
        gradgap.measure(model.eval(), samples.loss_fn, **data)
