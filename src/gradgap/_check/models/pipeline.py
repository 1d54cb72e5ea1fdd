"""What training needs from a standard model: its pipeline, and how long to train it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from gradgap._check.readers.tables import Indices
from gradgap._evidence import Floats
from gradgap._training.objectives import Batch, LossFn


@dataclass(frozen=True)
class Budget:
    """How much a check trains and probes."""

    model: str
    """The model in words, such as "a small residual network"."""
    steps: int
    batch_size: int
    repeats: int = 1
    """How many networks are trained, each from another seed. The model is their mean."""
    twin_steps: int | None = None
    """The steps of each twin, if ``diagnose`` is not to choose them."""
    samples: int = 2048
    """The rows that a probe draws from each data set."""
    blind_spot_rows: int = 256
    """The training rows whose gradients span the blind spot's subspace. Each takes a pass."""
    threads: int | None = None
    """Torch's threads, or ``None`` for its default. A tiny model is fastest on one."""


class Pipeline(Protocol):
    """A standard model with its preprocessing, which is fitted to one set of training rows."""

    loss_fn: LossFn
    clipping: float
    """The largest norm of a gradient in training, or 0 for no limit."""
    max_batch_size: int
    """The most rows to pass through the model at once when probing or scoring."""

    def batch(self, rows: ArrayLike) -> Batch:
        """Encode any rows of the data."""

    def new_model(self) -> nn.Module:
        """Create an untrained model, drawing its weights from torch's global generator."""

    def new_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        """Create the optimizer, with the peak learning rate as its default."""

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[Indices]:
        """Yield the training rows once, shuffled and in batches."""

    def raw_values(self, model: nn.Module, batch: Batch, /) -> dict[str, Floats]:
        """Return each row's raw value in every measure of the task."""
