"""What a probe does for CUDA alone, shown on parameters that only claim to be on a GPU.

These check our side of each rule. Whether CUDA agrees is for ``test_cuda.py``. What holds
on any device is in ``on_second_device.py``.
"""

from unittest import mock

import pytest
import torch
from torch import nn

import gradgap

import samples
from oracles import assert_true, snapshot, true_numbers
from zoo import ZOO, token_loss


class SaysCuda(nn.Parameter):
    is_cuda = True


def test_an_rnn_on_cuda_runs_in_train_mode_without_dropout_and_is_put_back():
    model, data = ZOO["lstm with a token mean"].build()
    truth, seen = true_numbers(model, token_loss, data), set()
    for weight in model.lstm.parameters():
        weight.__class__ = SaysCuda
    model.lstm.register_forward_hook(lambda lstm, *_: seen.add((lstm.training, lstm.dropout)))
    assert_true(gradgap.measure(model.eval(), token_loss, **data, samples="all"), truth)
    assert seen == {(True, 0.0)}
    assert (model.lstm.training, model.lstm.dropout) == (False, 0.2)


def test_an_rnn_on_cuda_draws_its_dropout_without_cudnn_and_nothing_else_loses_cudnn():
    model, data = ZOO["lstm with a token mean"].build()
    for weight in model.lstm.parameters():
        weight.__class__ = SaysCuda
    seen, lstm = set(), torch._VF.lstm

    def watched(*args):
        seen.add(("lstm", args[5], torch.backends.cudnn.enabled))
        return lstm(*args)

    model.head.register_forward_hook(lambda *_: seen.add(("head", torch.backends.cudnn.enabled)))
    with mock.patch.object(torch._VF, "lstm", watched):
        gradgap.measure(model, token_loss, **data, mode="train")
    assert seen == {("lstm", 0.2, False), ("lstm", 0.0, True), ("head", True)}
    assert "forward" not in vars(model.lstm)


class CudaGenerator:
    """Points at a state, which can be swapped for another. It cannot be set or seeded."""

    def __init__(self, state):
        self.state = state

    def graphsafe_get_state(self):
        return self.state

    def graphsafe_set_state(self, state):
        self.state = state


@pytest.fixture
def gpus(monkeypatch):
    """A generator for each of three GPUs."""
    generators = [CudaGenerator(torch.Generator().manual_seed(index)) for index in range(3)]

    class OnHost(torch.Generator):
        def __new__(cls, device="cpu"):
            return super().__new__(cls)

    monkeypatch.setattr(torch, "Generator", OnHost)
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    return generators


def test_the_generator_of_each_device_with_a_parameter_is_seeded_and_put_back(gpus):
    model, data = samples.network(), samples.data_sets()
    for index in (0, 2):
        kind = type("OnGpu", (nn.Parameter,), {"device": torch.device("cuda", index)})
        model[2].register_parameter(f"on_{index}", kind(torch.zeros(1), requires_grad=False))

    def loss_fn(model, batch):
        # Not through `gpus`, where gradgap would find them as generators of the user's own.
        noise = sum(
            torch.rand((), generator=torch.cuda.default_generators[i].state) for i in (0, 2)
        )
        return samples.loss_fn(model, (batch[0] + noise, batch[1]))

    results = []
    for _ in range(2):
        loss_fn(model, data["train"])  # moves the generators on
        before = snapshot(model, None, [generator.state.get_state() for generator in gpus])
        results.append(gradgap.measure(model, loss_fn, **data, samples=32))
        assert snapshot(model, None, [generator.state.get_state() for generator in gpus]) == before
    assert results[0] == results[1]
