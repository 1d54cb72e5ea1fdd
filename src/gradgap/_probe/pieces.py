"""The rows that each of a probe's sums is over, and the rank that runs them.

As a rule a chunk is one piece. It is cut up where the estimates and the test need different rows.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto

import numpy as np

from gradgap._datasets.rows import Indices, Rows
from gradgap._datasets.sampling import Chunk, covers, derived_generator, first_row
from gradgap._evidence import BLOCKS
from gradgap._probe.outliers import Outliers

# A random loss runs twice on a sample that is over this share of its data set.
_REPEATED_SHARE = 1 / 8

_OUTLIERS_PER_CHUNK = 32


class Use(Flag):
    NONE = 0
    ESTIMATE = auto()
    TEST = auto()
    DROP = auto()
    """The plain sample, whose spread is that of the data set's population."""


@dataclass(frozen=True, eq=False)
class Piece:
    name: str
    """The data set's."""
    rows: Indices
    chunk: int
    """Its number in the data set."""
    use: Use
    key: int
    """Seeds its batches, whichever rank runs them and in whatever order."""
    factor: float = 1.0
    """What its rows' losses are multiplied by."""
    weighted: bool = True
    """False if its rows were drawn by their weights, which then must not count again."""
    repeat: bool = False
    """Whether it is the second run of the chunk's rows."""
    outliers: bool = False


@dataclass(frozen=True, eq=False)
class Design:
    """What it takes to sample these data sets well, for this loss."""

    seed: int
    own_statistics: bool = False
    """Whether BatchNorm may use each batch's own statistics, so that small batches are poor."""
    coupled_batch: int | None = None
    """The size of training's batches, if the rows of one affect each other's loss."""
    random: Container[str] = ()
    """The data sets whose rows give another gradient each time."""
    outliers: Mapping[str, Outliers] = field(default_factory=dict)

    def is_independent(self, chunks: list[Chunk], data: Rows) -> bool:
        """Whether the estimates draw each chunk from the whole data set, as training would."""
        by_weight = data.weights is not None and not covers(chunks, data)
        return by_weight or self.coupled_batch is not None

    def is_random(self, name: str, chunks: list[Chunk], data: Rows) -> bool:
        return name in self.random or self.is_independent(chunks, data)

    def is_repeated(self, name: str, chunks: list[Chunk], data: Rows) -> bool:
        """Whether each chunk runs twice, which tells the noise from the rows' own spread."""
        share = sum(len(chunk.rows) for chunk in chunks) / len(data)
        noisy = name in self.random and not self.is_independent(chunks, data)
        return noisy and chunks[0].estimated and share > _REPEATED_SHARE


def cut(chunks: Mapping[str, list[Chunk]], data: Mapping[str, Rows], design: Design) -> list[Piece]:
    """Pieces of one data set and one size follow each other."""
    pieces: list[Piece] = []
    for place, (name, own) in enumerate(chunks.items()):
        found = _Cutter(name, own, data[name], design, BLOCKS * place).pieces()
        pieces += sorted((p for p in found if len(p.rows) and p.use), key=lambda p: -len(p.rows))
    return pieces


class _Cutter:
    """Cuts up one data set's chunks."""

    def __init__(
        self, name: str, chunks: list[Chunk], data: Rows, design: Design, first_key: int
    ) -> None:
        self._name, self._chunks, self._data, self._design = name, chunks, data, design
        self._first_key, self._made = first_key, [0] * BLOCKS
        self._generator = derived_generator(design.seed, name, "pieces")
        self._independent = design.is_independent(chunks, data)
        self._runs = 2 if design.is_repeated(name, chunks, data) else 1
        known = None if covers(chunks, data) else design.outliers.get(name)
        self._outliers = np.arange(0) if known is None else known.rows

    def pieces(self) -> Iterator[Piece]:
        for number, chunk in enumerate(self._chunks):
            yield from self._of_chunk(number, chunk)
        if len(self._outliers) and self._chunks[0].estimated:
            for run in range(self._runs):
                yield from self._of_outliers(repeat=run > 0)

    def _of_chunk(self, number: int, chunk: Chunk) -> Iterator[Piece]:
        rows, tested = chunk.rows, chunk.rows[: chunk.tested]
        drop = Use.DROP if chunk.tested else Use.NONE
        if not chunk.estimated:
            yield self._piece(tested, number, Use.TEST | drop)
            return
        if self._independent:
            drawn = self._ordinary(self._as_in_training(len(rows)))
            yield self._piece(drawn, number, Use.ESTIMATE, weighted=False)
            yield self._piece(tested, number, Use.TEST | drop)
            return
        if self._design.own_statistics and chunk.partly_tested:
            yield self._piece(rows, number, Use.ESTIMATE | drop)
            yield self._piece(tested, number, Use.TEST)
        else:
            for own, use in ((rows[chunk.tested :], drop), (tested, Use.TEST | drop)):
                yield self._piece(self._ordinary(own), number, use | Use.ESTIMATE)
                yield self._piece(own[np.isin(own, self._outliers)], number, use)
        if self._runs > 1:
            yield self._piece(self._ordinary(rows), number, Use.ESTIMATE, repeat=True)

    def _of_outliers(self, *, repeat: bool) -> Iterator[Piece]:
        """Each chunk gets the known outliers, scaled to what it would hold of them on average."""
        count = len(self._outliers)
        size = min(count, max(len(self._chunks[0].rows), _OUTLIERS_PER_CHUNK))
        dealt = np.resize(self._generator.permutation(self._outliers), (BLOCKS, size))
        for number, (chunk, rows) in enumerate(zip(self._chunks, dealt, strict=True)):
            factor = len(chunk.rows) / len(self._data) * count / size
            yield self._piece(rows, number, Use.ESTIMATE, factor, repeat=repeat, outliers=True)

    def _ordinary(self, rows: Indices) -> Indices:
        return rows[~np.isin(rows, self._outliers)] if len(self._outliers) else rows

    def _as_in_training(self, size: int) -> Indices:
        data, batch = self._data, self._design.coupled_batch
        if batch is None:
            assert data.weights is not None
            return self._generator.choice(len(data), size, p=data.weights / data.weights.sum())
        batches = [data.training_batch(batch, self._generator) for _ in range(-(-size // batch))]
        return np.concatenate([first_row(data, part) + rows for part, rows in batches])

    def _piece(
        self, rows: Indices, number: int, use: Use, factor: float = 1.0, **marks: bool
    ) -> Piece:
        # A chunk's first piece has the chunk's own key, which is under 2**16.
        key = self._first_key + number + (self._made[number] << 16)
        self._made[number] += bool(len(rows))
        return Piece(self._name, rows, number, use, key, factor / self._runs, **marks)


def deal(pieces: Sequence[Piece], ranks: int) -> list[int]:
    """The rank for each piece, so that all have about as many rows. A rank's are neighbours."""
    owners, loads = [0] * len(pieces), [0] * ranks
    for index in sorted(range(len(pieces)), key=lambda i: -len(pieces[i].rows)):
        owners[index] = loads.index(min(loads))
        loads[owners[index]] += len(pieces[index].rows)
    kinds = [(piece.name, len(piece.rows)) for piece in pieces]
    order = sorted(range(len(pieces)), key=lambda i: (kinds.index(kinds[i]), owners[i]))
    return [owners[index] for index in order]
