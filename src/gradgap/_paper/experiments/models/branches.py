"""Classifiers with one branch per factor, and the fixed rules that hand each branch its input."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from gradgap._paper.experiments.models.classifiers import dense

Separation = Callable[[Tensor], tuple[Tensor, Tensor]]


def halves(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Two one-hot labels side by side → each alone."""
    first, second = labels.chunk(2, dim=1)
    return first, second


def shape_and_colour(images: Tensor) -> tuple[Tensor, Tensor]:
    """Undo ``colour × grey``: the grey pixels up to a scale, and each channel's largest size."""
    channels = images.flatten(2)
    colour = channels.abs().amax(dim=2)
    return channels.sum(dim=1) / colour.sum(dim=1, keepdim=True), colour


def unseparated(inputs: Tensor) -> tuple[Tensor, Tensor]:
    return inputs.flatten(1), inputs.flatten(1)


class SharedNetwork(nn.Module):
    """One fully connected network for both factors, as wide as two branches together."""

    def __init__(self, example: Tensor, *, layers: int, width: int, levels: int) -> None:
        super().__init__()
        self.body = _network(example[0].numel(), *[2 * width] * layers, 2 * levels)

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return torch.chunk(self.body(inputs.flatten(1)), 2, dim=1)


class Branches(nn.Module):
    """A fully connected network per factor. ``separate`` is prior knowledge, and is not learned."""

    def __init__(
        self, example: Tensor, separate: Separation, *, layers: int, width: int, levels: int
    ) -> None:
        super().__init__()
        self._separate = separate
        self.first, self.second = (
            _network(part.shape[1], *[width] * layers, levels) for part in separate(example)
        )

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        first, second = self._separate(inputs)
        return self.first(first), self.second(second)


def _network(*widths: int) -> nn.Sequential:
    return nn.Sequential(*dense(*widths)[:-1])
