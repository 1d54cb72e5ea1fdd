"""A batch's mean gives each row's loss: the one that the row has alone, and in few passes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gradgap._session import Batch, Selection

import samples
from zoo import PAD, ZOO, Animal, Language, sentences

WEIGHTS = torch.tensor([1.0, 3.0, 9.0], dtype=torch.float64)


def token_losses(model, batch):
    return F.cross_entropy(model(batch[0]).transpose(1, 2), batch[1], reduction="none")


def masked_mean(model, batch):
    mask = batch[1] != PAD
    return (token_losses(model, batch) * mask).sum() / mask.sum()


def time_first(model, batch):
    logits = model(batch[0]).transpose(0, 1).flatten(0, 1)
    return F.cross_entropy(logits, batch[1].T.flatten(), ignore_index=PAD)


def of_network(loss):
    return Animal(samples.network, lambda model, batch: loss(model(batch[0]), batch[1]))


IN_ONE_PASS = {
    name: ZOO[name]
    for name in ("lstm with a token mean", "class weights", "a weight penalty", "tied weights")
} | {
    "a module": of_network(nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.0)),
    "by hand": of_network(lambda z, y: (z[:, 0] - y).abs().mean()),
    "two terms": of_network(
        lambda z, y: F.cross_entropy(z, y) + 0.5 * F.mse_loss(z[:, 0], 1.0 * y.double())
    ),
    "a sum over its length": of_network(lambda z, y: (z[:, 1] - y).square().sum() / len(y)),
    "a masked mean": Animal(Language, masked_mean, sentences),
}
ROW_BY_ROW = {
    "time first": Animal(Language, time_first, sentences),
    "a root of a mean": of_network(lambda z, y: (z[:, 0] - y).square().mean().sqrt()),
    "a dot product": of_network(lambda z, y: z[:, 0] @ z[:, 1] / len(y)),
}


@pytest.mark.parametrize("name", IN_ONE_PASS | ROW_BY_ROW)
def test_each_row_gets_the_loss_that_it_has_alone(name):
    animal = (IN_ONE_PASS | ROW_BY_ROW)[name]
    model, data = animal.build()
    calls = []

    def loss_fn(model, batch):
        calls.append(len(batch[0]))
        return animal.loss_fn(model, batch)

    session = samples.session(model, loss_fn, data, batch_size=8)
    rows = np.arange(88)[::-1].copy()
    (found,) = session.evaluate(
        [Selection("train", session.data["train"], rows)], of="loss", seed=0
    )
    model.eval()
    alone = [animal.mean_loss(model, [c[[row]] for c in data["train"]]).item() for row in rows]
    assert found == pytest.approx(alone, rel=1e-9)
    assert (len(calls) < 25) == (name in IN_ONE_PASS)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.first, self.second = nn.Linear(6, 8), nn.Linear(8, 3), nn.Linear(8, 3)

    def forward(self, x):
        features = self.body(x).relu_()
        return self.first(features) + self.second(features)


def test_the_last_layer_is_every_head_and_its_vectors_are_the_rows_own():
    model, data = TwoHeads().double(), samples.data_sets()
    session = samples.session(model, samples.loss_fn, data)
    train = session.data["train"]
    layers = session.last_layers(Batch("train", train.parts[0], np.arange(8), 0))
    assert layers == [model.first, model.second]

    views = session.row_vectors([Selection("train", train, np.arange(60))], layers, seed=0)
    x, y = (column[:60] for column in data["train"])
    features = model.body(x).relu().detach()
    assert views["features"][:, :8] == pytest.approx(features.numpy(), abs=1e-6)
    slopes = model(x).softmax(1).detach() - F.one_hot(y, 3)
    exact = F.normalize((slopes[:, :, None] * features[:, None]).flatten(1))
    projected = F.normalize(torch.from_numpy(views["gradients"]).double())
    assert (projected @ projected.T - exact @ exact.T).abs().mean() < 0.15


def test_without_a_last_layer_each_row_has_its_whole_gradient():
    session = samples.session(samples.network(), samples.loss_fn, samples.data_sets())
    rows = Selection("train", session.data["train"], np.array([3, 5, 3]))
    views = session.row_vectors([rows], [], seed=0)
    first, other, again = views.pop("gradients").tolist()
    assert first == again != other
    assert not views
