"""A twin trains as a deep copy of the model would, and the model itself stays as it is."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from gradgap._session import Selection

import samples
from oracles import snapshot
from zoo import ZOO, per_example_loss

STEPS = [np.arange(start, start + 30) for start in (0, 30, 60, 15)]


def without_dropout(model):
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return model


def trained_twin(session, seed=0, steps=STEPS):
    twin = session.fork()
    selections = [[Selection("train", session.data["train"], rows)] for rows in steps]
    losses = twin.train(selections, torch.optim.Adam(twin.parameters, 0.01), seed=seed)
    return twin, losses


@pytest.mark.parametrize(
    "name",
    [
        "batch norm and dropout",
        "frozen layers",
        "tied weights",
        "class weights",
        "control flow",
        "spectral norm",
        "channels last",
        "reentrant segments",
    ],
)
def test_a_twin_takes_the_steps_of_a_plain_training_loop(name):
    animal = ZOO[name]
    model, data = animal.build()
    without_dropout(model)
    before = snapshot(model)
    twin, losses = trained_twin(samples.session(model, animal.loss_fn, data))
    assert snapshot(model) == before

    plain = copy.deepcopy(model)
    trainable = [parameter for parameter in plain.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trainable, 0.01)
    for rows, found in zip(STEPS, losses, strict=True):
        optimizer.zero_grad()
        loss = animal.mean_loss(plain, [column[rows] for column in data["train"]])
        loss.backward()
        optimizer.step()
        assert found == pytest.approx(loss.item(), rel=1e-6)
    torch.testing.assert_close(twin.parameters, trainable)


def test_a_twin_is_evaluated_with_its_own_weights_and_running_averages():
    model, data = ZOO["batch norm and dropout"].build()
    plain = copy.deepcopy(without_dropout(model))
    session = samples.session(model, per_example_loss, data)
    twin, _ = trained_twin(session)
    optimizer = torch.optim.Adam(plain.parameters(), 0.01)
    for rows in STEPS:
        optimizer.zero_grad()
        samples.loss_fn(plain, [column[rows] for column in data["train"]]).backward()
        optimizer.step()

    held_out = [Selection("held_out", session.data["held_out"], np.arange(61))]
    for owner, module in ((twin, plain), (session, model)):
        truth = per_example_loss(module.eval(), data["held_out"]).detach().numpy()
        assert owner.evaluate(held_out, of="loss", seed=0)[0] == pytest.approx(truth, rel=1e-6)


def test_twins_with_one_seed_get_the_same_dropout():
    model, data = ZOO["batch norm and dropout"].build()
    session = samples.session(model, samples.loss_fn, data)
    first, again, other = (trained_twin(session, seed)[1] for seed in (1, 1, 2))
    assert first == again != other


def test_a_twin_keeps_its_weights_while_the_model_trains_on():
    model, data = samples.network(), samples.data_sets()
    session = samples.session(model, per_example_loss, data)
    rows = [Selection("train", session.data["train"], np.arange(20))]
    twin = session.fork()
    (before,) = session.evaluate(rows, of="loss", seed=0)
    with torch.no_grad():
        model[0].weight.zero_()
    assert twin.evaluate(rows, of="loss", seed=0)[0].tolist() == before.tolist()
