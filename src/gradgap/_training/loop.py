"""The one training loop. It uses gradgap as any user would."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

import gradgap
from gradgap._training.objectives import LossFn, mean


def train(
    model: nn.Module,
    loss_fn: LossFn,
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Sequence[torch.Tensor]],
    *,
    probing: Mapping[str, Any] | None,
) -> None:
    """Take a step per batch. ``probing`` holds a Monitor's options, if one is to watch."""
    with ExitStack() as stack:
        monitor = None
        if probing is not None:
            monitor = stack.enter_context(gradgap.Monitor(model, loss_fn, **probing))
        for batch in batches:
            optimizer.zero_grad()
            mean(loss_fn(model, batch)).backward()
            optimizer.step()
            if monitor is not None:
                monitor.step()
