"""Small Fashion-MNIST images, ways to shift them, and a short monitored training on them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.functional import avg_pool2d

import gradgap
from gradgap._paper.data import fashion
from gradgap._paper.studies.training import Labelled, classification_loss, train_monitored

SIDE = 14
CLASSES = 10

SHIFTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "inverted": lambda pixels: 1 - pixels,
    "upside down": lambda pixels: pixels.flip(1),
    "noisy": lambda pixels: pixels + 0.5 * torch.randn_like(pixels),
}
"""The distribution shifts that the studies plant in held-out images."""

_BATCH_SIZE = 64


def load(data_dir: Path | None) -> Labelled:
    """Read Fashion-MNIST at 14 × 14 pixels, with values from 0 to 1."""
    images, classes = fashion.read(data_dir)
    parts = torch.from_numpy(images).split(5000)  # all at once would take much memory as floats
    small = torch.cat([avg_pool2d(part / 255, 2) for part in parts])
    return Labelled(small, torch.from_numpy(classes))


def disjoint_samples(data: Labelled, sizes: Sequence[int]) -> list[Labelled]:
    """Draw random data sets of these sizes, of which no two share a row. They are copies."""
    order = torch.randperm(len(data.labels))[: sum(sizes)]
    return [data.take(rows) for rows in order.split(list(sizes))]


def perceptron(width: int) -> nn.Module:
    """Build a classifier with one hidden layer of this width."""
    return nn.Sequential(
        nn.Flatten(), nn.Linear(SIDE * SIDE, width), nn.ReLU(), nn.Linear(width, CLASSES)
    )


def fit(model: nn.Module, data: Labelled, steps: int, **monitor_options: Any) -> "gradgap.Run":
    """Train on ``data`` under a ``Monitor`` that has these options, and return its run."""
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    rows_per_step = torch.randint(len(data.labels), (steps, _BATCH_SIZE))
    batches = map(data.take, rows_per_step)
    return train_monitored(model, classification_loss, optimizer, batches, **monitor_options)
