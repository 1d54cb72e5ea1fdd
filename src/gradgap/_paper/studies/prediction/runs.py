"""Trains each model of the grid, measures it on the way, and scores it at the end."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import torch
from torch import nn

import gradgap
from gradgap._errors import GradgapError
from gradgap._paper.studies.prediction.analysis import LOOKS
from gradgap._paper.studies.prediction.grid import LEVELS, MODELS, Material
from gradgap._paper.studies.study import Numbers, Report, rounded
from gradgap._training.loop import train
from gradgap._training.objectives import FACTORS, Batch

_DIGITS = 5


@dataclass(frozen=True)
class Setting:
    shares: int = 4
    """How many shares of pairs seen are tried, evenly spread from 30% to 90%."""
    steps: int = 600
    batch_size: int = 64
    learning_rate: float = 0.003
    rows: int = 8000
    """The most rows of a data set that a run uses. It trains on half."""
    samples: int = 512

    def __post_init__(self) -> None:
        for name, least in {"steps": 10, "batch_size": 1, "rows": 32, "samples": 8}.items():
            if (value := getattr(self, name)) < least:
                raise GradgapError(f"{name} is {value}. Pass {least} or more.")
        if not 1 <= self.shares <= 7:
            raise GradgapError(f"shares is {self.shares}. Pass a whole number from 1 to 7.")
        if not self.learning_rate > 0:
            raise GradgapError(f"learning_rate is {self.learning_rate}. Pass a number above 0.")


def run(setting: Setting, seed: int, data: Mapping[str, Material], report: Report) -> Numbers:
    """Every data set × model × share of pairs seen, each with rows and weights of its own."""
    seen_counts = np.linspace(3, 9, setting.shares).round().astype(int).tolist()
    grid = list(product(data, MODELS, seen_counts))
    runs = []
    for place, (name, kind, seen) in enumerate(grid):
        rng = np.random.default_rng([seed, place])
        parts = data[name].deal(seen, setting.rows, rng)
        torch.manual_seed(int(rng.integers(2**31)))
        model = MODELS[kind](parts["train"][0].shape[1:])
        found = follow(model, parts, setting, rng)
        runs.append({"data": name, "model": kind, "seen": seen / LEVELS} | found)
        report(len(runs) / len(grid))
    return {"runs": runs}


def follow(
    model: nn.Module, parts: Mapping[str, Batch], setting: Setting, rng: np.random.Generator
) -> Numbers:
    """Train once, measure on the way, and score at the end."""
    optimizer = torch.optim.Adam(model.parameters(), lr=setting.learning_rate, fused=True)
    drawn = rng.integers(len(parts["train"][0]), size=(setting.steps, setting.batch_size))
    stops = [round(share * setting.steps) for share in LOOKS.values()]
    found: Numbers = {}
    for look, (start, stop) in zip(LOOKS, pairwise([*stops, setting.steps]), strict=True):
        found[look] = _look(model, parts, setting.samples)
        rows = torch.from_numpy(drawn[start:stop])
        batches = ([column[each] for column in parts["train"]] for each in rows)
        train(model, FACTORS.loss_fn, optimizer, batches)
    control, held_out = _accuracies(model, parts, setting.rows)
    return found | {
        "accuracy": rounded(control, _DIGITS),
        "drop": rounded(control - held_out, _DIGITS),
    }


def _look(model: nn.Module, parts: Mapping[str, Batch], samples: int) -> Numbers:
    probe = gradgap.measure(
        model,
        FACTORS.loss_fn,
        train=parts["train"],
        held_out=parts["held_out"],
        control=parts["control"],
        samples=samples,
    )
    if probe.failure is not None or probe.control_cosine is None:
        raise GradgapError(f"A probe failed: {probe.failure} Pass a lower learning_rate.")
    # On as many rows as the probe drew, so that no predictor has more data than another.
    control, held_out = _accuracies(model, parts, samples)
    return {
        "cosine": rounded(probe.cosine.value, _DIGITS),
        "control_cosine": rounded(probe.control_cosine.value, _DIGITS),
        "resolved": [probe.cosine.resolved, probe.control_cosine.resolved],
        "loss_gap": rounded(probe.losses["held_out"] - probe.losses["control"], _DIGITS),
        "accuracy_gap": rounded(control - held_out, _DIGITS),
        "verdict": probe.verdict,
        "fired": list(probe.fired),
    }


def _accuracies(model: nn.Module, parts: Mapping[str, Batch], most_rows: int) -> list[float]:
    """The share of the control's rows with both labels right, and then of the held-out rows."""
    return [
        FACTORS.accuracy(model, [[column[:most_rows] for column in parts[name]]])[0]
        for name in ("control", "held_out")
    ]
