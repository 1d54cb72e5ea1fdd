"""A plain training loop, which uses gradgap through its public names as any user would."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

import gradgap
from gradgap._training.objectives import LossFn, mean_loss


def train(
    model: nn.Module,
    loss_fn: LossFn,
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Sequence[torch.Tensor]],
    *,
    monitor_options: Mapping[str, Any] | None = None,
) -> None:
    """Take one optimizer step per batch, under a ``Monitor`` if its options are given."""
    with ExitStack() as stack:
        monitor = None
        if monitor_options is not None:
            monitor = stack.enter_context(gradgap.Monitor(model, loss_fn, **monitor_options))
        for batch in batches:
            optimizer.zero_grad()
            mean_loss(loss_fn(model, batch)).backward()
            optimizer.step()
            if monitor is not None:
                monitor.step()
