"""COGS as tokens, and a small semantic parser for it that can copy from the sentence.

The plain LSTM of ``check`` gets next to none of the 21 cases right, which leaves nothing to rank.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import gradgap
from gradgap._paper.data import cogs
from gradgap._training.objectives import SEQUENCES, Batch
from gradgap._training.sequences import END, PAD, START, UNKNOWN, trim_padding

Parses = tuple[torch.Tensor, torch.Tensor]
"""Padded sentences, and their padded logical forms from START to END."""

_IMPLIED_TOKENS = frozenset("x_(),.")
"""These are dropped. The grammar implies them, and they are more than half of a form's tokens."""
_FIRST_POSITION = UNKNOWN + 1
"""A form refers to a word by its position. The tokens 0, 1, 2 … have the ids from here on."""
_BATCHES_PER_POOL = 16
"""The rows of so many batches are sorted by length together, which spares most of the padding."""
_ROWS_SCORED_AT_ONCE = 50


@dataclass(frozen=True, eq=False)
class Cogs:
    """COGS's training set, its development set as the control, and its generalisation cases."""

    train: Parses
    control: Parses
    cases: dict[str, Parses]
    vocabulary: int
    """The number of token ids. Sentences and forms share them, so that words can be copied."""


def load(data_dir: Path | None) -> Cogs:
    """Read COGS, and turn its sentences and logical forms into token ids."""
    parts = cogs.read(data_dir)
    sentences, forms = [], []
    for sentence, form, _ in [*parts["train"], *parts["dev"], *parts["gen"]]:
        sentences.append(sentence.split())
        forms.append([token for token in form.split() if token not in _IMPLIED_TOKENS])

    positions = [str(position) for position in range(max(map(len, sentences)))]
    # This includes words that training lacks. They keep their first, random embedding.
    words = sorted({token for row in sentences + forms for token in row})
    tokens = dict.fromkeys(positions + words)
    ids = {token: number for number, token in enumerate(tokens, start=_FIRST_POSITION)}

    def encode(row: list[str]) -> list[int]:
        return [ids[token] for token in row]

    source = _pad([encode(sentence) for sentence in sentences])
    target = _pad([[START, *encode(form), END] for form in forms])

    train_end = len(parts["train"])
    control_end = train_end + len(parts["dev"])
    rows_per_case = defaultdict(list)
    for row, (_, _, case) in enumerate(parts["gen"], start=control_end):
        rows_per_case[case].append(row)
    return Cogs(
        train=(source[:train_end].clone(), target[:train_end].clone()),
        control=(source[train_end:control_end].clone(), target[train_end:control_end].clone()),
        cases={case: (source[rows], target[rows]) for case, rows in sorted(rows_per_case.items())},
        vocabulary=_FIRST_POSITION + len(ids),
    )


class Parser(nn.Module):
    """An LSTM encoder and decoder with attention and a copy mechanism.

    Each output is a mixture of three choices: write any token, copy the word that is attended to,
    or write that word's position.
    """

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
        """Return, for each token of ``target``, the log probabilities of the next one."""
        padding = source == PAD
        packed = pack_padded_sequence(
            self.source(source), (~padding).sum(dim=1), batch_first=True, enforce_sorted=False
        )
        encoded, final_states = self.encoder(packed)
        memory, _ = pad_packed_sequence(encoded, batch_first=True, total_length=source.shape[1])

        # The decoder starts from the final states of the encoder's two directions, side by side.
        initial_states = tuple(torch.cat(tuple(state), dim=1)[None] for state in final_states)
        states, _ = self.decoder(self.target(target), initial_states)
        scores = (self.query(states) @ memory.mT).masked_fill(padding[:, None], -math.inf)
        attention = scores.softmax(dim=2)
        joined = self.join(torch.cat([states, attention @ memory], dim=2)).tanh()

        p_write, p_word, p_position = self.choose(joined).softmax(dim=2).split(1, dim=2)
        positions = (_FIRST_POSITION + torch.arange(source.shape[1])).expand_as(source)
        copied = torch.cat([p_word * attention, p_position * attention], dim=2)
        copied_ids = torch.cat([source, positions], dim=1)[:, None].expand_as(copied)
        floor = torch.tensor(1e-12)  # keeps the logarithm finite
        written = torch.addcmul(floor, p_write, self.write(joined).softmax(dim=2))
        return written.scatter_add_(2, copied_ids, copied).log()


def loss_fn(model: nn.Module, batch: Batch) -> "torch.Tensor | gradgap.Sum":
    """Return the cross-entropy per token of the logical forms."""
    return SEQUENCES.loss_fn(model, _trim(batch))


def endless_batches(data: Parses, size: int) -> Iterator[Parses]:
    """Yield batches of rows with similar lengths, through one shuffled epoch after another."""
    source, target = data
    lengths = (target != PAD).sum(dim=1)
    while True:
        for pool in torch.randperm(len(lengths)).split(_BATCHES_PER_POOL * size):
            batches = pool[lengths[pool].argsort(stable=True)].split(size)
            for index in torch.randperm(len(batches)).tolist():
                rows = batches[index]
                yield source[rows], target[rows]


def accuracy(model: nn.Module, data: Parses, most_rows: int) -> tuple[float, float]:
    """Return the exact match and the teacher-forced token accuracy, on a random sample of rows."""
    source, target = data
    sample = torch.randperm(len(source))[:most_rows]
    lengths = (target[sample] != PAD).sum(dim=1)
    by_length = sample[lengths.argsort(stable=True)]
    batches = [(source[rows], target[rows]) for rows in by_length.split(_ROWS_SCORED_AT_ONCE)]
    return SEQUENCES.accuracy(model, map(_trim, batches))


def _trim(batch: Batch) -> Batch:
    return [trim_padding(tokens).long() for tokens in batch]


def _pad(rows: Sequence[Sequence[int]]) -> torch.Tensor:
    tokens = np.full((len(rows), max(map(len, rows))), PAD, np.int32)
    for padded, row in zip(tokens, rows, strict=True):
        padded[: len(row)] = row
    return torch.from_numpy(tokens)
