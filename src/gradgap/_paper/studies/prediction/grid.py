"""The data sets and models of the grid. Inputs are rows × channels × height × width."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import one_hot

from gradgap._paper.data import fashion
from gradgap._paper.experiments.models.branches import Branches, halves, shape_and_colour
from gradgap._paper.experiments.models.classifiers import Classifier, dense
from gradgap._training.colours import Labels, paint
from gradgap._training.objectives import Batch

LEVELS = 10
_WIDTH = 64


@dataclass(frozen=True, eq=False)
class Material:
    """Rows that have a class, and are yet to be given a colour."""

    classes: Labels
    grey: NDArray[np.float32] | None
    """Rows × side × side, in [−0.5, 0.5]. Without it, the input is the two one-hot labels."""

    def deal(self, seen: int, most_rows: int, rng: np.random.Generator) -> dict[str, Batch]:
        """A quarter of the rows each to ``held_out`` and ``control``, and the rest to ``train``.

        A pair is for training if (colour − class) mod 10 < ``seen``. Each row is used once.
        """
        rows = rng.permutation(len(self.classes))[:most_rows]
        held_out, control, train = np.split(rows, [len(rows) // 4, len(rows) // 4 * 2])
        return {
            "train": self._coloured(train, rng.integers(seen, size=len(train))),
            "held_out": self._coloured(held_out, rng.integers(seen, LEVELS, size=len(held_out))),
            "control": self._coloured(control, rng.integers(seen, size=len(control))),
        }

    def _coloured(self, rows: Labels, offsets: Labels) -> Batch:
        classes = self.classes[rows]
        colours = (classes + offsets) % LEVELS
        labels = torch.from_numpy(classes), torch.from_numpy(colours)
        if self.grey is None:
            return one_hot(torch.stack(labels, dim=1), LEVELS)[:, None].float(), *labels
        painted = paint(self.grey[rows].reshape(len(rows), -1), colours)
        return torch.from_numpy(painted).unflatten(2, self.grey.shape[1:]), *labels


def materials(data_dir: Path | None) -> dict[str, Material]:
    digits = load_digits()
    grey = (digits.images / 16 - 0.5).astype(np.float32)
    small, classes = fashion.read_small(data_dir, 7)
    return {
        "digits": Material(digits.target.astype(np.int64), grey),
        "fashion": Material(classes, small),
        "one-hot": Material(np.arange(len(classes)) % LEVELS, None),
    }


def _branches(shape: torch.Size) -> Branches:
    """A shallow network per factor, each on that factor alone."""
    separate = shape_and_colour if shape[0] > 1 else lambda labels: halves(labels.flatten(1))
    return Branches(torch.ones(1, *shape), separate, layers=1, width=_WIDTH, levels=LEVELS)


def _fully_connected(shape: torch.Size, hidden_layers: int) -> Classifier:
    widths = [prod(shape), *[_WIDTH] * hidden_layers]
    return Classifier(nn.Sequential(nn.Flatten(), *dense(*widths)), widths[-1], LEVELS)


def _convolutional(shape: torch.Size) -> Classifier:
    body = nn.Sequential(nn.Conv2d(shape[0], 8, 3, padding=1), nn.ReLU(), nn.Flatten())
    body.extend(dense(8 * prod(shape[1:]), _WIDTH))
    return Classifier(body, _WIDTH, LEVELS)


MODELS: dict[str, Callable[[torch.Size], nn.Module]] = {
    "linear": lambda shape: _fully_connected(shape, 0),
    "shallow": lambda shape: _fully_connected(shape, 1),
    "deep": lambda shape: _fully_connected(shape, 3),
    "cnn": _convolutional,
    "branches": _branches,
}
