"""An experiment's data in memory: how it is split, and how its rows become batches."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn
from torch.nn.functional import cross_entropy, interpolate, one_hot

from gradgap._datasets import Indices
from gradgap._errors import GradgapError
from gradgap._training.colours import COLOURS
from gradgap._training.objectives import FACTORS, SEQUENCES, Batch, Objective
from gradgap._training.sequences import trim_padding

_MAX_CONTROL_ROWS = 5000
_MIN_ROWS = 8


def _float64_factor_loss(model: nn.Module, batch: Batch) -> torch.Tensor:
    inputs, *labels = batch
    pairs = zip(model(inputs), labels, strict=True)
    # This runs on the CPU because not every device has float64.
    losses = [cross_entropy(logits.cpu().double(), label.cpu()) for logits, label in pairs]
    return torch.stack(losses).sum()


PRECISE_FACTORS = Objective(_float64_factor_loss, FACTORS.mistakes)
"""``FACTORS`` with its loss in float64. On one-hot labels the loss falls to about 1e-6, where
float32 rounds away much of 1 − softmax, which is the gradient."""


@dataclass(frozen=True, eq=False)
class Corpus:
    """All rows of one data set, as plain arrays that can be sent to another machine."""

    form: Literal["grey", "photos", "one_hot", "text", "sequences"]
    """What ``inputs`` holds. A grey image gets the colour of its second label in ``batch``."""
    inputs: NDArray[Any]
    targets: NDArray[Any]
    """For each row, the labels of two factors, or a padded sequence from START to END."""
    held_out: NDArray[np.bool_]
    """Whether the paper's split holds each row out."""
    width: int
    """An image's side, a text's length, or the number of one-hot inputs."""
    outputs: int
    """The number of levels of each factor, or the size of the targets' vocabulary."""
    vocabulary: int = 0
    """The size of the inputs' vocabulary, if they are tokens."""

    @property
    def objective(self) -> Objective:
        """The loss and the accuracy that suit this data's targets."""
        if self.form == "sequences":
            return SEQUENCES
        if self.form == "one_hot":
            return PRECISE_FACTORS
        return FACTORS

    def batch(self, rows: ArrayLike) -> Batch:
        """Return the rows' inputs, followed by their target sequences or each factor's labels."""
        indices = np.asarray(rows)
        inputs = torch.from_numpy(self.inputs[indices])
        targets = torch.from_numpy(self.targets[indices]).long()
        if self.form == "sequences":
            return trim_padding(inputs.long()), trim_padding(targets)
        if self.form == "grey":
            inputs = self._paint(inputs, targets[:, 1])
        elif self.form == "photos":
            inputs = inputs.permute(0, 3, 1, 2) / 255 - 0.5
        elif self.form == "one_hot":
            inputs = one_hot(inputs, self.outputs).flatten(1).float()
        else:
            inputs = inputs.long()
        return inputs, *targets.unbind(1)

    def split_rows(self, split: str, rng: np.random.Generator) -> dict[str, Indices]:
        """Divide all rows among ``train``, ``held_out`` and ``control``, each in random order.

        ``split`` is ``"paper"``, or ``"random"`` for parts of the same sizes that are drawn at
        random. The control is a tenth of the rows that are not held out, and 5,000 at most.
        """
        is_held_out = self.held_out
        if split == "random":
            is_held_out = rng.permutation(is_held_out)
        seen = rng.permutation(np.flatnonzero(~is_held_out))
        held_out = rng.permutation(np.flatnonzero(is_held_out))
        control_size = min(len(seen) // 10, _MAX_CONTROL_ROWS)
        if min(control_size, len(held_out)) < _MIN_ROWS:
            raise GradgapError(
                f"The data has {len(seen):,} rows for training and {len(held_out):,} to hold out, "
                f"and needs at least {10 * _MIN_ROWS} and {_MIN_ROWS}. Pass the whole data set."
            )
        return {"train": seen[control_size:], "held_out": held_out, "control": seen[:control_size]}

    def _paint(self, grey: torch.Tensor, colours: torch.Tensor) -> torch.Tensor:
        grey = grey[:, None] / 255 - 0.5
        if grey.shape[-1] != self.width:
            grey = interpolate(grey, size=self.width, mode="bilinear")
        return torch.from_numpy(COLOURS)[colours][:, :, None, None] * grey
