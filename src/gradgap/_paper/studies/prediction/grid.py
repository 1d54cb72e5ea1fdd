"""Trains a grid of data sets and models, measures each on the way, and scores it at the end.

Every row has two labels, a class and a colour, and a model predicts both. The held-out rows have
pairs of them that training lacks. Inputs have the shape (rows, channels, height, width).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import one_hot

import gradgap
from gradgap._errors import GradgapError
from gradgap._paper.data import fashion
from gradgap._paper.experiments.models.branches import Branches, halves, shape_and_colour
from gradgap._paper.experiments.models.classifiers import Classifier, dense
from gradgap._paper.studies.prediction.analysis import STAGES
from gradgap._paper.studies.study import Numbers, OnProgress, rounded
from gradgap._training.colours import Labels, paint
from gradgap._training.loop import train
from gradgap._training.objectives import FACTORS, Batch

_LEVELS = 10
"""The number of classes, and of colours."""
_WIDTH = 64
_DIGITS = 5


@dataclass(frozen=True)
class Setting:
    """The options of this study."""

    shares: int = 4
    """How many shares of pairs seen are tried, evenly spread from 30% to 90%."""
    steps: int = 600
    batch_size: int = 64
    learning_rate: float = 0.003
    rows: int = 8000
    """The most rows of a data set that one model uses. It trains on half of them."""
    samples: int = 512
    """The number of rows per data set in each probe."""

    def __post_init__(self) -> None:
        for name, least in {"steps": 10, "batch_size": 1, "rows": 32, "samples": 8}.items():
            value = getattr(self, name)
            if value < least:
                raise GradgapError(f"{name} is {value}. Pass {least} or more.")
        if not 1 <= self.shares <= 7:
            raise GradgapError(f"shares is {self.shares}. Pass a whole number from 1 to 7.")
        if not self.learning_rate > 0:
            raise GradgapError(f"learning_rate is {self.learning_rate}. Pass a number above 0.")


@dataclass(frozen=True, eq=False)
class UncolouredData:
    """A data set whose rows have a class, and get their colour when it is split."""

    classes: Labels
    grey: NDArray[np.float32] | None
    """Square images with values in [−0.5, 0.5]. Without them, the input is both labels, one-hot."""

    def split(self, seen: int, most_rows: int, rng: np.random.Generator) -> dict[str, Batch]:
        """Colour a quarter of the rows for ``held_out``, another for ``control``, and the rest.

        Train and control get the pairs with (colour − class) mod 10 < ``seen``.
        """
        rows = rng.permutation(len(self.classes))[:most_rows]
        quarter = len(rows) // 4
        held_out, control, train = np.split(rows, [quarter, 2 * quarter])
        return {
            "train": self._colour(train, rng.integers(seen, size=len(train))),
            "held_out": self._colour(held_out, rng.integers(seen, _LEVELS, size=len(held_out))),
            "control": self._colour(control, rng.integers(seen, size=len(control))),
        }

    def _colour(self, rows: Labels, offsets: Labels) -> Batch:
        classes = self.classes[rows]
        colours = (classes + offsets) % _LEVELS
        labels = [torch.from_numpy(classes), torch.from_numpy(colours)]
        if self.grey is None:
            # The two one-hot vectors form an image with one channel and a height of 2.
            inputs = one_hot(torch.stack(labels, dim=1), _LEVELS)[:, None].float()
        else:
            painted = paint(self.grey[rows].reshape(len(rows), -1), colours)
            inputs = torch.from_numpy(painted).unflatten(2, self.grey.shape[1:])
        return inputs, *labels


def load(data_dir: Path | None) -> dict[str, UncolouredData]:
    """Return the grid's three data sets: digits, Fashion-MNIST at 7 × 7, and bare labels."""
    digits = load_digits()
    digit_images = (digits.images / 16 - 0.5).astype(np.float32)
    fashion_images, fashion_classes = fashion.read_small(data_dir, 7)
    return {
        "digits": UncolouredData(digits.target.astype(np.int64), digit_images),
        "fashion": UncolouredData(fashion_classes, fashion_images),
        "one-hot": UncolouredData(np.arange(len(fashion_classes)) % _LEVELS, None),
    }


