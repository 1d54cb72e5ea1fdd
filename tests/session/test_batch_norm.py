"""By default, BatchNorm gets its statistics from a reference batch of training rows."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import gradgap
from gradgap._session.batch_norm import ReferenceNorm

import batch_norm
import samples
from batch_norm import cosine
from oracles import assert_true, flat_gradient, snapshot, true_numbers
from zoo import ZOO

loss_fn = samples.loss_fn


def images(rows, scale=1.0):
    x = torch.randn(rows, 1, 6, 6) + 1
    y = (x[:, 0, :3].sum((1, 2)) > x[:, 0, 3:].sum((1, 2))).long()
    return scale * x, y


def network(norm=nn.BatchNorm2d):
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 3), norm(4), nn.ReLU()),
        *(nn.Conv2d(4, 8, 3), norm(8), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32, 2)),
    )


def fit(model, data, steps):
    optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
    for _ in range(steps):
        rows = torch.randint(len(data[0]), (64,))
        optimizer.zero_grad()
        loss_fn(model, [column[rows] for column in data]).backward()
        optimizer.step()


def followed(model, data):
    return batch_norm.followed(model, data, 64)


def probed(model, train, **options):
    return batch_norm.probed(model, train, images(16), **options)


@pytest.mark.parametrize(("steps", "batch_size"), [(0, None), (10, None), (100, None), (10, 16)])
def test_the_gradient_is_the_one_that_training_follows(steps, batch_size):
    model, train = network(), images(512)
    fit(model, train, steps)
    assert cosine(probed(model, train, batch_size=batch_size), followed(model, train)) > 0.95


@pytest.mark.parametrize("affine", [True, False])
def test_the_fused_kernels_equal_the_formula_in_value_and_gradient(affine):
    convolution, layer = nn.Conv2d(1, 4, 3).double(), nn.BatchNorm2d(4, affine=affine).double()
    model = nn.Sequential(convolution, layer).eval()
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    reference, measured = images(16)[0].double(), images(8, 3.0)[0].double()

    norm = ReferenceNorm([layer])
    with norm.installed():
        norm.recording(nn.Sequential.__call__)(model, reference)
        found = norm.applying(nn.Sequential.__call__)(model, measured)

    variance, mean = torch.var_mean(convolution(reference), (0, 2, 3), correction=0, keepdim=True)
    truth = (convolution(measured) - mean) / (variance + layer.eps).sqrt()
    if affine:
        truth = truth * layer.weight[:, None, None] + layer.bias[:, None, None]
    torch.testing.assert_close(found, truth)
    gradients = (flat_gradient(output.sin().sum(), model) for output in (found, truth))
    torch.testing.assert_close(*gradients)


def test_eval_mode_gives_another_gradient():
    model, train = network(), images(512)
    assert cosine(probed(model, train, mode="eval"), followed(model, train)) < 0.7


def test_a_model_in_eval_mode_for_now_is_probed_as_it_trains():
    model, train = network(), images(512)
    truth = followed(model, train)
    assert cosine(probed(model.eval(), train), truth) > 0.95


def test_the_statistics_are_those_of_all_sources_together():
    model, sources = network(), {"dim": images(256, 0.3), "bright": images(256, 3.0)}
    assert cosine(probed(model, sources), followed(model, samples.joined(sources))) > 0.95


class Checkpointed(nn.Sequential):
    reentrant = False

    def forward(self, x):
        inner = nn.Sequential(*list(self)[1:])
        return checkpoint(inner, self[0](x), use_reentrant=self.reentrant)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_changes_nothing(reentrant):
    plain, train = network(), images(128)
    model = Checkpointed(*plain)
    model.reentrant = reentrant
    assert cosine(probed(model, train), probed(plain, train)) > 0.9999


def test_a_shift_in_the_inputs_is_seen_and_the_losses_are_those_of_eval_mode():
    model, train = network(), images(512)
    x, y = images(256)
    data = {"train": train, "held_out": (x + 2, y), "control": images(256)}
    fit(model, train, 60)
    before, result = snapshot(model), gradgap.measure(model, loss_fn, **data)
    assert snapshot(model) == before
    assert (result.mode, result.notes, result.verdict) == ("auto", (), "systematic")
    assert "direction" in result.fired
    assert result.losses == pytest.approx(true_numbers(model, loss_fn, data)["losses"], rel=1e-5)
    assert gradgap.measure(model, loss_fn, **data, mode="train").verdict == "not_detected"


class KeepsNormsFrozen(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[1].eval()
        return self


def frozen_by_hand():
    model = ZOO["batch norm and dropout"].build()[0]
    model[1].eval()
    return model


FROZEN = {
    "by hand": frozen_by_hand,
    "with its stem, in eval mode": lambda: ZOO["frozen layers"].build()[0].eval(),
    "by train(), in eval mode": lambda: KeepsNormsFrozen(*frozen_by_hand()).eval(),
}


@pytest.mark.parametrize("how", FROZEN)
def test_a_layer_that_training_keeps_frozen_stays_so(how):
    model, data = FROZEN[how](), samples.data_sets()
    assert_true(gradgap.measure(model, loss_fn, **data), true_numbers(model, loss_fn, data))


def test_a_layer_that_is_frozen_in_mid_run_is_noticed_even_in_eval_mode():
    model, data = ZOO["batch norm and dropout"].build()
    monitor = gradgap.Monitor(model, loss_fn, **data, every=1)
    assert monitor.run.probes[0].cosine.low < monitor.run.probes[0].cosine.high
    model[1].eval()
    loss_fn(model, data["train"])
    model.eval()
    assert_true(monitor.step(), true_numbers(model, loss_fn, data))


def test_a_run_that_was_stored_in_eval_mode_goes_on_in_it(tmp_path):
    model, data = ZOO["batch norm and dropout"].build()
    gradgap.Monitor(model, loss_fn, **data, mode="eval", out=tmp_path).close()
    with gradgap.Monitor(model, loss_fn, **data, out=tmp_path, resume_step=5) as monitor:
        pass
    assert [probe.mode for probe in monitor.run.probes] == ["eval", "eval"]


def test_a_reference_batch_is_as_large_as_a_training_batch():
    model, sizes = network(), set()

    def spy(model, batch):
        sizes.add(len(batch[0]))
        return loss_fn(model, batch)

    train = DataLoader(TensorDataset(*images(512)), 96)
    gradgap.measure(model, spy, train=train, held_out=images(64), samples=64)
    assert max(sizes) == 96
