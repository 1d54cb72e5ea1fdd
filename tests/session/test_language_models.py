"""Real models and batches from transformers."""

from dataclasses import dataclass

import pytest
import torch
from torch.utils.data import DataLoader

import gradgap

from oracles import assert_untouched_and_true, seed_all, snapshot, true_numbers
from zoo import PAD, Language, sentences, token_loss

pytestmark = pytest.mark.filterwarnings(r"ignore:`gradient_checkpointing_\w+` is deprecated")


def causal_loss(model, batch):
    x, y = batch
    return token_loss(lambda x: model(x, attention_mask=x != PAD, use_cache=False).logits, (x, y))


def small_gpt2(reentrant, dropout):
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 12, "n_positions": 8, "n_embd": 8, "n_layer": 2, "n_head": 2}
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    model = GPT2LMHeadModel(GPT2Config(**sizes, **rates, bos_token_id=1, eos_token_id=1))
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    model.transformer.wte.requires_grad_(False)
    model.transformer.wpe.requires_grad_(False)
    data = {"train": sentences(20), "held_out": sentences(17, 1.0), "control": sentences(16)}
    return model.double().train(), data


def descend(model, optimizer, batch, look):
    optimizer.zero_grad()
    loss = causal_loss(model, batch)
    look()
    (loss.total / loss.count).backward()
    optimizer.step()


@pytest.mark.parametrize("reentrant", [True, False])
def test_gradient_checkpointing_behind_frozen_embeddings(reentrant):
    """transformers checkpoints in train mode only, so the oracle, in eval mode, does not."""

    def train(watch):
        model, data = small_gpt2(reentrant, dropout=0.0)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        look = watch(model, causal_loss, data, mode="train")
        descend(model, optimizer, data["train"], look)
        look()
        return snapshot(model, optimizer, model.config.to_dict())

    assert_untouched_and_true(train)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpoints_draw_the_same_dropout_as_the_forward_pass(reentrant):
    seed_all()
    model, data = small_gpt2(reentrant, dropout=0.3)
    before = snapshot(model)
    checkpointed = gradgap.measure(model, causal_loss, **data, mode="train")
    assert snapshot(model) == before
    model.gradient_checkpointing_disable()
    plain = gradgap.measure(model, causal_loss, **data, mode="train")
    assert checkpointed.scalars() == pytest.approx(plain.scalars(), rel=1e-9)


@dataclass(frozen=True, slots=True)
class Sentences:
    x: torch.Tensor
    y: torch.Tensor
    texts: list


@pytest.mark.parametrize("form", ["collated", "ready-made"])
@pytest.mark.parametrize("kind", ["dataclass", "BatchEncoding"])
def test_a_batch_keeps_its_type_and_its_strings_follow_their_rows(kind, form):
    from transformers import BatchEncoding

    def collate(examples):
        x, y = map(torch.stack, zip(*examples, strict=True))
        fields = {"x": x, "y": y, "texts": list(map(str, x.tolist()))}
        return Sentences(**fields) if kind == "dataclass" else BatchEncoding(fields)

    def loss_fn(model, batch):
        assert batch.texts == list(map(str, batch.x.tolist()))
        return token_loss(model, (batch.x, batch.y))

    def train(watch):
        model = Language().double()
        data = {"train": sentences(40), "held_out": sentences(21, 1.0), "control": sentences(19)}
        loaders = {
            name: DataLoader(list(zip(*columns, strict=True)), 16, True, collate_fn=collate)
            for name, columns in data.items()
        }
        ready = {name: gradgap.Batches(loader) for name, loader in loaders.items()}
        given = loaders if form == "collated" else ready
        look = watch(model, loss_fn, given, truth=lambda: true_numbers(model, token_loss, data))
        for batch in loaders["train"]:
            loss_fn(model, batch).total.backward()
        look()
        return snapshot(model, None, data)

    assert_untouched_and_true(train)
