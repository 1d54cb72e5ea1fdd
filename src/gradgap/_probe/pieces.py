"""Cuts a probe's chunks into pieces, each of which gets one summed gradient.

A piece is a set of rows that all count in the same results (see ``Use``). As a rule a chunk is one
piece. It is cut up where the estimates and the permutation test need different rows: the test needs
chunks of equal size, and the estimates take outliers separately.
"""

import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Flag, auto

import numpy as np

from gradgap._datasets import Chunk, Indices, Rows, covers, derived_generator, first_row
from gradgap._evidence import BLOCKS
from gradgap._probe.outliers import Outliers
from gradgap._session import Reference, Selection

Chunks = Mapping[str, list[Chunk]]
"""The chunks that were drawn, by their data set's name."""

# A random loss is computed twice per row if the sample is over this share of its data set.
_REPEATED_SHARE = 1 / 8

# A chunk takes at most this many of the known outliers, or as many as it has rows if that is more.
_OUTLIERS_PER_CHUNK = 32


class Use(Flag):
    """What a piece's gradient and loss count in."""

    NONE = 0
    ESTIMATE = auto()
    """The estimates of the cosine and the paper's other quantities."""
    TEST = auto()
    """The permutation test of the held-out data against the control."""
    DROP = auto()
    """The drop in the loss. It takes the rows as they were drawn, outliers included."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A selection of rows, and its place in the probe."""

    selection: Selection
    chunk: int
    """The number of the chunk that it belongs to, in its data set."""
    use: Use
    is_repeat: bool = False
    """Whether it repeats the chunk's rows with other random numbers, to measure the noise."""
    is_outliers: bool = False
    """Whether it holds the chunk's share of the known outliers."""

    @property
    def name(self) -> str:
        return self.selection.name

    @property
    def size(self) -> int:
        return len(self.selection.rows)


@dataclass(frozen=True, eq=False)
class SamplingPlan:
    """What one probe must know of the loss and the data, in order to sample them well."""

    data: Mapping[str, Rows]
    """The data sets, and their groups and sources."""
    seed: int
    reference: Reference
    """The training rows from which BatchNorm takes its statistics."""
    own_statistics: bool = False
    """Whether BatchNorm may use each batch's own statistics, so that small batches are poor."""
    coupled_batch: int | None = None
    """Training's batch size, if the rows of a batch affect each other's loss."""
    random: Container[str] = ()
    """The data sets whose rows give another gradient each time."""
    outliers: Mapping[str, Outliers] = field(default_factory=dict)

    def draws_as_in_training(self, name: str, chunks: list[Chunk]) -> bool:
        """Return whether the estimates need rows drawn as in training: by weight, or in batches.

        Those rows come from the whole data set. The chunks' own rows then serve only the test and
        the drop.
        """
        data = self.data[name]
        by_weight = data.weights is not None and not covers(chunks, data)
        return by_weight or self.coupled_batch is not None

    def is_random(self, name: str, chunks: list[Chunk]) -> bool:
        """Return whether even a sample of all rows would leave an error."""
        return name in self.random or self.draws_as_in_training(name, chunks)

    def is_exact(self, name: str, chunks: list[Chunk]) -> bool:
        """Return whether these chunks add up to the data set's whole gradient."""
        is_whole = chunks[0].estimated and covers(chunks, self.data[name])
        return is_whole and not self.is_random(name, chunks)

    def is_repeated(self, name: str, chunks: list[Chunk]) -> bool:
        """Return whether each chunk is computed twice, to tell a random loss's noise apart."""
        if name not in self.random or self.draws_as_in_training(name, chunks):
            return False
        return chunks[0].estimated and self.drawn_share(name, chunks) > _REPEATED_SHARE

    def drawn_share(self, name: str, chunks: list[Chunk]) -> float:
        """Return the share of the data set's rows that these chunks hold."""
        return sum(len(chunk.rows) for chunk in chunks) / len(self.data[name])


def cut_into_pieces(chunks: Chunks, plan: SamplingPlan) -> list[Piece]:
    """Return the pieces of all chunks, data set by data set, and the largest of each first."""
    pieces: list[Piece] = []
    for position, (name, own) in enumerate(chunks.items()):
        found = _Cutter(name, own, plan, first_key=BLOCKS * position).pieces()
        needed = [piece for piece in found if piece.size and piece.use]
        pieces += sorted(needed, key=lambda piece: -piece.size)
    return pieces


