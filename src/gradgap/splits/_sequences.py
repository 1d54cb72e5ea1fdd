"""Rows of token sequences, and their encoding as integers. Identical rows are stored once.

A row has one or two *sides*: its source, and optionally its target.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from gradgap._errors import GradgapError, counted
from gradgap.splits._labels import Integers, Mask, is_tensor, object_array
from gradgap.splits._wording import quote, quote_list

MAX_TOKENS = 30_000_000

_LONGEST_NGRAM = 3
_CHARACTERS_PER_PIECE = 1_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Sequences:
    """Data whose rows are sequences of tokens: a source, and optionally a target.

    Each row is a string, which is split at whitespace, or a list of tokens. For the divergences,
    the atoms are the tokens of both sides, and the compounds are the source's 2-grams and 3-grams.

    >>> Sequences(["jump twice", "walk"], [["JUMP", "JUMP"], ["WALK"]])
    Sequences(2 rows, source and target)
    """

    source: Any
    target: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", _as_tuple(self.source, "source"))
        if self.target is None:
            return
        object.__setattr__(self, "target", _as_tuple(self.target, "target"))
        if len(self.target) != len(self.source):
            raise GradgapError(
                f"The source has {counted(len(self.source), 'row')} and the target has "
                f"{len(self.target):,}. Every row needs both."
            )

    def __repr__(self) -> str:
        sides = "source only" if self.target is None else "source and target"
        return f"Sequences({counted(len(self.source), 'row')}, {sides})"


def _as_tuple(rows: Any, side: str) -> tuple[Any, ...]:
    if hasattr(rows, "tolist"):
        rows = rows.tolist()
    if not isinstance(rows, list | tuple):
        raise GradgapError(
            f"The {side} must be a list with a text or a list of tokens for each row, "
            f"not of type {type(rows).__name__}."
        )
    return tuple(rows)


@dataclass(frozen=True, eq=False)
class EncodedSide:
    """The sources, or the targets, of all the patterns, joined end to end."""

    vocabulary: list[Any]
    tokens: Integers
    """Indices into ``vocabulary``."""
    pattern_of_token: Integers


@dataclass(frozen=True, eq=False)
class EncodedSequences:
    """Rows of sequences, stored as their patterns. Here, a pattern is a distinct row."""

    sides: dict[str, EncodedSide]
    usable: Mask
    """Which rows lack neither side."""
    pattern_of_row: Integers
    """The pattern of each usable row."""
    pattern_sizes: Integers
    """The number of rows of each pattern."""

    def atoms(self) -> Iterator[csr_array]:
        """Yield, for each side, a matrix of counts: patterns by tokens."""
        for side in self.sides.values():
            yield self._count(side.pattern_of_token, side.tokens, len(side.vocabulary))

    def compounds(self) -> Iterator[csr_array]:
        """Yield, for each n, a matrix of counts: patterns by the source's n-grams."""
        source = self.sides["source"]
        pattern = source.pattern_of_token
        has_next_token = np.append(pattern[1:] == pattern[:-1], False)
        # Start from the 1-grams. Each pass extends every n-gram by the token that follows it.
        ngrams = source.tokens
        ends = np.arange(len(ngrams))
        for _ in range(_LONGEST_NGRAM - 1):
            extendable = has_next_token[ends]
            ends = ends[extendable] + 1
            prefixes = ngrams[extendable].astype(np.int64)
            ngrams, distinct = pd.factorize(prefixes * len(source.vocabulary) + source.tokens[ends])
            yield self._count(pattern[ends], ngrams, len(distinct))

    def _count(self, patterns: Integers, codes: Integers, width: int) -> csr_array:
        indices = (patterns, codes.astype(np.int32))
        return csr_array((np.ones(len(codes)), indices), (len(self.pattern_sizes), width))

    def notes_on_unseen(self, train_counts: Integers) -> Iterator[str]:
        """Yield a note for each side with tokens that training lacks.

        ``train_counts`` is the number of training rows of each pattern.
        """
        for name, side in self.sides.items():
            size = len(side.vocabulary)
            occurrences = np.bincount(side.tokens, train_counts[side.pattern_of_token], size)
            unseen = [side.vocabulary[code] for code in np.flatnonzero(occurrences == 0)]
            if unseen:
                yield (
                    f"Training never sees {len(unseen):,} of the {size:,} distinct {name} "
                    f"tokens: {quote_list(unseen)}."
                )


