"""Training and scoring the standard model, and a twin that also gets half of the held-out rows."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from gradgap._check.models import features, sequences
from gradgap._check.models.data import ModelData, SequenceData
from gradgap._check.models.pipeline import Budget, Pipeline
from gradgap._check.monitoring import Monitoring
from gradgap._check.readers.tables import Indices
from gradgap._check.splitting import Partition
from gradgap._errors import GradgapError
from gradgap._results.implicit_bias import BlindSpot
from gradgap._training.objectives import mean_loss

_WARM_UP_SHARE = 0.05

RowErrors = dict[str, NDArray[np.float64]]
"""For each measure, the errors of shape [repeats, all rows], with NaN for rows not scored."""


@dataclass(frozen=True, eq=False)
class ModelAndTwin:
    """What was measured on the trained model and on its twin."""

    model_errors: RowErrors
    twin_errors: RowErrors
    blind_spot: BlindSpot | str
    """That of the model's first training, or the reason why it could not be measured."""


def default_budget(data: ModelData, train_rows: int) -> Budget:
    """Return the budget of the standard model for this kind of data."""
    if isinstance(data, SequenceData):
        return sequences.default_budget(train_rows)
    return features.default_budget(data, train_rows)


def fit_pipeline(data: ModelData, train: Indices) -> Pipeline:
    """Return the pipeline of the standard model for this kind of data, fitted to ``train``."""
    if isinstance(data, SequenceData):
        return sequences.SequencePipeline(data, train)
    return features.FeaturePipeline(data, train)


def train_model_and_twin(
    data: ModelData,
    partition: Partition,
    budget: Budget,
    *,
    seed: int,
    out: Path,
    on_step: Callable[[], None],
) -> ModelAndTwin:
    """Train both ``budget.repeats`` times, and score each on the rows that it has not seen.

    The model's first training is probed, and stored as a run in the folder ``out``.
    """
    model_pipeline = fit_pipeline(data, partition.train)
    twin_pipeline = fit_pipeline(data, np.union1d(partition.train, partition.added))
    unseen_by_model = np.union1d(partition.control, partition.held_out)
    unseen_by_twin = np.union1d(partition.control, partition.scored)
    model_errors = []
    twin_errors = []
    row_count = len(partition.clusters)

    with _torch_threads(budget.threads), torch.random.fork_rng(devices=[]):
        for repeat in range(budget.repeats):
            monitoring = None
            if repeat == 0:
                monitoring = Monitoring(model_pipeline, partition, budget, seed, out)
            model = _train(model_pipeline, budget, [seed, repeat], on_step, monitoring)
            model_errors.append(_score(model_pipeline, model, unseen_by_model, row_count))
            if monitoring is not None:
                blind_spot = monitoring.blind_spot(model)

            twin = _train(twin_pipeline, budget, [seed, repeat], on_step)
            twin_errors.append(_score(twin_pipeline, twin, unseen_by_twin, row_count))
    return ModelAndTwin(_concatenate(model_errors), _concatenate(twin_errors), blind_spot)


def _train(
    pipeline: Pipeline,
    budget: Budget,
    seed: list[int],
    on_step: Callable[[], None],
    monitoring: Monitoring | None = None,
) -> nn.Module:
    """Train a new model for a fixed number of steps. Early stopping would flatter the control."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(int(rng.integers(2**62)))
    model = pipeline.new_model()
    optimizer = pipeline.new_optimizer(model)
    batches = islice(_endless_batches(pipeline, budget.batch_size, rng), budget.steps)

    with ExitStack() as stack:
        callbacks = [on_step]
        if monitoring is not None:
            callbacks.append(stack.enter_context(monitoring.attach(model)))
        for step, rows in enumerate(batches):
            _set_learning_rate(optimizer, progress=(step + 0.5) / budget.steps)
            optimizer.zero_grad()
            mean_loss(pipeline.loss_fn(model, pipeline.batch(rows))).backward()
            optimizer.step()
            for callback in callbacks:
                callback()
    return model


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


@torch.no_grad()
def _score(pipeline: Pipeline, model: nn.Module, rows: Indices, row_count: int) -> RowErrors:
    """Return the model's errors on ``rows``, as one repeat."""
    errors: RowErrors = {}
    for batch_rows in np.array_split(rows, math.ceil(len(rows) / pipeline.max_batch_size)):
        for measure, values in pipeline.errors(model, batch_rows).items():
            if not values.isfinite().all():
                raise GradgapError(
                    "Training diverged, so there is nothing to score. Look for extreme values in "
                    "the target, or try another --seed."
                )
            if measure not in errors:
                errors[measure] = np.full((1, row_count), np.nan)
            errors[measure][0, batch_rows] = values.numpy()
    return errors


def _concatenate(repeats: list[RowErrors]) -> RowErrors:
    return {
        measure: np.concatenate([errors[measure] for errors in repeats]) for measure in repeats[0]
    }


@contextmanager
def _torch_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    if count is not None:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
