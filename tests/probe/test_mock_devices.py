"""What a probe does for a GPU, shown on parameters that only claim to be on one.

These check our side of each rule. Whether CUDA agrees is for ``test_cuda.py``.
"""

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


@pytest.fixture
def gpus(monkeypatch):
    """A generator for each of three GPUs, behind the calls with which torch.cuda reaches one."""
    generators = [torch.Generator().manual_seed(index) for index in range(3)]

    class OnHost(torch.Generator):
        def __new__(cls, device="cpu"):
            return super().__new__(cls)

    monkeypatch.setattr(torch, "Generator", OnHost)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda on: generators[on.index].get_state())
    monkeypatch.setattr(
        torch.cuda, "set_rng_state", lambda state, on: generators[on.index].set_state(state)
    )
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    return generators


def test_the_generator_of_each_device_with_a_parameter_is_seeded_and_put_back(gpus):
    model, data = samples.network(), samples.data_sets()
    for index in (0, 2):
        kind = type("OnGpu", (nn.Parameter,), {"device": torch.device("cuda", index)})
        model[2].register_parameter(f"on_{index}", kind(torch.zeros(1), requires_grad=False))

    def loss_fn(model, batch):
        # Not through `gpus`, where gradgap would find them as generators of the user's own.
        noise = sum(torch.rand((), generator=torch.cuda.default_generators[i]) for i in (0, 2))
        return samples.loss_fn(model, (batch[0] + noise, batch[1]))

    results = []
    for _ in range(2):
        loss_fn(model, data["train"])  # moves the generators on
        before = snapshot(model, None, [generator.get_state() for generator in gpus])
        results.append(gradgap.measure(model, loss_fn, **data, samples=32))
        assert snapshot(model, None, [generator.get_state() for generator in gpus]) == before
    assert results[0] == results[1]
