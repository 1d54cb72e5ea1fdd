"""The layers that several models are built from."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn

from gradgap._training.corpus import PAD


def dense(*widths: int) -> list[nn.Module]:
    """A linear layer and a ReLU from each width to the next."""
    return [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), nn.ReLU())]


class Embedding(nn.Module):
    """Token embeddings plus sinusoidal positions (Vaswani et al., 2017)."""

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, width, padding_idx=PAD)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        words: torch.Tensor = self.words(tokens)
        length, width = words.shape[1:]
        rates = 10_000 ** -(torch.arange(0, width, 2).to(words) / width)
        angles = torch.arange(length).to(words)[:, None] * rates
        return words + torch.cat([angles.sin(), angles.cos()], dim=1)


class Encoder(nn.Module):
    def __init__(self, vocabulary: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = Embedding(vocabulary, width)
        # Not nn.TransformerEncoder, which starts all of its layers from the same weights.
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(**layer_shape(width)) for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states = self.embedding(tokens)
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=tokens == PAD)
        normed: torch.Tensor = self.norm(states)
        return normed


def layer_shape(width: int) -> dict[str, Any]:
    """Normalising first lets a Transformer train at the paper's rate without a warm-up."""
    return {
        "d_model": width,
        "nhead": 8,
        "dim_feedforward": width,
        "dropout": 0.0,
        "batch_first": True,
        "norm_first": True,
    }
