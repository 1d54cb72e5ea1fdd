"""What training needs from a standard model: its pipeline, and how long to train it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from gradgap._check.readers.tables import Indices
from gradgap._training.objectives import Batch, LossFn


@dataclass(frozen=True)
class Budget:
    """How much a check trains and probes."""

    model: str
    """The model in words, such as "a small residual network"."""
    steps: int
    batch_size: int
    probes: int
    """The probes after the one at step 0."""
    repeats: int
    """How often the model and its twin are trained, each time from another seed."""
    samples: int = 2048
    """The rows that a probe draws from each data set."""
    blind_spot_rows: int = 256
    """The training rows whose gradients span the blind spot's subspace. Each takes a pass."""
    threads: int | None = None
    """Torch's threads, or ``None`` for its default. A tiny model is fastest on one."""


class Pipeline(Protocol):
    """A standard model with its preprocessing, which is fitted to one set of training rows."""

    loss_fn: LossFn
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

    def errors(self, model: nn.Module, rows: Indices) -> dict[str, torch.Tensor]:
        """Return each row's error by each measure, the coarsest measure first."""