class _Cutter:
    """Cuts up one data set's chunks."""

    def __init__(self, name: str, chunks: list[Chunk], plan: SamplingPlan, first_key: int) -> None:
        self._name = name
        self._chunks = chunks
        self._data = plan.data[name]
        self._plan = plan
        self._first_key = first_key
        self._pieces_made = [0] * BLOCKS
        self._generator = derived_generator(plan.seed, name, "pieces")
        self._as_in_training = plan.draws_as_in_training(name, chunks)
        self._repetitions = 2 if plan.is_repeated(name, chunks) else 1
        self._outliers = np.arange(0)
        if name in plan.outliers and not covers(chunks, self._data):
            self._outliers = plan.outliers[name].rows

    def pieces(self) -> Iterator[Piece]:
        for number, chunk in enumerate(self._chunks):
            yield from self._of_chunk(number, chunk)
        if len(self._outliers) and self._chunks[0].estimated:
            for repetition in range(self._repetitions):
                yield from self._of_outliers(is_repeat=repetition > 0)

    def _of_chunk(self, number: int, chunk: Chunk) -> Iterator[Piece]:
        rows = chunk.rows
        tested = rows[: chunk.tested]
        drop = Use.DROP if chunk.tested else Use.NONE
        if not chunk.estimated:
            yield Piece(self._select(tested, number), number, Use.TEST | drop)
            return
        if self._as_in_training:
            drawn = self._select(self._without_outliers(self._draw(len(rows))), number)
            # These rows were drawn by their weights, which must not count again.
            unweighted = replace(drawn, data=replace(self._data, weights=None))
            yield Piece(unweighted, number, Use.ESTIMATE)
            yield Piece(self._select(tested, number), number, Use.TEST | drop)
            return
        if self._plan.own_statistics and chunk.partly_tested:
            yield Piece(self._select(rows, number), number, Use.ESTIMATE | drop)
            yield Piece(self._select(tested, number), number, Use.TEST)
        else:
            yield from self._apart_from_outliers(rows[chunk.tested :], number, drop)
            yield from self._apart_from_outliers(tested, number, Use.TEST | drop)
        if self._repetitions > 1:
            again = self._select(self._without_outliers(rows), number)
            yield Piece(again, number, Use.ESTIMATE, is_repeat=True)

    def _apart_from_outliers(self, rows: Indices, number: int, use: Use) -> Iterator[Piece]:
        """Yield a piece of the ordinary rows, and one of any outliers that were drawn with them.

        The second does not count in the estimates, which get their outliers from ``_of_outliers``.
        """
        yield Piece(self._select(self._without_outliers(rows), number), number, use | Use.ESTIMATE)
        if len(self._outliers):
            yield Piece(self._select(rows[np.isin(rows, self._outliers)], number), number, use)

    def _of_outliers(self, *, is_repeat: bool) -> Iterator[Piece]:
        """Yield a piece of known outliers per chunk, weighted as the chunk's expected share."""
        count = len(self._outliers)
        size = min(count, max(len(self._chunks[0].rows), _OUTLIERS_PER_CHUNK))
        by_chunk = np.resize(self._generator.permutation(self._outliers), (BLOCKS, size))
        for number, (chunk, rows) in enumerate(zip(self._chunks, by_chunk, strict=True)):
            weight = len(chunk.rows) / len(self._data) * count / size
            selection = self._select(rows, number, weight)
            yield Piece(selection, number, Use.ESTIMATE, is_repeat, is_outliers=True)

    def _without_outliers(self, rows: Indices) -> Indices:
        if len(self._outliers):
            return rows[~np.isin(rows, self._outliers)]
        return rows

    def _draw(self, size: int) -> Indices:
        """Draw rows from the whole data set as training would: by weight, or in whole batches."""
        data = self._data
        batch_size = self._plan.coupled_batch
        if batch_size is None:
            assert data.weights is not None
            return self._generator.choice(len(data), size, p=data.weights / data.weights.sum())
        batches = []
        for _ in range(math.ceil(size / batch_size)):
            part, rows = data.training_batch(batch_size, self._generator)
            batches.append(first_row(data, part) + rows)
        return np.concatenate(batches)

    def _select(self, rows: Indices, number: int, weight: float = 1.0) -> Selection:
        # The key seeds the piece's random numbers, so no two pieces may share one. Its low 16 bits
        # number the chunk among all data sets, and the higher bits the piece within the chunk.
        key = self._first_key + number + self._pieces_made[number] * 2**16
        if len(rows):
            self._pieces_made[number] += 1
        return Selection(self._name, self._data, rows, key, weight / self._repetitions)
