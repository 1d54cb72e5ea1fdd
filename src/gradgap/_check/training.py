"""Training and evaluating the standard model."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import nn

from gradgap._check.measures import RawValues
from gradgap._check.models import features, sequences
from gradgap._check.models.data import ModelData, SequenceData
from gradgap._check.models.pipeline import Budget, Pipeline
from gradgap._check.parts import Evaluation, Parts
from gradgap._check.readers.tables import Indices
from gradgap._errors import GradgapError
from gradgap._results.errors import RELATIVE_ERROR
from gradgap._training.objectives import mean_loss

_WARM_UP_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Trained:
    """A standard model after training."""

    data: ModelData
    pipeline: Pipeline
    model: nn.Module
    evaluation: Evaluation


class Ensemble(nn.Module):
    """The mean of several networks' outputs."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, *inputs: Any) -> torch.Tensor:
        return torch.stack([network(*inputs) for network in self.networks]).mean(dim=0)


def default_budget(data: ModelData, train_rows: int) -> Budget:
    """Return the budget of the standard model for this kind of data."""
    if isinstance(data, SequenceData):
        return sequences.default_budget(train_rows)
    return features.default_budget(data, train_rows)


def train(
    data: ModelData, parts: Parts, budget: Budget, seed: int, on_share: Callable[[float], None]
) -> Trained:
    """Train for a fixed number of steps, since early stopping would flatter the control."""
    pipeline: Pipeline
    if isinstance(data, SequenceData):
        pipeline = sequences.SequencePipeline(data, parts.train)
    else:
        is_relative = parts.measures.names[0] == RELATIVE_ERROR
        pipeline = features.FeaturePipeline(data, parts.train, logarithmic=is_relative)

    networks = []
    for repeat in range(budget.repeats):
        rng = np.random.default_rng([seed, repeat])
        torch.manual_seed(int(rng.integers(2**62)))
        networks.append(pipeline.new_model())
        for progress in _steps(pipeline, networks[-1], budget, rng):
            on_share((repeat + progress) / budget.repeats)
    model = networks[0] if len(networks) == 1 else Ensemble(networks)

    control, held_out = (raw_values(pipeline, model, r) for r in (parts.control, parts.held_out))
    if not all(
        np.isfinite(raw[name]).all() for raw in (control, held_out) for name in parts.measures.names
    ):
        raise GradgapError(
            "Training diverged, so there is nothing to score. Look for extreme values in the "
            "target, or try another --seed."
        )
    return Trained(data, pipeline, model, Evaluation(control, held_out))


@torch.no_grad()
def raw_values(pipeline: Pipeline, model: nn.Module, rows: Indices) -> RawValues:
    """Return each row's raw value in every measure."""
    batches = np.array_split(rows, math.ceil(len(rows) / pipeline.max_batch_size))
    found = [pipeline.raw_values(model, pipeline.batch(batch)) for batch in batches]
    return {name: np.concatenate([raw[name] for raw in found]) for name in found[0]}


def _steps(
    pipeline: Pipeline, model: nn.Module, budget: Budget, rng: np.random.Generator
) -> Iterator[float]:
    """Take each step, and yield the share that is done."""
    optimizer = pipeline.new_optimizer(model)
    batches = islice(_endless_batches(pipeline, budget.batch_size, rng), budget.steps)
    for step, rows in enumerate(batches):
        progress = (step + 0.5) / budget.steps
        _set_learning_rate(optimizer, progress)
        optimizer.zero_grad()
        mean_loss(pipeline.loss_fn(model, pipeline.batch(rows))).mean().backward()
        if pipeline.clipping:
            nn.utils.clip_grad_norm_(model.parameters(), pipeline.clipping)
        optimizer.step()
        yield progress
    optimizer.zero_grad()


def _endless_batches(
    pipeline: Pipeline, batch_size: int, rng: np.random.Generator
) -> Iterator[Indices]:
    while True:
        yield from pipeline.epoch(batch_size, rng)


def _set_learning_rate(optimizer: torch.optim.Optimizer, progress: float) -> None:
    """Warm up linearly, and then decay linearly to zero as ``progress`` reaches 1."""
    warm_up = progress / _WARM_UP_SHARE
    decay = (1 - progress) / (1 - _WARM_UP_SHARE)
    for param_group in optimizer.param_groups:
        param_group["lr"] = optimizer.defaults["lr"] * min(warm_up, decay)
