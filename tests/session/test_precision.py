"""Training in 16 bits is untouched, and the numbers are within 1e-2 of float64's."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import gradgap

import samples
from oracles import assert_true, assert_untouched_and_true, snapshot, true_numbers
from zoo import ZOO

HALVES = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


@HALVES
@pytest.mark.parametrize(
    "name",
    [
        "batch norm and dropout",
        "class weights",
        "sparse gradients",
        "reentrant checkpoint",
        "non-reentrant checkpoint",
        "spectral norm",
    ],
)
def test_autocast_with_a_scaler_for_float16(name, dtype):
    assert_untouched_and_true(partial(ZOO[name].train, autocast=dtype), 1e-2)


@pytest.mark.parametrize("seed", range(10))
def test_the_tolerance_does_not_rest_on_one_seed(seed):
    train = partial(ZOO["a loss per example"].train, autocast=torch.bfloat16, steps=1)
    assert_untouched_and_true(train, 1e-2, seed=seed)


@HALVES
def test_weights_in_16_bits(dtype):
    def loss_fn(model, batch):
        logits = model(batch[0])
        return F.cross_entropy(logits.to(torch.promote_types(logits.dtype, torch.float)), batch[1])

    def train(watch):
        model = samples.network().to(dtype)
        data = {name: (x.to(dtype), y) for name, (x, y) in samples.data_sets().items()}
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        look = watch(model, loss_fn, data, optimizer=optimizer)
        for _ in range(2):
            optimizer.zero_grad()
            loss_fn(model, data["train"]).backward()
            optimizer.step()
            look()
        return snapshot(model, optimizer)

    assert_untouched_and_true(train, 1e-2)


def test_many_bfloat16_gradients_are_added_in_a_wider_type():
    """Each row's gradient is the row, exactly. In bfloat16, a sum of ones stops at 256."""
    model = torch.nn.Linear(2, 1, bias=False).bfloat16()
    model.weight.data.fill_(1)
    data = {
        name: (torch.tensor([row], dtype=torch.bfloat16).repeat(rows, 1),)
        for name, row, rows in [("train", [1, 2], 8 * 300), ("held_out", [3, 1], 8)]
    }
    data["control"] = (torch.tensor([[1, 1]], dtype=torch.bfloat16).repeat(8, 1),)

    def loss_fn(model, batch):
        return model(batch[0])

    result = gradgap.measure(model, loss_fn, **data, samples="all", batch_size=1)
    assert_true(result, true_numbers(model, loss_fn, data))


def test_training_with_a_type_per_layer():
    def loss_fn(model, batch):
        x = batch[0]
        for layer in model[0], model[2]:
            x = layer(x.to(layer.weight.dtype)).double().tanh()
        return samples.loss_fn(model[3], (x, batch[1]))

    def train(watch):
        model, data = samples.network(), samples.data_sets()
        model[0].bfloat16()
        model[2].float()
        model.append(torch.nn.Linear(3, 3, dtype=torch.float64))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        look = watch(model, loss_fn, data, optimizer=optimizer)
        loss_fn(model, data["train"]).backward()
        optimizer.step()
        look()
        return snapshot(model, optimizer)

    assert_untouched_and_true(train, 1e-2)
