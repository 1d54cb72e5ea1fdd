"""Adapters from peft on a pretrained language model, with its own tokenizer's batches."""

import hashlib

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader

import gradgap

from oracles import assert_untouched_and_true, snapshot, true_numbers


def test_lora_on_a_pretrained_model(distilgpt2):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(distilgpt2)
    tokenizer.pad_token = tokenizer.eos_token
    animals = ["cat", "dog", "old fox", "bird", "horse", "big cow", "fish", "mouse"]
    texts = {
        name: [sentence.format(animal) for animal in animals]
        for name, sentence in [
            ("train", "The {} ran"),
            ("held_out", "Who saw a {}?"),
            ("control", "The {} slept"),
        ]
    }

    def collate(texts):
        return tokenizer(texts, padding=True, return_tensors="pt")

    def of_columns(model, columns):
        tokens, mask = columns
        logits, counted = model(tokens, attention_mask=mask).logits, mask[:, 1:].bool()
        total = F.cross_entropy(logits[:, :-1][counted], tokens[:, 1:][counted], reduction="sum")
        return gradgap.Sum(total, counted.sum())

    def loss_fn(model, batch):
        return of_columns(model, (batch.input_ids, batch.attention_mask))

    def train(watch):
        lora = LoraConfig(r=2, target_modules=["c_attn"], lora_dropout=0.1, fan_in_fan_out=True)
        model = get_peft_model(AutoModelForCausalLM.from_pretrained(distilgpt2), lora).train()
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=0.01)
        loaders = {name: DataLoader(rows, 8, collate_fn=collate) for name, rows in texts.items()}
        batches = {name: collate(rows) for name, rows in texts.items()}
        data = {name: (batch.input_ids, batch.attention_mask) for name, batch in batches.items()}

        def step():
            optimizer.zero_grad()
            loss = loss_fn(model, batches["train"])
            (loss.total / loss.count).backward()
            optimizer.step()

        step()  # until then, half of each adapter is zero, and the other half has no gradient
        watch(model, loss_fn, loaders, truth=lambda: true_numbers(model, of_columns, data))
        step()
        state = snapshot(model, optimizer)
        weights = state.pop("weights").values()  # a third of a gigabyte
        return state, [hashlib.sha256(bits).digest() for *_, bits in weights]

    assert_untouched_and_true(train, 1e-4)
