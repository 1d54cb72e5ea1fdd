"""Texts as numbered tokens, and vocabularies that know only the training rows."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from gradgap._datasets.rows import Indices
from gradgap._training.sequences import PAD

MOST_WORDS = 256
"""A text that is classified counts up to here."""

# Chinese, Japanese and Thai have no spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\S")


def words_and_pairs(text: str) -> list[str]:
    """What a bag of words holds.

    >>> words_and_pairs("Not good!")
    ['not', 'good', '!', 'not good', 'good !']
    """
    words = _WORD.findall(text.casefold())[:MOST_WORDS]
    return words + [f"{first} {second}" for first, second in pairwise(words)]


@dataclass(frozen=True, eq=False)
class Tokens:
    """All rows end to end, so that one long text does not pad the others."""

    ids: NDArray[np.int32]
    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]
    kinds: int

    @classmethod
    def of(cls, texts: Iterable[str | None], cut: Callable[[str], list[str]]) -> Self:
        numbering: defaultdict[str, int] = defaultdict(count().__next__)
        ids, lengths = array("i"), array("q")
        for text in texts:
            tokens = cut(text or "")
            ids.extend(map(numbering.__getitem__, tokens))
            lengths.append(len(tokens))
        sizes = np.asarray(lengths, np.int64)
        return cls(np.asarray(ids, np.int32), sizes.cumsum() - sizes, sizes, len(numbering))

    def counts(self, rows: Indices) -> NDArray[np.intp]:
        """How often each token occurs in these rows."""
        chosen = np.zeros(len(self.lengths), bool)
        chosen[rows] = True
        return np.bincount(self.ids[chosen.repeat(self.lengths)], minlength=self.kinds)

    def padded(self, rows: Indices, vocabulary: NDArray[np.int64], spare: int = 0) -> torch.Tensor:
        """Rows × (the longest + ``spare``), in the vocabulary's numbering."""
        places = np.arange(self.lengths[rows].max() + spare)
        filled = places < self.lengths[rows, None]
        tokens = np.full(filled.shape, PAD)
        tokens[filled] = vocabulary[self.ids[(self.starts[rows, None] + places)[filled]]]
        return torch.from_numpy(tokens)


def vocabulary(
    counts: NDArray[Any], *, first: int, most: int, unknown: int, least: int = 1
) -> NDArray[np.int64]:
    """Number the ``most`` commonest kinds from ``first`` up. Any other kind is ``unknown``.

    >>> vocabulary(np.array([1, 0, 5]), first=1, most=9, unknown=0).tolist()
    [2, 0, 1]
    """
    kept = np.argsort(-counts, kind="stable")[: min(most, int((counts >= least).sum()))]
    numbering = np.full(len(counts), unknown, np.int64)
    numbering[kept] = first + np.arange(len(kept))
    return numbering
