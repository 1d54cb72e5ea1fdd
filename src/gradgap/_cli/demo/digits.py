"""The demo's task: name the digit and the colour of an image. This has its data and its networks.

The digits ship with scikit-learn, so nothing is downloaded. A batch of images has the shape
rows × 3 × pixels.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

from gradgap._training.colours import draw_colours, paint

Tensors = tuple[torch.Tensor, ...]

_EVALUATION_ROWS = 304
"""The size of the held-out data, and of the control."""

_CLASSES = 10
"""The number of digits, and of colours."""

_HIDDEN_UNITS = 128


def coloured_digits(seed: int, *, random_split: bool) -> dict[str, Tensors]:
    """Return ``train``, ``held_out`` and ``control``, each as (images, digits, colours).

    Held-out rows have digit × colour pairs that training never sees. With ``random_split``, the
    same coloured images are dealt out at random instead. Each image is used once: one that was
    in two data sets would break the control.
    """
    rng = np.random.default_rng(seed)
    pixels, digits = load_digits(return_X_y=True)
    order = rng.permutation(len(digits))
    gets_unseen_pair = np.zeros(len(digits), bool)
    gets_unseen_pair[order[:_EVALUATION_ROWS]] = True
    colours = draw_colours(digits, gets_unseen_pair, rng)
    grey = (pixels / 16 - 0.5).astype(np.float32)
    images = paint(grey, colours)

    if random_split:
        order = rng.permutation(order)
    held_out, control, train = np.split(order, [_EVALUATION_ROWS, 2 * _EVALUATION_ROWS])
    data = {}
    for name, rows in {"train": train, "held_out": held_out, "control": control}.items():
        data[name] = tuple(torch.from_numpy(column[rows]) for column in (images, digits, colours))
    return data


class StandardNetwork(nn.Module):
    """A fully connected network on the whole image, with an output per factor."""

    def __init__(self, pixels: int) -> None:
        super().__init__()
        self.layers = _fully_connected(3 * pixels, 2 * _CLASSES)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.layers(images.flatten(1)).chunk(2, dim=1))


class BranchPerFactor(nn.Module):
    """Two networks that each see only their own factor, so that no held-out input is new to them.

    The separation is prior knowledge, built in and not learned: it relies on each image being a
    grey one in [−0.5, 0.5], times a colour.
    """

    def __init__(self, pixels: int) -> None:
        super().__init__()
        self.shape = _fully_connected(pixels, _CLASSES)
        self.colour = _fully_connected(3, _CLASSES)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        colour = images.abs().amax(dim=2)
        shape = images.sum(dim=1) / colour.sum(dim=1, keepdim=True)
        return self.shape(shape), self.colour(colour)


def _fully_connected(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, _HIDDEN_UNITS),
        nn.ReLU(),
        nn.Linear(_HIDDEN_UNITS, _HIDDEN_UNITS),
        nn.ReLU(),
        nn.Linear(_HIDDEN_UNITS, outputs),
    )