def encode_sequences(data: Sequences) -> EncodedSequences:
    """Number the tokens of each side, and then the distinct rows."""
    sides = {"source": data.source}
    if data.target is not None:
        sides["target"] = data.target
    _check_size(sides)
    usable = np.ones(len(data.source), bool)
    for rows in sides.values():
        usable &= ~pd.isna(object_array(rows))

    token_ids = {name: _numbering() for name in sides}
    packed = [_pack(rows, usable, token_ids[name], name) for name, rows in sides.items()]
    patterns = _numbering()
    pattern_of_row = np.fromiter((patterns[row] for row in zip(*packed, strict=True)), np.intp)

    encoded = {}
    for index, name in enumerate(sides):
        encoded[name] = _unpack([pattern[index] for pattern in patterns], list(token_ids[name]))
    return EncodedSequences(encoded, usable, pattern_of_row, np.bincount(pattern_of_row))


def _numbering() -> dict[Any, int]:
    """Return a dict that gives each new key the next number when it is first looked up."""
    return defaultdict(count().__next__)


def _pack(
    rows: tuple[Any, ...], usable: Mask, token_ids: dict[Any, int], side: str
) -> Iterator[bytes]:
    """Yield each usable row's token ids as bytes, which are compact and can be hashed."""
    for position in np.flatnonzero(usable):
        tokens = _tokens_of(rows[position])
        try:
            if not isinstance(tokens, list | tuple):
                raise TypeError
            # A token that is itself a list raises TypeError too, as it cannot be hashed.
            yield array("i", map(token_ids.__getitem__, tokens)).tobytes()
        except TypeError:
            raise GradgapError(
                f"The {side} at position {position:,} is {quote(tokens)}. "
                "It must be a text or a flat list of tokens."
            ) from None


def _unpack(packed: list[bytes], vocabulary: list[Any]) -> EncodedSide:
    tokens = np.frombuffer(b"".join(packed), np.intc)
    lengths = np.array([len(row) for row in packed], np.intp) // tokens.itemsize
    pattern_of_token = np.repeat(np.arange(len(packed), dtype=np.int32), lengths)
    return EncodedSide(vocabulary, tokens, pattern_of_token)


def _tokens_of(row: Any) -> Any:
    if isinstance(row, str):
        return row.split()
    if hasattr(row, "tolist"):
        return row.tolist()
    if isinstance(row, list | tuple) and row and is_tensor(row[0]):
        return [token.tolist() for token in row]  # equal tensors hash differently
    return row


def _check_size(sides: dict[str, tuple[Any, ...]]) -> None:
    """Refuse too many tokens before any memory is spent on them."""
    total = 0
    for rows in sides.values():
        for row in rows:
            if isinstance(row, str):
                total += _count_words(row)
            elif isinstance(row, list | tuple) or getattr(row, "ndim", None):
                total += len(row)
            if total > MAX_TOKENS:
                raise GradgapError(
                    f"The sequences have more than {MAX_TOKENS:,} tokens in all, which is the "
                    "limit. Use a sample of the rows."
                )


def _count_words(text: str) -> int:
    """Count up to just past ``MAX_TOKENS``, piece by piece, since one text may be enormous."""
    words = 0
    for start in range(0, len(text), _CHARACTERS_PER_PIECE):
        words += len(text[start : start + _CHARACTERS_PER_PIECE].split())
        if start > 0 and not text[start - 1].isspace() and not text[start].isspace():
            words -= 1  # the word on the boundary was counted in both pieces
        if words > MAX_TOKENS:
            break
    return words