def _fully_connected(shape: torch.Size, hidden_layers: int) -> Classifier:
    widths = [prod(shape)] + [_WIDTH] * hidden_layers
    return Classifier(nn.Sequential(nn.Flatten(), *dense(*widths)), widths[-1], _LEVELS)


def _convolutional(shape: torch.Size) -> Classifier:
    channels, height, width = shape
    body = nn.Sequential(nn.Conv2d(channels, 8, 3, padding=1), nn.ReLU(), nn.Flatten())
    body.extend(dense(8 * height * width, _WIDTH))
    return Classifier(body, _WIDTH, _LEVELS)


def _branch_per_factor(shape: torch.Size) -> Branches:
    separate = shape_and_colour if shape[0] > 1 else _separate_labels
    return Branches(torch.ones(1, *shape), separate, layers=1, width=_WIDTH, levels=_LEVELS)


def _separate_labels(labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return halves(labels.flatten(1))


MODELS: dict[str, Callable[[torch.Size], nn.Module]] = {
    "linear": partial(_fully_connected, hidden_layers=0),
    "shallow": partial(_fully_connected, hidden_layers=1),
    "deep": partial(_fully_connected, hidden_layers=3),
    "cnn": _convolutional,
    "branches": _branch_per_factor,
}
"""Each builds a model for inputs of a given shape."""


def run(
    setting: Setting, seed: int, data: Mapping[str, UncolouredData], on_progress: OnProgress
) -> Numbers:
    """Train every data set × model × share of pairs seen, each with its own rows and weights."""
    seen_counts = np.linspace(3, 9, setting.shares).round().astype(int).tolist()
    grid = list(product(data, MODELS, seen_counts))
    results = []
    for index, (data_name, model_name, seen) in enumerate(grid):
        rng = np.random.default_rng([seed, index])
        parts = data[data_name].split(seen, setting.rows, rng)
        torch.manual_seed(int(rng.integers(2**31)))
        model = MODELS[model_name](parts["train"][0].shape[1:])
        configuration = {"data": data_name, "model": model_name, "seen": seen / _LEVELS}
        results.append(configuration | train_and_measure(model, parts, setting, rng))
        on_progress(len(results) / len(grid))
    return {"runs": results}


def train_and_measure(
    model: nn.Module, parts: Mapping[str, Batch], setting: Setting, rng: np.random.Generator
) -> Numbers:
    """Train one model, measure it at the start of each stage, and score it at the end."""
    optimizer = torch.optim.Adam(model.parameters(), lr=setting.learning_rate, fused=True)
    rows_per_step = rng.integers(len(parts["train"][0]), size=(setting.steps, setting.batch_size))
    starts = [round(share * setting.steps) for share in STAGES.values()]
    ends = [*starts[1:], setting.steps]

    def batch(step: int) -> Batch:
        rows = torch.from_numpy(rows_per_step[step])
        return [column[rows] for column in parts["train"]]

    result: Numbers = {}
    for stage, start, end in zip(STAGES, starts, ends, strict=True):
        result[stage] = _measure(model, parts, setting.samples)
        train(model, FACTORS.loss_fn, optimizer, map(batch, range(start, end)))
    control = _accuracy(model, parts["control"], setting.rows)
    held_out = _accuracy(model, parts["held_out"], setting.rows)
    result["accuracy"] = rounded(control, _DIGITS)
    result["drop"] = rounded(control - held_out, _DIGITS)
    return result


def _measure(model: nn.Module, parts: Mapping[str, Batch], samples: int) -> Numbers:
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
    # Accuracy uses as many rows as the probe drew, so that no predictor has more data than another.
    control = _accuracy(model, parts["control"], samples)
    held_out = _accuracy(model, parts["held_out"], samples)
    return {
        "cosine": rounded(probe.cosine.value, _DIGITS),
        "control_cosine": rounded(probe.control_cosine.value, _DIGITS),
        "resolved": [probe.cosine.resolved, probe.control_cosine.resolved],
        "loss_gap": rounded(probe.losses["held_out"] - probe.losses["control"], _DIGITS),
        "accuracy_gap": rounded(control - held_out, _DIGITS),
        "verdict": probe.verdict,
        "fired": list(probe.fired),
    }


def _accuracy(model: nn.Module, data: Batch, most_rows: int) -> float:
    batch = [column[:most_rows] for column in data]
    both_labels_right, _ = FACTORS.accuracy(model, [batch])
    return both_labels_right
