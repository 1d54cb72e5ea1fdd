"""What the planted studies share: small Fashion-MNIST images, shifts of them, and a short run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.functional import avg_pool2d, cross_entropy

import gradgap
from gradgap._paper.data import fashion
from gradgap._paper.studies.where.common import monitored

Images = tuple[torch.Tensor, torch.Tensor]
"""Rows × 14 × 14 pixels from 0 to 1, and each row's class."""

SIDE, CLASSES, ROWS = 14, 10, 70_000

SHIFTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "inverted": lambda pixels: 1 - pixels,
    "upside down": lambda pixels: pixels.flip(1),
    "noisy": lambda pixels: pixels + 0.5 * torch.randn_like(pixels),
}

_BATCH_SIZE = 64


def load(data_dir: Path | None) -> Images:
    images, classes = fashion.read(data_dir)
    parts = torch.from_numpy(images).split(5000)
    return torch.cat([avg_pool2d(part / 255, 2) for part in parts]), torch.from_numpy(classes)


def deal(data: Images, sizes: Sequence[int]) -> list[Images]:
    """Data sets of these sizes, drawn at random, of which no two share a row. They are copies."""
    order = torch.randperm(len(data[1]))[: sum(sizes)]
    return [(data[0][rows], data[1][rows]) for rows in order.split(list(sizes))]


def perceptron(width: int) -> nn.Module:
    layers = nn.Linear(SIDE * SIDE, width), nn.ReLU(), nn.Linear(width, CLASSES)
    return nn.Sequential(nn.Flatten(), *layers)


def watched(model: nn.Module, rows: Images, steps: int, **probing: Any) -> "gradgap.Run":
    """Train on ``rows`` under a Monitor that has these options."""
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    chosen = torch.randint(len(rows[1]), (steps, _BATCH_SIZE))
    batches = ((rows[0][each], rows[1][each]) for each in chosen)
    return monitored(model, _loss, optimizer, batches, probing)


@torch.no_grad()
def accuracy(model: nn.Module, rows: Images) -> float:
    return float((model(rows[0]).argmax(dim=1) == rows[1]).float().mean())


def _loss(model: nn.Module, batch: Sequence[torch.Tensor]) -> torch.Tensor:
    return cross_entropy(model(batch[0]), batch[1])
