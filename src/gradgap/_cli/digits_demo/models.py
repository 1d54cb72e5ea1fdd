"""Networks that name an image's class and its colour. Images are rows × 3 × pixels."""

import torch
from torch import nn

_WIDTH = 128
_LEVELS = 10


class Standard(nn.Module):
    """A fully connected network on the whole image, with an output per factor."""

    def __init__(self, pixels: int) -> None:
        super().__init__()
        self.layers = _fully_connected(3 * pixels, 2 * _LEVELS)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.layers(images.flatten(1)).chunk(2, dim=1))


class BranchPerFactor(nn.Module):
    """Two networks that each see only their own factor, so that no held-out input is new to them.

    The separation is prior knowledge, built in and not learned: it relies on each image being a
    grey one in [−0.5, 0.5], times a colour.
    """

    def __init__(self, pixels: int) -> None:
        super().__init__()
        self.shape = _fully_connected(pixels, _LEVELS)
        self.colour = _fully_connected(3, _LEVELS)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        colour = images.abs().amax(dim=2)
        shape = images.sum(dim=1) / colour.sum(dim=1, keepdim=True)
        return self.shape(shape), self.colour(colour)


def _fully_connected(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, _WIDTH),
        nn.ReLU(),
        nn.Linear(_WIDTH, _WIDTH),
        nn.ReLU(),
        nn.Linear(_WIDTH, outputs),
    )
