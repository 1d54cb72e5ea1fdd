"""Trains a classifier with an output per factor, under a Monitor."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import gradgap

Columns = Sequence[torch.Tensor]
"""The inputs, and then a column of labels per factor."""

_BATCH_SIZE = 128
_SAMPLES = 512


def loss_fn(model: nn.Module, batch: Columns) -> torch.Tensor:
    inputs, *labels = batch
    pairs = zip(model(inputs), labels, strict=True)
    return torch.stack([cross_entropy(logits, label) for logits, label in pairs]).sum()


@torch.no_grad()
def accuracy(model: nn.Module, data: Columns) -> float:
    """The share of rows with every factor right."""
    inputs, *labels = data
    pairs = zip(model(inputs), labels, strict=True)
    right = torch.stack([logits.argmax(dim=1) == label for logits, label in pairs])
    return right.all(dim=0).double().mean().item()


def train(
    model: nn.Module,
    data: Mapping[str, Columns],
    *,
    steps: int,
    every: int,
    seed: int,
    out: Path,
    on_step: Callable[[], None],
) -> "gradgap.Run":
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    generator = torch.Generator().manual_seed(seed)
    with gradgap.Monitor(
        model,
        loss_fn,
        train=data["train"],
        held_out=data["held_out"],
        control=data["control"],
        samples=_SAMPLES,
        every=every,
        seed=seed,
        out=out,
    ) as monitor:
        for _ in range(steps):
            rows = torch.randint(len(data["train"][0]), (_BATCH_SIZE,), generator=generator)
            optimizer.zero_grad()
            loss_fn(model, [column[rows] for column in data["train"]]).backward()
            optimizer.step()
            monitor.step()
            on_step()
    return monitor.run
