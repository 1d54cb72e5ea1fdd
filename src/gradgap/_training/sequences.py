"""The special token ids, and the LSTM that ``check`` and the paper train on token sequences."""

import math

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

PAD, START, END, UNKNOWN = range(4)
"""The special token ids. The ids of words start after them."""

_WIDTH = 128


def trim_padding(tokens: torch.Tensor) -> torch.Tensor:
    """Drop the columns that are padding in every row."""
    longest = int((tokens != PAD).sum(dim=1).max())
    return tokens[:, :longest]


class AttentionLSTM(nn.Module):
    """A bidirectional LSTM encoder and an LSTM decoder with Luong's multiplicative attention.

    ``vocabulary`` and ``outputs`` are the sizes of the input's and the target's vocabularies.
    """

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

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return, for each token of ``targets``, the logits of the token that follows it."""
        padding = inputs == PAD
        lengths = (~padding).sum(dim=1).cpu()
        # Packing makes a row's result independent of the lengths of the other rows in its batch.
        packed = pack_padded_sequence(
            self.source(inputs), lengths, batch_first=True, enforce_sorted=False
        )
        encoded, final_states = self.encoder(packed)
        memory, _ = pad_packed_sequence(encoded, batch_first=True, total_length=inputs.shape[1])

        # Each decoder layer starts from the sum of that encoder layer's two directions.
        initial_states = tuple(state.unflatten(0, (-1, 2)).sum(dim=1) for state in final_states)
        states, _ = self.decoder(self.target(targets), initial_states)

        scores = (self.query(states) @ memory.mT).masked_fill(padding[:, None], -math.inf)
        context = scores.softmax(dim=2) @ memory
        logits: torch.Tensor = self.head(torch.cat([states, context], dim=2))
        return logits
