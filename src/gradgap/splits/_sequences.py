"""Rows of token sequences, stored as the distinct rows that occur."""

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
from gradgap.splits import _words as words
from gradgap.splits._labels import Integers, Mask

MAX_TOKENS = 30_000_000
LONGEST_COMPOUND = 3


@dataclass(frozen=True, eq=False, repr=False)
class Sequences:
    """Rows of tokens. Each row is a string, which is split at whitespace, or a list of tokens.

    Atoms are the tokens of both sides. Compounds are the source's runs of two and three tokens.

    >>> Sequences(["jump twice", "walk"], [["JUMP", "JUMP"], ["WALK"]])
    Sequences(2 rows, source and target)
    """

    source: Any
    target: Any = None

    def __post_init__(self) -> None:
        for side in ("source",) if self.target is None else ("source", "target"):
            rows = getattr(self, side)
            rows = rows.tolist() if hasattr(rows, "tolist") else rows
            if not isinstance(rows, list | tuple):
                raise GradgapError(
                    f"The {side} must be a list with a text or a list of tokens for each row, "
                    f"not of type {type(rows).__name__}."
                )
            object.__setattr__(self, side, tuple(rows))
        if self.target is not None and len(self.target) != len(self.source):
            raise GradgapError(
                f"The source has {counted(len(self.source), 'row')} and the target has "
                f"{len(self.target):,}. Every row needs both."
            )

    def __repr__(self) -> str:
        sides = "source only" if self.target is None else "source and target"
        return f"Sequences({counted(len(self.source), 'row')}, {sides})"


@dataclass(frozen=True, eq=False)
class Side:
    vocabulary: list[Any]
    tokens: Integers
    """Those of all the distinct rows, end to end."""
    owner: Integers
    """Each token's distinct row."""


@dataclass(frozen=True, eq=False)
class Tokens:
    sides: dict[str, Side]
    usable: Mask
    """The rows that have every side."""
    kind: Integers
    """Each usable row's distinct row."""
    sizes: Integers
    """How often each distinct row occurs."""

    def atoms(self) -> Iterator[csr_array]:
        """Distinct rows by tokens, one side at a time."""
        for side in self.sides.values():
            yield self._counts(side.owner, side.tokens, len(side.vocabulary))

    def compounds(self) -> Iterator[csr_array]:
        """Distinct rows by the source's n-grams, one n at a time."""
        side = self.sides["source"]
        grams, ends = side.tokens, np.arange(len(side.tokens))
        continues = np.append(side.owner[1:] == side.owner[:-1], False)
        for _ in range(LONGEST_COMPOUND - 1):
            longer = continues[ends]
            ends = ends[longer] + 1
            keys = grams[longer].astype(np.int64) * len(side.vocabulary) + side.tokens[ends]
            grams, distinct = pd.factorize(keys)
            yield self._counts(side.owner[ends], grams, len(distinct))

    def _counts(self, owner: Integers, codes: Integers, width: int) -> csr_array:
        places = owner, codes.astype(np.int32)
        return csr_array((np.ones(len(codes)), places), (len(self.sizes), width))

    def unseen(self, train: Integers) -> Iterator[str]:
        """A note for each side with absent tokens, given each distinct row's training rows."""
        for name, side in self.sides.items():
            seen = np.bincount(side.tokens, train[side.owner], len(side.vocabulary))
            if absent := [side.vocabulary[i] for i in np.flatnonzero(seen == 0)]:
                yield (
                    f"Training never sees {len(absent):,} of the {len(seen):,} distinct {name} "
                    f"tokens: {words.some(absent)}."
                )


def tokenise(data: Sequences) -> Tokens:
    sides = {"source": data.source} | ({} if data.target is None else {"target": data.target})
    _check_size(sides)
    usable = np.ones(len(data.source), bool)
    for rows in sides.values():
        usable &= ~pd.isna(np.fromiter(rows, object, len(rows)))
    numbers: list[dict[Any, int]] = [defaultdict(count().__next__) for _ in sides]
    packed = [
        _pack(rows, usable, number, name)
        for (name, rows), number in zip(sides.items(), numbers, strict=True)
    ]
    distinct: dict[tuple[bytes, ...], int] = defaultdict(count().__next__)
    kind = np.fromiter(map(distinct.__getitem__, zip(*packed, strict=True)), np.intp)
    read = {}
    for i, name in enumerate(sides):
        tokens = np.frombuffer(b"".join(row[i] for row in distinct), np.intc)
        lengths = np.array([len(row[i]) for row in distinct], np.intp) // tokens.itemsize
        owner = np.repeat(np.arange(len(distinct), dtype=np.int32), lengths)
        read[name] = Side(list(numbers[i]), tokens, owner)
    return Tokens(read, usable, kind, np.bincount(kind))


def _pack(
    rows: tuple[Any, ...], usable: Mask, number: dict[Any, int], side: str
) -> Iterator[bytes]:
    for position in np.flatnonzero(usable):
        row = rows[position]
        if isinstance(row, str):
            row = row.split()
        elif hasattr(row, "tolist"):
            row = row.tolist()
        elif isinstance(row, list | tuple) and row and hasattr(row[0], "detach"):
            row = [token.tolist() for token in row]  # equal tensors hash differently
        try:
            if not isinstance(row, list | tuple):
                raise TypeError
            yield array("i", map(number.__getitem__, row)).tobytes()
        except TypeError:
            raise GradgapError(
                f"The {side} at position {position:,} is {words.quote(row)}. "
                "It must be a text or a flat list of tokens."
            ) from None


def _check_size(sides: dict[str, tuple[Any, ...]]) -> None:
    """Count before anything is stored. A text is split in pieces, since one may be enormous."""
    total, piece = 0, 1_000_000
    for rows in sides.values():
        for row in rows:
            if isinstance(row, str):
                for start in range(0, len(row), piece):
                    cut = start > 0 and not (row[start - 1].isspace() or row[start].isspace())
                    total += len(row[start : start + piece].split()) - cut
                    if total > MAX_TOKENS:
                        break
            elif isinstance(row, list | tuple) or getattr(row, "ndim", None):
                total += len(row)
            if total > MAX_TOKENS:
                raise GradgapError(
                    f"The sequences have more than {MAX_TOKENS:,} tokens in all, which is the "
                    "limit. Use a sample of the rows."
                )
