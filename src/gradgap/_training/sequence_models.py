"""The two sequence-to-sequence models: (source, target so far) → logits for each next token."""

import math

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from gradgap._training.corpus import PAD, Corpus
from gradgap._training.layers import Embedding, Encoder, layer_shape

_WIDTH = 128


class AttentionLSTM(nn.Module):
    """A bidirectional encoder, and a decoder with Luong's multiplicative attention."""

    def __init__(self, vocabulary: int, outputs: int, layers: int) -> None:
        super().__init__()
        self.source = nn.Embedding(vocabulary, _WIDTH, padding_idx=PAD)
        self.encoder = nn.LSTM(_WIDTH, _WIDTH, layers, batch_first=True, bidirectional=True)
        self.target = nn.Embedding(outputs, _WIDTH, padding_idx=PAD)
        self.decoder = nn.LSTM(_WIDTH, _WIDTH, layers, batch_first=True)
        self.query = nn.Linear(_WIDTH, 2 * _WIDTH, bias=False)
        self.head = nn.Sequential(
            nn.Linear(3 * _WIDTH, _WIDTH), nn.Tanh(), nn.Linear(_WIDTH, outputs)
        )

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        padding = source == PAD
        # Packed, so that a row's result does not depend on how long its neighbours are.
        packed = pack_padded_sequence(
            self.source(source), (~padding).sum(dim=1).cpu(), batch_first=True, enforce_sorted=False
        )
        encoded, last = self.encoder(packed)
        memory, _ = pad_packed_sequence(encoded, batch_first=True, total_length=source.shape[1])
        start = tuple(state.unflatten(0, (-1, 2)).sum(dim=1) for state in last)
        states, _ = self.decoder(self.target(target), start)
        scores = (self.query(states) @ memory.mT).masked_fill(padding[:, None], -math.inf)
        logits: torch.Tensor = self.head(torch.cat([states, scores.softmax(dim=2) @ memory], dim=2))
        return logits


def attention_lstm(corpus: Corpus, layers: int) -> nn.Module:
    return AttentionLSTM(corpus.vocabulary, corpus.outputs, layers)


class Transformer(nn.Module):
    """An encoder and a decoder of ``layers`` each."""

    def __init__(self, corpus: Corpus, layers: int) -> None:
        super().__init__()
        self.encoder = Encoder(corpus.vocabulary, _WIDTH, layers)
        self.target = Embedding(corpus.outputs, _WIDTH)
        self.decoder = nn.ModuleList(
            nn.TransformerDecoderLayer(**layer_shape(_WIDTH)) for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, corpus.outputs))

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        memory, states, length = self.encoder(source), self.target(target), target.shape[1]
        later = torch.ones(length, length, dtype=torch.bool, device=target.device).triu(1)
        for layer in self.decoder:
            states = layer(
                states,
                memory,
                tgt_mask=later,
                tgt_is_causal=True,
                memory_key_padding_mask=source == PAD,
            )
        logits: torch.Tensor = self.head(states)
        return logits
