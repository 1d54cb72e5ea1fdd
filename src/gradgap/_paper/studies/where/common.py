"""A run that hands back its probes, and how the four studies sum up what it found."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
from torch import nn

import gradgap
from gradgap._paper.experiments import drawing
from gradgap._paper.studies.study import spread
from gradgap._training.loop import train
from gradgap._training.objectives import LossFn

PLANTED, OTHER = drawing.RED, drawing.BLUE


def monitored(
    model: nn.Module,
    loss_fn: LossFn,
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Sequence[torch.Tensor]],
    probing: Mapping[str, Any],
) -> "gradgap.Run":
    """A failed probe is an error here: its silence would count as nothing found."""
    with tempfile.TemporaryDirectory() as folder:
        train(model, loss_fn, optimizer, batches, monitor_options={**probing, "out": folder})
        run = gradgap.load(folder)
    for probe in run.probes:
        if probe.failure:
            raise gradgap.GradgapError(f"The probe at step {probe.step} failed: {probe.failure}")
    return run


def known_spread(values: Iterable[float | None], form: str = ".2f") -> str:
    """Like ``spread``, of the values that are defined.

    >>> known_spread([0.5, None]), known_spread([None])
    ('0.50', '-')
    """
    known = [value for value in values if value is not None]
    return spread(known, form) if known else "-"


def known_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
