"""Primitive substitution (Li et al., 2019), and its standard twin.

Both map (source, target so far) to logits for each next token, and have the same encoder.
"""

import math

import torch
from torch import nn

from gradgap._training.sequences import END, PAD

_CODE = 8
_END_LOGIT = 4.0

_State = tuple[torch.Tensor, ...]


def ended(source: torch.Tensor) -> torch.Tensor:
    """With END after each row's last word.

    >>> ended(torch.tensor([[4, 5], [4, PAD]])).tolist() == [[4, 5, END], [4, END, PAD]]
    True
    """
    lengths = (source != PAD).sum(dim=1, keepdim=True)
    return nn.functional.pad(source, (0, 1), value=PAD).scatter(1, lengths, END)


class Code(nn.Module):
    """An embedding that, under noise and a penalty on its size, keeps only what is needed."""

    def __init__(self, vocabulary: int, noise: float) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary, _CODE, padding_idx=PAD)
        nn.init.uniform_(self.table.weight[PAD + 1 :], -1, 1)
        self.noise = noise

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        codes: torch.Tensor = self.table(words)
        return codes + self.noise * torch.randn_like(codes) if self.training else codes

    def penalty(self, words: torch.Tensor) -> torch.Tensor:
        """Each code's mean square, summed over the words."""
        codes: torch.Tensor = self.table(words)
        return codes.square().mean(dim=2).sum()


class BidirectionalEncoder(nn.Module):
    """A bidirectional LSTM over each row's own words: their states, and a decoder's first.

    The second direction reads a mirrored copy, since packed sequences miss the fused CPU kernel.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.onward = nn.LSTM(inputs, width, batch_first=True)
        self.mirrored = nn.LSTM(inputs, width, batch_first=True)
        self.start = nn.Linear(2 * width, 4 * width)

    def forward(self, codes: torch.Tensor, real: torch.Tensor) -> tuple[torch.Tensor, _State]:
        rows, last = torch.arange(len(codes))[:, None], real.sum(dim=1, keepdim=True) - 1
        mirror = (last - torch.arange(codes.shape[1])).clamp(min=0)
        onward, mirrored = self.onward(codes)[0], self.mirrored(codes[rows, mirror])[0]
        start = self.start(torch.cat([onward[rows, last], mirrored[rows, last]], dim=2))
        state = tuple(half.transpose(0, 1).contiguous() for half in start.chunk(2, dim=2))
        return torch.cat([onward, mirrored[rows, mirror]], dim=2), state


class Syntax(nn.Module):
    """Codes → for each output token, weights over the words.

    The decoder is fed nothing but its first state, so one call runs all of its steps.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.reader = BidirectionalEncoder(_CODE, width)
        self.decoder = nn.LSTM(1, 2 * width, batch_first=True)
        self.key = nn.Linear(2 * width, 2 * width, bias=False)

    def forward(self, codes: torch.Tensor, real: torch.Tensor, steps: int) -> torch.Tensor:
        memory, state = self.reader(codes, real)
        states, _ = self.decoder(codes.new_zeros(len(codes), steps, 1), state)
        return _attention(states, self.key(memory), real)


class Substitution(nn.Module):
    """A word's role decides where to look. Its meaning decides what is written when it is seen."""

    def __init__(self, vocabulary: int, outputs: int, width: int, noise: float) -> None:
        super().__init__()
        self.role = Code(vocabulary, noise)
        self.meaning = Code(vocabulary, noise)
        self.syntax = Syntax(width)
        self.action = nn.Linear(_CODE, outputs)
        self.hard = False
        """Whether each token looks at one word alone. No gradient then reaches the syntax."""

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """Of the target, only the length is used."""
        words = ended(source)
        weights = self.syntax(self.role(words), words != PAD, target.shape[1])
        if self.hard:
            weights = torch.zeros_like(weights).scatter(2, weights.argmax(dim=2, keepdim=True), 1)
        logits: torch.Tensor = self.action(weights @ self.meaning(words))
        # A word that is only ever seen alone fits just as well if it means END, and END means it.
        at_end: torch.Tensor = weights @ (words == END).to(weights.dtype)[:, :, None]
        return logits + _END_LOGIT * at_end * (torch.arange(logits.shape[2]) == END)

    def penalty(self, source: torch.Tensor) -> torch.Tensor:
        """What the penalty is on."""
        words = ended(source)
        return self.role.penalty(words) + self.meaning.penalty(words)


class StandardSeq2Seq(nn.Module):
    """One embedding per word, and a decoder that reads the target and writes from its state."""

    def __init__(self, vocabulary: int, outputs: int, width: int) -> None:
        super().__init__()
        self.source = nn.Embedding(vocabulary, 2 * _CODE, padding_idx=PAD)
        self.reader = BidirectionalEncoder(2 * _CODE, width)
        self.target = nn.Embedding(outputs, _CODE, padding_idx=PAD)
        self.decoder = nn.LSTM(_CODE, 2 * width, batch_first=True)
        self.key = nn.Linear(2 * width, 2 * width, bias=False)
        self.action = nn.Linear(4 * width, outputs)

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        words = ended(source)
        memory, state = self.reader(self.source(words), words != PAD)
        states, _ = self.decoder(self.target(target), state)
        context = _attention(states, self.key(memory), words != PAD) @ memory
        logits: torch.Tensor = self.action(torch.cat([states, context], dim=2))
        return logits


def _attention(states: torch.Tensor, keys: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    # Words × steps, since softmax is slow over a last dimension as short as a command.
    return (keys @ states.mT).masked_fill(~real[:, :, None], -math.inf).softmax(dim=1).mT
