"""Activation checkpointing changes no number. The zoo has more of it, held to both oracles."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import gradgap

import samples
from oracles import assert_true, assert_untouched_and_true, snapshot, true_numbers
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


def beside_a_flag(self, x):
    if self.training and self.use_checkpoint:
        x = checkpoint(self.block, x, use_reentrant=True)
    else:
        x = self.block(x)
    return F.dropout(x, 0.5, self.training)


def negated(self, x):
    if not self.use_checkpoint or not self.training:
        return self.block(x)
    return checkpoint(self.block, x, use_reentrant=False)


def in_a_variable(self, x):
    saving = self.training and getattr(self, "use_checkpoint", False)
    return checkpoint(self.block, x, use_reentrant=False) if saving else self.block(x)


def with_no_flag(self, x):
    if self.training:
        return checkpoint_sequential([self.block, nn.Identity()], 2, x, use_reentrant=False)
    return nn.Identity()(self.block(x))


def on_one_line_with_dropout(self, x):
    f, p = self.block, self.training
    return F.dropout(checkpoint(f, x, use_reentrant=False) if self.training else f(x), 0.5, p)


def with_noise_in_training(self, x):
    if self.training:
        return checkpoint(self.block, x + torch.randn_like(x), use_reentrant=False)
    return self.block(x)


def with_a_block_that_only_training_runs(self, x):
    return checkpoint(self.block, x, use_reentrant=False) if self.training else self.head(x)


def with_a_checkpoint_on_disk(self, x):
    if self.training and getattr(self, "checkpoint_dir", "runs"):
        raise AssertionError("this would save the model")
    return self.block(x)


@pytest.mark.parametrize(
    ("forward", "checkpointed"),
    [
        *((f, True) for f in (beside_a_flag, negated, in_a_variable, with_no_flag)),
        (on_one_line_with_dropout, True),
        (with_noise_in_training, False),
        (with_a_checkpoint_on_disk, False),
        (with_a_block_that_only_training_runs, False),
    ],
)
def test_eval_mode_keeps_checkpointing_and_nothing_else_of_training(forward, checkpointed):
    recomputed = []

    class Block(nn.Sequential):
        def forward(self, x):
            recomputed.append(torch._C._current_graph_task_id() != -1)
            return super().forward(x)

    inner = type("Inner", (nn.Module,), {"forward": forward, "use_checkpoint": True})()
    inner.block = Block(nn.Linear(6, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.Tanh())
    inner.head = nn.Linear(6, 3)
    model, data = nn.Sequential(nn.Linear(6, 6), inner).double(), samples.data_sets()
    truth = true_numbers(model, samples.loss_fn, data)
    assert not any(recomputed)
    inner.block[1].eval()
    assert_true(gradgap.measure(model, samples.loss_fn, **data, samples="all"), truth)
    assert any(recomputed) == checkpointed
    assert "training" not in vars(nn.Module)


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
def test_a_transformers_model_saves_no_more_for_backward_than_in_training():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=16, num_hidden_layers=3, attention_dropout=0.5, **sizes)
    model, saved = LlamaForCausalLM(config), []
    data = {name: (torch.randint(16, (8, 12)),) for name in ("train", "held_out")}

    def loss_fn(model, batch):
        own = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: own.append(1) or t, lambda t: t):
            loss = model(input_ids=batch[0], labels=batch[0]).loss
        saved.append(len(own))
        return loss

    plain = gradgap.measure(model, loss_fn, **data, samples="all")
    without = max(saved)
    model.gradient_checkpointing_enable()
    saved.clear()
    loss_fn(model, data["train"])
    kept = gradgap.measure(model, loss_fn, **data, samples="all")
    assert max(saved) == saved[0] < without / 3
    assert kept.cosine.value == pytest.approx(plain.cosine.value, abs=1e-6)
    assert kept.losses == pytest.approx(plain.losses)
