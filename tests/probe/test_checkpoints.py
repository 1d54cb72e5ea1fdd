"""Activation checkpointing changes no number. The zoo has more of it, held to both oracles."""

import pytest
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradgap

import samples
from oracles import assert_untouched_and_true, snapshot, true_numbers
from zoo import ZOO


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("reentrant", [True, False])
def test_a_block_counts_though_its_input_needs_no_gradient(reentrant):
    """Even ``backward()`` skips such a reentrant block, so the oracle has no checkpoint."""

    def loss_fn(model, batch):
        hidden = checkpoint(model[1:3], model[0](batch[0]), use_reentrant=reentrant)
        return samples.loss_fn(model[3], (hidden, batch[1]))

    def train(watch):
        model = nn.Sequential(nn.Linear(6, 6).requires_grad_(False), *samples.network()).double()
        data = samples.data_sets()
        look = watch(model, loss_fn, data, truth=lambda: true_numbers(model, samples.loss_fn, data))
        loss_fn(model, data["train"]).backward()
        look()
        return snapshot(model)

    assert_untouched_and_true(train)


@pytest.mark.parametrize("name", ["reentrant segments", "non-reentrant segments"])
def test_dropout_inside_a_checkpoint_gives_the_numbers_of_dropout_outside(name):
    def without_checkpoints(model, batch):
        return samples.loss_fn(nn.Sequential(model.stem, model.blocks), batch)

    model, data = ZOO[name].build()
    inside = gradgap.measure(model, samples.loss_fn, **data, mode="train")
    outside = gradgap.measure(model, without_checkpoints, **data, mode="train")
    assert inside.scalars() == pytest.approx(outside.scalars(), rel=1e-9)
    assert inside.cosine != gradgap.measure(model, samples.loss_fn, **data).cosine
