"""The network for classification and regression, on any mix of tables, texts and images."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

_WIDTH = 64
_HIDDEN = 128
_CHANNELS = (3, 16, 32, 64)
_PIXELS_AFTER_POOLING = 4 * 4  # of an image of 32 × 32


class FeatureNetwork(nn.Module):
    """Maps each input to a vector, and passes their sum through two residual blocks and a head.

    The blocks start at zero, so the network starts as an additive model. It would otherwise
    invent interactions, and fail on unseen combinations that are in no way special.

    Args:
        numbers: the numeric columns.
        levels: the levels of all categorical columns together.
        words: the size of all text columns' vocabularies together.
        images: the columns of images.
        outputs: the classes, or 1 for a regression.
    """

    def __init__(self, *, numbers: int, levels: int, words: int, images: int, outputs: int) -> None:
        super().__init__()
        # Users see these attributes' names, in the table of layers.
        self.numbers = nn.Linear(numbers, _WIDTH) if numbers else None
        self.levels = _embedding(levels)
        self.words = _embedding(words)
        self.images = nn.ModuleList(_image_encoder() for _ in range(images))
        self.blocks = nn.ModuleList(_residual_branch() for _ in range(2))
        self.head = nn.Linear(_WIDTH, outputs)

    def forward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        """``inputs`` are the numbers, the levels, each column of images, then each of text."""
        numbers, levels, *others = inputs
        images = others[: len(self.images)]
        texts = others[len(self.images) :]
        vectors = [encoder(image) for encoder, image in zip(self.images, images, strict=True)]
        if self.numbers is not None:
            vectors.append(self.numbers(numbers))
        if self.levels is not None:
            vectors.append(self.levels(levels).sum(dim=1))
        if self.words is not None:
            for text in texts:
                known_words = (text != 0).sum(dim=1, keepdim=True).clamp(min=1)
                vectors.append(self.words(text).sum(dim=1) / known_words.sqrt())
        state = sum(vectors[1:], start=vectors[0])
        for block in self.blocks:
            state = state + block(state)
        outputs: torch.Tensor = self.head(state)
        return outputs


def _embedding(size: int) -> nn.Embedding | None:
    """Entry 0 is for padding and for what training never saw. It stays zero."""
    if size == 0:
        return None
    embedding = nn.Embedding(size + 1, _WIDTH, padding_idx=0)
    with torch.no_grad():
        embedding.weight *= 0.1
    return embedding


def _residual_branch() -> nn.Sequential:
    last = nn.Linear(_HIDDEN, _WIDTH, bias=False)
    nn.init.zeros_(last.weight)
    return nn.Sequential(nn.Linear(_WIDTH, _HIDDEN), nn.ReLU(), last)


def _image_encoder() -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels_in, channels_out in pairwise(_CHANNELS):
        layers += [
            nn.Conv2d(channels_in, channels_out, 3, padding=1),
            nn.MaxPool2d(2),
            # Not BatchNorm, whose gradient in a probe differs from that in training.
            nn.GroupNorm(4, channels_out),
            nn.ReLU(),
        ]
    layers += [nn.Flatten(), nn.Linear(_PIXELS_AFTER_POOLING * _CHANNELS[-1], _WIDTH)]
    return nn.Sequential(*layers)
