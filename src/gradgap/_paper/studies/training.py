"""The pieces of training that several studies share."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import gradgap
from gradgap._paper.studies.study import OnProgress
from gradgap._training.loop import train
from gradgap._training.objectives import Batch, LossFn


class Labelled(NamedTuple):
    """Inputs with one class label each. As a tuple of tensors, it is a data set for gradgap."""

    inputs: Tensor
    labels: Tensor

    def take(self, rows: NDArray[np.intp] | Tensor) -> "Labelled":
        """Return a copy of the rows at these indices."""
        return Labelled(self.inputs[rows], self.labels[rows])


def concatenate(parts: Iterable[Labelled]) -> Labelled:
    """Join several data sets into one."""
    inputs, labels = zip(*parts, strict=True)
    return Labelled(torch.cat(inputs), torch.cat(labels))


def classification_loss(model: nn.Module, batch: Batch) -> Tensor:
    """Return the mean cross-entropy on a batch of inputs and labels."""
    inputs, labels = batch
    return cross_entropy(model(inputs), labels)


@torch.no_grad()
def accuracy(model: nn.Module, data: Labelled) -> float:
    """Return the share of rows that the model classifies correctly."""
    predicted = model(data.inputs).argmax(dim=1)
    return float((predicted == data.labels).float().mean())


def count_parameters(model: nn.Module) -> int:
    """Return the total number of values in the model's parameters."""
    return sum(parameter.numel() for parameter in model.parameters())


def clipped_adam(model: nn.Module) -> torch.optim.Adam:
    """Return an Adam optimizer that clips the gradient to a norm of 1 before each step."""

    def clip(*_: object) -> None:
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    optimizer.register_step_pre_hook(clip)
    return optimizer


def with_rate_schedule(
    batches: Iterator[Batch],
    optimizer: torch.optim.Optimizer,
    *,
    rate: float,
    steps: int,
    on_progress: OnProgress,
) -> Iterator[Batch]:
    """Yield ``steps`` of the batches, and set the optimizer's learning rate before each.

    The rate is constant for the first half of the steps, and then falls linearly to zero.
    """
    for step in range(steps):
        done = step / steps
        optimizer.param_groups[0]["lr"] = rate * min(1, 2 * (1 - done))
        on_progress(done)
        yield next(batches)


def train_monitored(
    model: nn.Module,
    loss_fn: LossFn,
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Batch],
    **monitor_options: Any,
) -> "gradgap.Run":
    """Train under a ``Monitor`` that has these options, and return its run.

    A failed probe raises an error, since a study would otherwise count it as finding nothing.
    """
    with tempfile.TemporaryDirectory() as folder:
        options = monitor_options | {"out": folder}
        train(model, loss_fn, optimizer, batches, monitor_options=options)
        run = gradgap.load(folder)
    assert isinstance(run, gradgap.Run)
    for probe in run.probes:
        if probe.failure:
            raise gradgap.GradgapError(f"The probe at step {probe.step} failed: {probe.failure}")
    return run
