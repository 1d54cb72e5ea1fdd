"""Tokenizing texts, and building vocabularies."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gradgap._check.readers.tables import Indices
from gradgap._evidence import Floats

MAX_WORDS_PER_TEXT = 256
"""A bag of words holds the start of a longer text."""

Vocabulary = NDArray[np.int64]
"""A lookup table from a token, level or class of the data to the id that the model knows it by."""

# Chinese, Japanese and Thai have no spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\S")


def words_and_pairs(text: str) -> list[str]:
    """Tokenize a text for a bag of words: into its words, and its pairs of adjacent words.

    >>> words_and_pairs("Not good!")
    ['not', 'good', '!', 'not good', 'good !']
    """
    words = _WORD.findall(text.casefold())[:MAX_WORDS_PER_TEXT]
    return words + [f"{first} {second}" for first, second in pairwise(words)]


@dataclass(frozen=True, eq=False)
class TokenizedTexts:
    """A column of texts as token numbers, stored end to end so that no row needs padding."""

    tokens: NDArray[np.int32]
    starts: NDArray[np.int64]
    """Where each row begins in ``tokens``."""
    lengths: NDArray[np.int64]
    distinct_tokens: int

    @classmethod
    def from_texts(cls, texts: Iterable[str | None], tokenize: Callable[[str], list[str]]) -> Self:
        """Number the tokens in order of first appearance. A missing text has no tokens."""
        numbering: defaultdict[str, int] = defaultdict(count().__next__)
        # These take far less memory than lists of Python's integers.
        tokens = array("i")
        row_lengths = array("q")
        for text in texts:
            words = tokenize(text or "")
            tokens.extend(map(numbering.__getitem__, words))
            row_lengths.append(len(words))
        lengths = np.asarray(row_lengths, np.int64)
        starts = lengths.cumsum() - lengths
        return cls(np.asarray(tokens, np.int32), starts, lengths, len(numbering))

    def counts(self, rows: Indices | slice) -> NDArray[np.intp]:
        """Count how often each token occurs in these rows."""
        is_chosen = np.zeros(len(self.lengths), bool)
        is_chosen[rows] = True
        chosen_tokens = self.tokens[is_chosen.repeat(self.lengths)]
        return np.bincount(chosen_tokens, minlength=self.distinct_tokens)

    def padded(self, rows: Indices, vocabulary: Vocabulary, extra: int = 0) -> NDArray[np.int64]:
        """Return the rows as vocabulary ids, padded with 0 to the longest row plus ``extra``."""
        positions = np.arange(self.lengths[rows].max() + extra)
        is_token = positions < self.lengths[rows, None]
        offsets = self.starts[rows, None] + positions
        ids = np.zeros(is_token.shape, np.int64)
        ids[is_token] = vocabulary[self.tokens[offsets[is_token]]]
        return ids


def training_first(in_training: NDArray[np.intp], in_all: NDArray[np.intp], least: int) -> Floats:
    """Return counts under which the values that training has ``least`` times come first.

    The other values come next if the whole data has them as often. The model learns nothing of
    those, but a twin that gets held-out rows can.
    """
    is_new = (in_training == 0) & (in_all >= least)
    return np.where(
        in_training >= least, in_training + 1.0, is_new * (1 + in_all / (in_all.max(initial=0) + 1))
    )


def build_vocabulary(
    counts: NDArray[Any], *, first_id: int, unknown_id: int, max_size: int
) -> Vocabulary:
    """Give the commonest values the ids from ``first_id`` up, and all others ``unknown_id``.

    >>> build_vocabulary(np.array([1, 0, 5]), first_id=1, unknown_id=0, max_size=9).tolist()
    [2, 0, 1]
    """
    size = min(max_size, int(np.count_nonzero(counts)))
    commonest = np.argsort(-counts, kind="stable")[:size]
    vocabulary = np.full(len(counts), unknown_id, np.int64)
    vocabulary[commonest] = first_id + np.arange(size)
    return vocabulary
