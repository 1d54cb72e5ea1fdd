"""Primitive substitution (Li et al., 2019), and a standard model to compare it with.

Both map (inputs, target so far) to logits for each next token, and have the same kind of encoder.
"""

import math

import torch
from torch import nn

from gradgap._training.sequences import END, PAD

_EMBEDDING_SIZE = 8
_END_LOGIT = 4.0

_LSTMState = tuple[torch.Tensor, ...]


def append_end(tokens: torch.Tensor) -> torch.Tensor:
    """Put END after each row's last word.

    >>> append_end(torch.tensor([[4, 5], [4, PAD]])).tolist() == [[4, 5, END], [4, END, PAD]]
    True
    """
    lengths = (tokens != PAD).sum(dim=1, keepdim=True)
    return nn.functional.pad(tokens, (0, 1), value=PAD).scatter(1, lengths, END)


class NoisyEmbedding(nn.Module):
    """An embedding that gets noise in training. With a size penalty, it keeps only what it must."""

    def __init__(self, vocabulary: int, noise: float) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary, _EMBEDDING_SIZE, padding_idx=PAD)
        nn.init.uniform_(self.table.weight[PAD + 1 :], -1, 1)
        self.noise = noise

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        embedded: torch.Tensor = self.table(words)
        if self.training:
            return embedded + self.noise * torch.randn_like(embedded)
        return embedded

    def penalty(self, words: torch.Tensor) -> torch.Tensor:
        """Return the mean square of each word's embedding, summed over the words."""
        embedded: torch.Tensor = self.table(words)
        return embedded.square().mean(dim=2).sum()


class BidirectionalEncoder(nn.Module):
    """A bidirectional LSTM that ignores the padding after each row's words.

    The second direction reads a mirrored copy, since packed sequences miss the fused CPU kernel.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.onward = nn.LSTM(inputs, width, batch_first=True)
        self.mirrored = nn.LSTM(inputs, width, batch_first=True)
        self.start = nn.Linear(2 * width, 4 * width)

    def forward(
        self, embedded: torch.Tensor, is_word: torch.Tensor
    ) -> tuple[torch.Tensor, _LSTMState]:
        """Return a state for each word, and the initial state for a decoder."""
        rows = torch.arange(len(embedded))[:, None]
        last = is_word.sum(dim=1, keepdim=True) - 1
        mirror = (last - torch.arange(embedded.shape[1])).clamp(min=0)
        onward, _ = self.onward(embedded)
        mirrored, _ = self.mirrored(embedded[rows, mirror])

        start = self.start(torch.cat([onward[rows, last], mirrored[rows, last]], dim=2))
        decoder_state = tuple(half.transpose(0, 1).contiguous() for half in start.chunk(2, dim=2))
        return torch.cat([onward, mirrored[rows, mirror]], dim=2), decoder_state


class SyntaxNetwork(nn.Module):
    """Maps the words' roles to attention weights over those words, for each output token.

    The decoder gets no input but its initial state, so one call runs all of its steps.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.reader = BidirectionalEncoder(_EMBEDDING_SIZE, width)
        self.decoder = nn.LSTM(1, 2 * width, batch_first=True)
        self.key = nn.Linear(2 * width, 2 * width, bias=False)

    def forward(self, roles: torch.Tensor, is_word: torch.Tensor, steps: int) -> torch.Tensor:
        memory, initial_state = self.reader(roles, is_word)
        states, _ = self.decoder(roles.new_zeros(len(roles), steps, 1), initial_state)
        return _attention(states, self.key(memory), is_word)


class Substitution(nn.Module):
    """A model in which each word has two embeddings: a role and a meaning.

    The roles alone decide which word each output token attends to. That word's meaning alone
    decides which token is written.
    """

    def __init__(self, vocabulary: int, outputs: int, width: int, noise: float) -> None:
        super().__init__()
        self.role = NoisyEmbedding(vocabulary, noise)
        self.meaning = NoisyEmbedding(vocabulary, noise)
        self.syntax = SyntaxNetwork(width)
        self.action = nn.Linear(_EMBEDDING_SIZE, outputs)
        self.hard = False
        """Whether each token attends to one word alone. No gradient then reaches the syntax."""

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return logits for each next token. Of ``targets``, only the length is used."""
        words = append_end(inputs)
        weights = self.syntax(self.role(words), words != PAD, targets.shape[1])
        if self.hard:
            weights = torch.zeros_like(weights).scatter(2, weights.argmax(dim=2, keepdim=True), 1)
        logits: torch.Tensor = self.action(weights @ self.meaning(words))

        # Attending to END must favour writing END. Otherwise a word that is only ever seen alone
        # could swap meanings with END and fit the training data just as well.
        weight_on_end: torch.Tensor = weights @ (words == END).to(weights.dtype)[:, :, None]
        is_end = torch.arange(logits.shape[2]) == END
        return logits + _END_LOGIT * weight_on_end * is_end

    def penalty(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the size penalty of both embeddings, summed over the words of ``inputs``."""
        words = append_end(inputs)
        return self.role.penalty(words) + self.meaning.penalty(words)


class StandardSeq2Seq(nn.Module):
    """An LSTM with attention: one embedding per word, and a decoder that reads the target."""

    def __init__(self, vocabulary: int, outputs: int, width: int) -> None:
        super().__init__()
        self.source = nn.Embedding(vocabulary, 2 * _EMBEDDING_SIZE, padding_idx=PAD)
        self.reader = BidirectionalEncoder(2 * _EMBEDDING_SIZE, width)
        self.target = nn.Embedding(outputs, _EMBEDDING_SIZE, padding_idx=PAD)
        self.decoder = nn.LSTM(_EMBEDDING_SIZE, 2 * width, batch_first=True)
        self.key = nn.Linear(2 * width, 2 * width, bias=False)
        self.action = nn.Linear(4 * width, outputs)

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        words = append_end(inputs)
        memory, initial_state = self.reader(self.source(words), words != PAD)
        states, _ = self.decoder(self.target(targets), initial_state)
        context = _attention(states, self.key(memory), words != PAD) @ memory
        logits: torch.Tensor = self.action(torch.cat([states, context], dim=2))
        return logits


def _attention(states: torch.Tensor, keys: torch.Tensor, is_word: torch.Tensor) -> torch.Tensor:
    # The scores are words × steps, because softmax is slow over a very short last dimension.
    scores = (keys @ states.mT).masked_fill(~is_word[:, :, None], -math.inf)
    return scores.softmax(dim=1).mT
