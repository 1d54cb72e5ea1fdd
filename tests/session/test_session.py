"""A session's gradients and values per row, against plain autograd."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gradgap._session import GramMatrix, Projection, Selection

import samples
from oracles import flat_gradient, snapshot
from zoo import ZOO, per_example_loss

ROWS = [np.array([5, 80, 2]), np.arange(10, 47), np.array([7])]


def select(session, rows=ROWS, name="train"):
    return [Selection(name, session.data[name], own) for own in rows]


def summed_gradients(model, columns, rows=ROWS):
    model = copy.deepcopy(model).eval()
    batches = ([column[own] for column in columns] for own in rows)
    return torch.stack([flat_gradient(per_example_loss(model, b).sum(), model) for b in batches])


def correct(model, batch):
    return model(batch[0]).argmax(1) == batch[1]


@pytest.mark.parametrize("loss_fn", [samples.loss_fn, per_example_loss])
def test_a_gram_matrix_holds_the_inner_products_of_the_selections_summed_gradients(loss_fn):
    model, data = samples.network(), samples.data_sets()
    session = samples.session(model, loss_fn, data, batch_size=16)
    gram, losses = session.gradients(select(session), GramMatrix, seed=0)
    gradients = summed_gradients(model, data["train"])
    assert gram.matrix == pytest.approx((gradients @ gradients.T).numpy(), rel=1e-10)
    per_row = per_example_loss(model, data["train"])
    assert [loss.loss for loss in losses] == pytest.approx([per_row[r].sum().item() for r in ROWS])
    assert [loss.count for loss in losses] == [3, 37, 1]


def test_a_consumer_is_told_which_rows_each_gradient_comes_from():
    class Recorder:
        def __init__(self, stream):
            self.sums = {}

        def add(self, index, rows, gradients, weight):
            flat = torch.cat([gradients[position].flatten() for position in sorted(gradients)])
            self.sums[index, tuple(rows)] = weight * flat

        def finish(self):
            pass

    model, data = samples.network(), samples.named_sets()
    session = samples.session(model, samples.loss_fn, data, batch_size=16)
    across_sources = np.arange(130, 170)
    recorder, _ = session.gradients(select(session, [ROWS[0], across_sources]), Recorder, seed=0)
    told = sorted(row for index, rows in recorder.sums if index == 1 for row in rows)
    assert told == across_sources.tolist()
    for (_, rows), found in recorder.sums.items():
        (truth,) = summed_gradients(model, samples.joined(data["train"]), [list(rows)])
        torch.testing.assert_close(found, truth)


def test_a_projection_keeps_inner_products_and_is_the_same_map_in_every_call():
    model, data = samples.network(), samples.data_sets()
    session = samples.session(model, samples.loss_fn, data, batch_size=16)
    project = partial(Projection, width=512, seed=3)
    vectors = session.gradients(select(session), project, seed=0)[0].vectors
    gradients = summed_gradients(model, data["train"]).numpy()
    lengths = np.linalg.norm(gradients, axis=1)
    errors = (vectors @ vectors.T - gradients @ gradients.T) / np.outer(lengths, lengths)
    assert abs(errors).max() < 4 * np.sqrt(2 / 512)

    together = session.gradients(select(session, [np.concatenate(ROWS)]), project, seed=1)[0]
    assert together.vectors[0] == pytest.approx(vectors.sum(axis=0), abs=1e-9)


@pytest.mark.parametrize("loss_fn", [samples.loss_fn, per_example_loss])
def test_evaluate_gives_each_rows_loss_and_metric_in_the_order_asked_for(loss_fn):
    model, data = ZOO["batch norm and dropout"].build()
    session = samples.session(model, loss_fn, data, metric=correct, batch_size=16)
    before = snapshot(model)
    losses = session.evaluate(select(session), of="loss", seed=0)
    metrics = session.evaluate(select(session), of="metric", seed=0)
    assert snapshot(model) == before

    x, y = data["train"]
    logits = model.eval()(x).detach()
    for rows, loss, metric in zip(ROWS, losses, metrics, strict=True):
        assert loss == pytest.approx(F.cross_entropy(logits, y, reduction="none")[rows].numpy())
        assert metric.tolist() == (logits.argmax(1) == y)[rows].tolist()


def test_progress_counts_every_row_once():
    session = samples.session(
        samples.network(), samples.loss_fn, samples.data_sets(), batch_size=16
    )
    told = []
    work = partial(session.gradients, select(session), GramMatrix, seed=0)
    session.attempt(work, step=0, on_progress=lambda *counts: told.append(counts))
    assert told == [(3, 41), (16, 41), (28, 41), (40, 41), (41, 41)]
