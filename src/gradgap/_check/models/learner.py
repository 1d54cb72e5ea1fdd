"""What training and scoring need to know of a task."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from gradgap._datasets.rows import Indices
from gradgap._training.objectives import Batch, LossFn


@dataclass(frozen=True)
class Budget:
    """How much is trained unless the user says otherwise."""

    model: str
    """In words."""
    steps: int
    batch_size: int
    probes: int
    repeats: int
    """Trainings of the model and of its twin, from different seeds."""
    samples: int = 2048
    """Rows of each part in a probe."""
    spanning: int = 256
    """Training rows whose gradients make the blind spot's span. Each takes a pass."""
    threads: int | None = None
    """One, for a model so small that more threads only wait for each other."""


class Learner(Protocol):
    """Holds the encoders and scalers, fitted on the training rows that it was made with."""

    loss_fn: LossFn
    widest_batch: int
    """The most rows that a probe or a scoring passes at once."""

    def batch(self, rows: ArrayLike) -> Batch: ...

    def model(self) -> nn.Module: ...

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer: ...

    def epoch(self, batch_size: int, rng: np.random.Generator) -> Iterator[Indices]:
        """The training rows once, in batches."""

    def scores(self, model: nn.Module, rows: Indices) -> dict[str, torch.Tensor]:
        """Per measure, a value for each row. Lower is better."""
