"""A device that is full is mocked by a model that refuses large batches."""

import pytest
import torch

import gradgap

import samples
from oracles import assert_true, true_numbers
from zoo import ZOO


class Device:
    def __init__(self, room, error=torch.OutOfMemoryError):
        self.room, self.error = room, error

    def require(self, rows):
        if rows > self.room:
            raise self.error("Out of memory. Tried to allocate 2.00 GiB.")

    def loss_fn(self, model, batch):
        self.require(len(batch[0]))
        return samples.loss_fn(model, batch)

    def in_backward(self, model, batch):
        loss = samples.loss_fn(model, batch)
        loss.register_hook(lambda _: self.require(len(batch[0])))
        return loss


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError])
@pytest.mark.parametrize("where", ["loss_fn", "in_backward"])
def test_any_probe_halves_its_batches_and_is_still_true(where, error):
    model, data, device = samples.network(), samples.data_sets(), Device(16, error)
    monitor = gradgap.Monitor(model, getattr(device, where), **data, every=1)
    device.room = 2
    monitor.step()
    for probe in monitor.run.probes:
        assert_true(probe, true_numbers(model, samples.loss_fn, data))


def test_a_probe_that_never_fits_fails_and_the_next_one_goes_on():
    model, data, device = samples.network(), samples.data_sets(), Device(64)
    monitor = gradgap.Monitor(model, device.loss_fn, **data, every=1)
    device.room = 0
    with pytest.warns(gradgap.GradgapWarning, match="even with the smallest batches"):
        assert monitor.step().failure
    device.room = 64
    assert monitor.step().failure is None


def test_the_metric_and_the_reference_batches_shrink_too():
    (model, data), device = ZOO["batch norm and dropout"].build(), Device(8)

    def correct(model, batch):
        device.require(2 * len(batch[0]))
        return model(batch[0]).argmax(1) == batch[1]

    assert gradgap.measure(model, device.loss_fn, **data, metric=correct).drop.resolved


def test_a_mixer_halves_its_batches():
    model, data = samples.network(), samples.named_sets()
    weights = []
    for room in (64, 4):
        loss_fn = Device(room).loss_fn
        mixer = gradgap.Mixer(model, loss_fn, train=data["train"], target=data["control"], every=1)
        mixer.step()
        weights.append(mixer.weights)
    assert weights[1] == pytest.approx(weights[0])
    assert weights[0]["clean"] != 0.5
