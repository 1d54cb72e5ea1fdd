"""A run that hands back its probes, and how the four studies store and draw what it found."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import nn

import gradgap
from gradgap._experiments.objectives import LossFn
from gradgap._experiments.studies.study import spread
from gradgap._experiments.training import train

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
PLANTED, OTHER, GREY = "#D55E00", "#0072B2", "#777777"


def monitored(
    model: nn.Module,
    loss_fn: LossFn,
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Sequence[torch.Tensor]],
    probing: Mapping[str, Any],
) -> "gradgap.Run":
    """A failed probe is an error here: its silence would count as nothing found."""
    with tempfile.TemporaryDirectory() as folder:
        train(model, loss_fn, optimizer, batches, probing={**probing, "out": folder})
        run = gradgap.load(folder)
    for probe in run.probes:
        if probe.failure:
            raise gradgap.GradgapError(f"The probe at step {probe.step} failed: {probe.failure}")
    return run


def rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")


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


def panels(count: int, *, height: float = 3.6, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(max(3.9 * count, 7), height), layout="constrained")
    row = list(figure.subplots(1, count, sharey=sharey, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#EEEEEE")
        axes.set_axisbelow(True)
    return figure, row


def legend(figure: Figure) -> None:
    """One for all panels, with each label once."""
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        list(handles.values()), list(handles), loc="outside lower center", ncols=3, frameon=False
    )
