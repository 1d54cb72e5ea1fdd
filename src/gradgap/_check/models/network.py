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

    What training never saw must have no effect of our own making. So a number that does not vary
    there starts without weight, an unseen word is zero, and an unseen level is the mean of its
    column's levels.

    Args:
        varies: for each numeric input, whether it varies in training.
        level_shares: for each level of all categorical columns, its share of the training rows.
        level_columns: for each such level, the column that it is of.
        is_known_word: for each word of all text columns, whether training has it.
        images: the columns of images.
        outputs: the classes, or 1 for a regression.
    """

    level_shares: torch.Tensor
    level_columns: torch.Tensor
    is_known_word: torch.Tensor

    def __init__(
        self,
        *,
        varies: torch.Tensor,
        level_shares: torch.Tensor,
        level_columns: torch.Tensor,
        is_known_word: torch.Tensor,
        images: int,
        outputs: int,
    ) -> None:
        super().__init__()
        self.register_buffer("level_shares", level_shares)
        self.register_buffer("level_columns", level_columns)
        self.register_buffer("is_known_word", is_known_word)
        # Users see these attributes' names, in the table of layers.
        self.numbers = _linear(varies)
        self.levels = _embedding(level_shares > 0)
        self.words = _embedding(is_known_word)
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
            vectors.append(self.levels(levels).sum(dim=1) + self._for_unseen(self.levels, levels))
        if self.words is not None:
            for text in texts:
                known_words = self.is_known_word[text].sum(dim=1, keepdim=True).clamp(min=1)
                vectors.append(self.words(text).sum(dim=1) / known_words.sqrt())
        state = sum(vectors[1:], start=vectors[0])
        for block in self.blocks:
            state = state + block(state)
        outputs: torch.Tensor = self.head(state)
        return outputs

    def _for_unseen(self, embedding: nn.Embedding, levels: torch.Tensor) -> torch.Tensor | float:
        """Return each row's sum of the mean vectors of the columns in which its level is unseen."""
        is_unseen = (self.level_shares[levels] == 0) & (levels != 0)
        if not is_unseen.any():
            return 0.0
        weighted = embedding.weight * self.level_shares[:, None]
        means = weighted.new_zeros(levels.shape[1], _WIDTH).index_add(
            0, self.level_columns, weighted
        )
        return is_unseen.to(means.dtype) @ means


def _linear(varies: torch.Tensor) -> nn.Linear | None:
    if len(varies) == 0:
        return None
    layer = nn.Linear(len(varies), _WIDTH)
    with torch.no_grad():
        layer.weight *= varies
    return layer


def _embedding(is_known: torch.Tensor) -> nn.Embedding | None:
    """Entry 0 is for padding and for what is too rare to learn. It stays zero."""
    if len(is_known) == 0:
        return None
    embedding = nn.Embedding(len(is_known), _WIDTH, padding_idx=0)
    with torch.no_grad():
        embedding.weight *= 0.1 * is_known[:, None]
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
