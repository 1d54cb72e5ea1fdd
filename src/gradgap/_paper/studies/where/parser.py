"""COGS as tokens, and a small model of it that can copy from the sentence.

The plain LSTM of ``check`` gets next to none of the 21 cases right, which leaves nothing to rank.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import gradgap
from gradgap._paper.data import cogs
from gradgap._training.objectives import SEQUENCES, LossFn
from gradgap._training.sequences import END, PAD, START, UNKNOWN, trim_padding

Pairs = tuple[torch.Tensor, torch.Tensor]
"""Padded sentences, and padded forms from START to END."""

# The grammar implies these, and they are more than half of a form's tokens.
_IMPLIED = frozenset("x_(),.")
_FIRST_PLACE = UNKNOWN + 1
"""A form names a word by its place. The tokens 0, 1, 2 … are numbered from here."""
_POOL = 16
"""So many batches' rows are sorted by length together, which spares most of the padding."""


@dataclass(frozen=True, eq=False)
class Cogs:
    train: Pairs
    control: Pairs
    cases: dict[str, Pairs]
    vocabulary: int


def load(data_dir: Path | None) -> Cogs:
    parts = cogs.read(data_dir)
    every = [example for part in parts.values() for example in part]
    sentences = [sentence.split() for sentence, _, _ in every]
    forms = [[token for token in form.split() if token not in _IMPLIED] for _, form, _ in every]
    trained, longest = len(parts["train"]), max(map(len, sentences))
    # A word that training lacks keeps its first, random embedding.
    known = sorted({token for row in (*sentences, *forms) for token in row})
    tokens = dict.fromkeys([*map(str, range(longest)), *known])
    ids = {token: number for number, token in enumerate(tokens, start=_FIRST_PLACE)}
    source = _padded([[ids[token] for token in row] for row in sentences])
    target = _padded([[START, *(ids[token] for token in row), END] for row in forms])

    first_case, cases = trained + len(parts["dev"]), dict[str, list[int]]()
    for row, (_, _, case) in enumerate(parts["gen"], start=first_case):
        cases.setdefault(case, []).append(row)
    return Cogs(
        train=(source[:trained].clone(), target[:trained].clone()),
        control=(source[trained:first_case].clone(), target[trained:first_case].clone()),
        cases={case: (source[rows], target[rows]) for case, rows in sorted(cases.items())},
        vocabulary=_FIRST_PLACE + len(ids),
    )


class Parser(nn.Module):
    """An LSTM with attention. It writes a token, or copies the word or place that it attends to."""

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.source = nn.Embedding(vocabulary, width, padding_idx=PAD)
        self.encoder = nn.LSTM(width, width // 2, batch_first=True, bidirectional=True)
        self.target = nn.Embedding(vocabulary, width, padding_idx=PAD)
        self.decoder = nn.LSTM(width, width, batch_first=True)
        self.query = nn.Linear(width, width, bias=False)
        self.join = nn.Linear(2 * width, width)
        self.write = nn.Linear(width, vocabulary)
        self.choose = nn.Linear(width, 3)
        for embedding in (self.source, self.target):
            nn.init.normal_(embedding.weight, std=0.3)

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """Log probabilities of each next token."""
        padding = source == PAD
        packed = pack_padded_sequence(
            self.source(source), (~padding).sum(dim=1), batch_first=True, enforce_sorted=False
        )
        encoded, last = self.encoder(packed)
        memory, _ = pad_packed_sequence(encoded, batch_first=True, total_length=source.shape[1])
        start = tuple(torch.cat(tuple(state), dim=1)[None] for state in last)
        states, _ = self.decoder(self.target(target), start)
        scores = (self.query(states) @ memory.mT).masked_fill(padding[:, None], -math.inf)
        attention = scores.softmax(dim=2)
        joined = self.join(torch.cat([states, attention @ memory], dim=2)).tanh()
        write, word, place = self.choose(joined).softmax(dim=2).split(1, dim=2)
        places = (_FIRST_PLACE + torch.arange(source.shape[1])).expand_as(source)
        copied = torch.cat([word * attention, place * attention], dim=2)
        ids = torch.cat([source, places], dim=1)[:, None].expand_as(copied)
        # The floor keeps the logarithm finite.
        written = torch.addcmul(torch.tensor(1e-12), write, self.write(joined).softmax(dim=2))
        return written.scatter_add_(2, ids, copied).log()


def _loss(model: nn.Module, batch: Sequence[torch.Tensor]) -> "torch.Tensor | gradgap.Sum":
    return SEQUENCES.loss_fn(model, _trimmed(batch))


loss_fn: LossFn = _loss


def batches(rows: Pairs, size: int) -> Iterator[Pairs]:
    """Without end, through one shuffled pass after another."""
    lengths = (rows[1] != PAD).sum(dim=1)
    while True:
        for pool in torch.randperm(len(lengths)).split(_POOL * size):
            parts = pool[lengths[pool].argsort(stable=True)].split(size)
            for k in torch.randperm(len(parts)).tolist():
                yield rows[0][parts[k]], rows[1][parts[k]]


def accuracy(model: nn.Module, rows: Pairs, most: int) -> tuple[float, float]:
    """Exact match, and the share of tokens that are right after the true ones before them."""
    chosen = torch.randperm(len(rows[0]))[:most]
    chosen = chosen[(rows[1][chosen] != PAD).sum(dim=1).argsort(stable=True)]
    parts = (_trimmed((rows[0][part], rows[1][part])) for part in chosen.split(50))
    return SEQUENCES.accuracy(model, parts)


def _trimmed(batch: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [trim_padding(side).long() for side in batch]


def _padded(rows: Sequence[Sequence[int]]) -> torch.Tensor:
    tokens = np.full((len(rows), max(map(len, rows))), PAD, np.int32)
    for padded, row in zip(tokens, rows, strict=True):
        padded[: len(row)] = row
    return torch.from_numpy(tokens)
