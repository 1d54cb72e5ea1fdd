"""One network for numbers, categories, texts and images, in any mixture."""

from collections.abc import Sequence

import torch
from torch import nn

_WIDTH, _HIDDEN = 64, 128
_CHANNELS = (16, 32, 64)


class Network(nn.Module):
    """Each input is mapped to a vector. Their sum passes two residual blocks and a linear head.

    The blocks start at zero, so the network starts as an additive model. It would otherwise
    invent interactions, and fail on unseen combinations that are in no way special.
    """

    def __init__(self, *, numbers: int, levels: int, words: int, images: int, outputs: int) -> None:
        super().__init__()
        self.numbers = nn.Linear(numbers, _WIDTH) if numbers else None
        self.levels = _embedding(levels) if levels else None
        self.words = _embedding(words) if words else None
        self.images = nn.ModuleList(_convolutions() for _ in range(images))
        self.blocks = nn.ModuleList(_block() for _ in range(2))
        self.head = nn.Linear(_WIDTH, outputs)

    def forward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        numbers, levels, *others = inputs
        images, texts = others[: len(self.images)], others[len(self.images) :]
        parts = [layers(image) for layers, image in zip(self.images, images, strict=True)]
        if self.numbers is not None:
            parts.append(self.numbers(numbers))
        if self.levels is not None:
            parts.append(self.levels(levels).sum(dim=1))
        if self.words is not None:
            for text in texts:
                known = (text != 0).sum(dim=1, keepdim=True).clamp(min=1)
                parts.append(self.words(text).sum(dim=1) / known.sqrt())
        state = sum(parts[1:], parts[0])
        for block in self.blocks:
            state = state + block(state)
        outputs: torch.Tensor = self.head(state)
        return outputs


def _embedding(kinds: int) -> nn.Embedding:
    """Entry 0 is for padding and for what training never saw. It stays zero."""
    embedding = nn.Embedding(kinds + 1, _WIDTH, padding_idx=0)
    with torch.no_grad():
        embedding.weight *= 0.1
    return embedding


def _block() -> nn.Sequential:
    last = nn.Linear(_HIDDEN, _WIDTH, bias=False)
    nn.init.zeros_(last.weight)
    return nn.Sequential(nn.Linear(_WIDTH, _HIDDEN), nn.ReLU(), last)


def _convolutions() -> nn.Sequential:
    """For 32 × 32 pixels. GroupNorm, since BatchNorm's gradient in a probe is not training's."""
    layers = nn.Sequential()
    for before, after in zip((3, *_CHANNELS), _CHANNELS, strict=False):
        convolution = nn.Conv2d(before, after, 3, padding=1)
        layers.extend(
            nn.Sequential(convolution, nn.MaxPool2d(2), nn.GroupNorm(4, after), nn.ReLU())
        )
    return layers.extend(nn.Sequential(nn.Flatten(), nn.Linear(16 * _CHANNELS[-1], _WIDTH)))
