"""Classifiers with one branch per factor, and the fixed rules that give each branch its input."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from gradgap._paper.experiments.models.classifiers import dense

Separation = Callable[[Tensor], tuple[Tensor, Tensor]]
"""A rule that turns a batch of inputs into the inputs of two branches."""


def halves(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Separate two one-hot labels that lie side by side."""
    first, second = labels.chunk(2, dim=1)
    return first, second


def shape_and_colour(images: Tensor) -> tuple[Tensor, Tensor]:
    """Separate coloured images into their grey pixels and their colour, each up to a scale."""
    channels = images.flatten(2)
    colour = channels.abs().amax(dim=2)
    grey = channels.sum(dim=1) / colour.sum(dim=1, keepdim=True)
    return grey, colour


def unseparated(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Give both branches the whole input."""
    return inputs.flatten(1), inputs.flatten(1)


class SharedNetwork(nn.Module):
    """One fully connected network for both factors, as wide as two branches together.

    ``example`` is a batch of inputs, from which it takes their size.
    """

    def __init__(self, example: Tensor, *, layers: int, width: int, levels: int) -> None:
        super().__init__()
        self.body = _network(example[0].numel(), [2 * width] * layers, 2 * levels)

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return torch.chunk(self.body(inputs.flatten(1)), 2, dim=1)


class Branches(nn.Module):
    """A fully connected network per factor. ``separate`` is prior knowledge, and is not learned.

    ``example`` is a batch of inputs, from which it takes their size.
    """

    def __init__(
        self, example: Tensor, separate: Separation, *, layers: int, width: int, levels: int
    ) -> None:
        super().__init__()
        self._separate = separate
        first_inputs, second_inputs = separate(example)
        self.first = _network(first_inputs.shape[1], [width] * layers, levels)
        self.second = _network(second_inputs.shape[1], [width] * layers, levels)

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        first, second = self._separate(inputs)
        return self.first(first), self.second(second)


def _network(inputs: int, hidden: list[int], outputs: int) -> nn.Sequential:
    *layers, _last_relu = dense(inputs, *hidden, outputs)
    return nn.Sequential(*layers)
