"""The rows that each of a probe's sums is over, and the rank that runs them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gradgap._probe.rows import Indices
from gradgap._probe.sampling import Chunk


@dataclass(frozen=True, eq=False)
class Piece:
    """A chunk or, where the test uses only the start of one, a part of it."""

    name: str
    """The data set's."""
    rows: Indices
    chunk: int
    """Counted over all data sets."""
    estimated: bool
    """Whether it is part of its chunk in the estimates."""
    tested: bool
    key: int
    """Seeds its batches, whichever rank runs them and in whatever order."""


def cut(chunks: Mapping[str, list[Chunk]], mode: str) -> list[Piece]:
    """Pieces of one data set and one size follow each other."""
    flat = [(name, chunk) for name in chunks for chunk in chunks[name]]
    pieces: list[Piece] = []
    spare = len(flat)
    for index, (name, chunk) in enumerate(flat):
        rows = chunk.rows
        if chunk.partly_tested:
            # With batch statistics on, the few rows left over would make a poor batch.
            shared = mode == "eval"
            pieces.append(Piece(name, rows[: chunk.tested], index, shared, True, spare))
            rows, spare = rows[chunk.tested * shared :], spare + 1
        pieces.append(Piece(name, rows, index, True, chunk.tested == len(chunk.rows), index))
    return sorted(pieces, key=lambda piece: (list(chunks).index(piece.name), -len(piece.rows)))


def deal(pieces: Sequence[Piece], ranks: int) -> list[int]:
    """The rank for each piece, so that all have about as many rows. A rank's are neighbours."""
    owners, loads = [0] * len(pieces), [0] * ranks
    for index in sorted(range(len(pieces)), key=lambda i: -len(pieces[i].rows)):
        owners[index] = loads.index(min(loads))
        loads[owners[index]] += len(pieces[index].rows)
    kinds = [(piece.name, len(piece.rows)) for piece in pieces]
    order = sorted(range(len(pieces)), key=lambda i: (kinds.index(kinds[i]), owners[i]))
    return [owners[index] for index in order]
