"""The Transformer encoder of the text classifier, and the sequence-to-sequence Transformer."""

from typing import Any

import torch
from torch import nn

from gradgap._training.sequences import PAD

_SEQ2SEQ_WIDTH = 128


class PositionalEmbedding(nn.Module):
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


class TransformerEncoder(nn.Module):
    """A Transformer encoder that maps tokens to one state per token."""

    def __init__(self, vocabulary: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = PositionalEmbedding(vocabulary, width)
        # nn.TransformerEncoder would start all of its layers from the same weights.
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(**_layer_options(width)) for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states = self.embedding(tokens)
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=tokens == PAD)
        normed: torch.Tensor = self.norm(states)
        return normed


class Seq2SeqTransformer(nn.Module):
    """A Transformer whose encoder and decoder have ``layers`` layers each.

    ``vocabulary`` and ``outputs`` are the sizes of the input's and the target's vocabularies.
    """

    def __init__(self, vocabulary: int, outputs: int, layers: int) -> None:
        super().__init__()
        width = _SEQ2SEQ_WIDTH
        self.encoder = TransformerEncoder(vocabulary, width, layers)
        self.target = PositionalEmbedding(outputs, width)
        self.decoder = nn.ModuleList(
            nn.TransformerDecoderLayer(**_layer_options(width)) for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return, for each token of ``targets``, the logits of the token that follows it."""
        memory = self.encoder(inputs)
        states = self.target(targets)
        length = targets.shape[1]
        causal_mask = torch.ones(length, length, dtype=torch.bool, device=targets.device).triu(1)
        for layer in self.decoder:
            states = layer(
                states,
                memory,
                tgt_mask=causal_mask,
                tgt_is_causal=True,
                memory_key_padding_mask=inputs == PAD,
            )
        logits: torch.Tensor = self.head(states)
        return logits


def _layer_options(width: int) -> dict[str, Any]:
    return {
        "d_model": width,
        "nhead": 8,
        "dim_feedforward": width,
        "dropout": 0.0,
        "batch_first": True,
        # Normalising first lets the model train at the paper's learning rate without a warm-up.
        "norm_first": True,
    }
