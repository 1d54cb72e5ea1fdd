"""Decides which chunks share a pass. Whatever goes wrong, the plain path takes over in silence."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from itertools import groupby

import numpy as np

from gradgap._probe.gradients import Passes, Tally
from gradgap._probe.onepass.joint import Joint
from gradgap._probe.onepass.proof import CHUNKS, ROWS, Proof, prove
from gradgap._probe.onepass.rules import Unfit
from gradgap._probe.pieces import Piece
from gradgap._probe.rows import Indices, Part, Rows, by_member
from gradgap._probe.sampling import Chunk
from gradgap._probe.sums.blocks import Sums

# A pass gains nothing more once its activations are a few times the weights, and on a CPU it then
# falls out of the cache. The choice does not rest on a clock, so that a run can be repeated.
_TIMES_THE_WEIGHTS, _ROOM_ON_HOST, _ROOM = 4, 2**25, 2**30

# The proof is made again when the probes have grown by these factors, since models change.
_AFTER_SUCCESS, _AFTER_FAILURE = 8, 2


class Shortcut:
    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._proof: Proof | None = None
        self._probes, self._next_proof = 0, 1
        self.taken = 0
        """How many of the last probe's pieces shared a pass."""

    @property
    def proved(self) -> bool:
        return self._proof is not None

    def prepare(
        self,
        trial: Callable[[], AbstractContextManager[Passes]],
        train: Rows,
        chunks: Mapping[str, list[Chunk]],
        seed: int,
    ) -> None:
        """Call before each probe that may use it. ``trial()`` isolates the model."""
        self._probes += 1
        sizes = (len(chunk.rows) for drawn in chunks.values() for chunk in drawn)
        useful = any(1 < size <= self._batch_size // 2 for size in sizes)
        if self._probes < self._next_proof or not useful or self._batch_size < CHUNKS * ROWS:
            return
        self._give_up()
        with trial() as passes, suppress(Exception):
            self._proof = prove(passes, train, seed)
            self._next_proof = self._probes * _AFTER_SUCCESS

    def add(
        self, passes: Passes, sums: Sums, data: Mapping[str, Rows], pieces: Mapping[int, Piece]
    ) -> dict[int, Tally] | None:
        """The tallies of the pieces that it took. ``None`` if it failed, and spoilt the sums."""
        tallies: dict[int, Tally] = {}
        self.taken = 0
        if (proof := self._proof) is None:
            return tallies
        try:
            for indices, part, rows in self._passes(data, pieces, self._most_rows(passes, proof)):
                first, count = pieces[indices[0]], len(indices)
                batch = passes.batch(part, rows, first.name, first.key)
                joint = Joint(
                    passes,
                    batch,
                    first.name,
                    chunks=count,
                    rows=len(first.rows),
                    modules=proof.replayed,
                )
                if joint.outline != proof.outline:
                    raise Unfit
                joint.add(sums, indices[0], proof.time_first)
                tallies.update(zip(indices, joint.tallies, strict=True))
                del joint, batch
        except Exception:  # if it is the user's, the plain path will meet it too
            self._give_up()
            return None
        self.taken = len(tallies)
        return tallies

    def _give_up(self) -> None:
        self._proof, self._next_proof = None, self._probes * _AFTER_FAILURE

    def _most_rows(self, passes: Passes, proof: Proof) -> int:
        weights = sum(p.numel() * p.itemsize for p in passes.model.parameters())
        least = _ROOM_ON_HOST if passes.leaves[0].is_cpu else _ROOM
        room = max(_TIMES_THE_WEIGHTS * weights, least)
        return min(self._batch_size, int(room / max(proof.row_bytes, 1)))

    @staticmethod
    def _passes(
        data: Mapping[str, Rows], pieces: Mapping[int, Piece], most_rows: int
    ) -> Iterator[tuple[list[int], Part, Indices]]:
        """Neighbouring pieces of one size from one part of a data set, with all of their rows."""
        located = {}
        for index, piece in pieces.items():
            for part, own in by_member(data[piece.name].parts, piece.rows):
                if len(own) == len(piece.rows) > 1:
                    located[index] = part, own

        def kind(entry: tuple[int, int]) -> tuple[int, str, int, int]:
            position, index = entry
            return (
                index - position,
                pieces[index].name,
                id(located[index][0]),
                len(pieces[index].rows),
            )

        for (*_, size), entries in groupby(enumerate(located), kind):
            alike = [index for _, index in entries]
            # The fewest passes, of even size.
            for group in np.array_split(alike, -(-len(alike) // max(most_rows // size, 1))):
                if len(indices := group.tolist()) > 1:
                    rows = np.concatenate([located[index][1] for index in indices])
                    yield indices, located[indices[0]][0], rows
