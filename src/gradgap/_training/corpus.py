"""All rows of an experiment's data, and how some of them become a batch."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn.functional import interpolate, one_hot

from gradgap._errors import GradgapError
from gradgap._training.colours import COLOURS

Batch = tuple[torch.Tensor, ...]
Rows = NDArray[np.intp]

PAD, START, END, UNKNOWN = range(4)
"""The token ids that are no words."""

_MOST_CONTROL_ROWS = 5000
_LEAST_ROWS = 8


@dataclass(frozen=True, eq=False)
class Corpus:
    """Plain arrays, so that it can be sent to another machine."""

    form: Literal["grey", "photos", "one_hot", "text", "sequences"]
    """What ``inputs`` holds. Grey images are painted, by their second label, as they are read."""
    inputs: NDArray[Any]
    targets: NDArray[Any]
    """Per row, a label for each of two factors, or a padded sequence from START to END."""
    held_out: NDArray[np.bool_]
    width: int
    """An image's side, a text's length, or the number of one-hot inputs."""
    outputs: int
    """The levels of each factor, or the size of the targets' vocabulary."""
    vocabulary: int = 0

    def batch(self, rows: ArrayLike) -> Batch:
        """Inputs and targets. Sequences are cut to the longest; else a column per factor."""
        chosen = np.asarray(rows)
        inputs = torch.from_numpy(np.asarray(self.inputs[chosen]))
        targets = torch.from_numpy(self.targets[chosen]).long()
        if self.form == "sequences":
            return trimmed(inputs.long()), trimmed(targets)
        if self.form == "grey":
            inputs = self._painted(inputs, targets[:, 1])
        elif self.form == "photos":
            inputs = inputs.permute(0, 3, 1, 2) / 255 - 0.5
        elif self.form == "one_hot":
            inputs = one_hot(inputs, self.outputs).flatten(1).float()
        else:
            inputs = inputs.long()
        return inputs, *targets.unbind(1)

    def deal(self, split: str, rng: np.random.Generator) -> dict[str, Rows]:
        """The rows of ``train``, ``held_out`` and ``control``: each row is in exactly one.

        The control is a tenth of the rows that the paper trains on, and 5,000 at most. A random
        split deals the same rows into data sets of the same sizes.
        """
        held_out = rng.permutation(self.held_out) if split == "random" else self.held_out
        seen = rng.permutation(np.flatnonzero(~held_out))
        control, train = np.split(seen, [min(len(seen) // 10, _MOST_CONTROL_ROWS)])
        if min(len(control), held_out.sum()) < _LEAST_ROWS:
            raise GradgapError(
                f"The data has {len(seen):,} rows for training and {held_out.sum():,} to hold out, "
                f"and needs at least {10 * _LEAST_ROWS} and {_LEAST_ROWS}. Pass the whole data set."
            )
        unseen = rng.permutation(np.flatnonzero(held_out))
        return {"train": train, "held_out": unseen, "control": control}

    def _painted(self, grey: torch.Tensor, colours: torch.Tensor) -> torch.Tensor:
        grey = grey[:, None] / 255 - 0.5
        if grey.shape[-1] != self.width:
            grey = interpolate(grey, size=self.width, mode="bilinear")
        return torch.from_numpy(COLOURS)[colours][:, :, None, None] * grey


def trimmed(tokens: torch.Tensor) -> torch.Tensor:
    return tokens[:, : int((tokens != PAD).sum(dim=1).max())]
