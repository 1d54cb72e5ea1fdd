"""Decides which chunks share a pass. Whatever goes wrong, the plain path takes over in silence."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from itertools import groupby
from typing import NamedTuple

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

# The proofs are made again when the probes have grown by these factors, since models change.
_AFTER_SUCCESS, _AFTER_FAILURE = 8, 2


class _Located(NamedTuple):
    """A piece that lies in one part of its data set."""

    number: int
    piece: Piece
    part: Part
    rows: Indices
    """In the part's own numbering."""


class Shortcut:
    def __init__(self, data: Mapping[str, Rows], batch_size: int) -> None:
        self._data, self._batch_size = data, batch_size
        self._proofs: dict[str, Proof] = {}
        self._probes, self._next_proofs = 0, dict.fromkeys(data, 1)
        self.taken = 0
        """How many of the last probe's pieces shared a pass."""

    @property
    def proved(self) -> bool:
        """For any data set."""
        return bool(self._proofs)

    def prepare(
        self,
        trial: Callable[[], AbstractContextManager[Passes]],
        chunks: Mapping[str, list[Chunk]],
        seed: int,
    ) -> None:
        """Call before each probe that may use it. ``trial()`` isolates the model."""
        self._probes += 1
        due = [name for name in chunks if self._is_due(name, chunks[name])]
        if not due:
            return
        with trial() as passes:
            for name in due:
                self._give_up(name)
                with suppress(Exception):
                    self._proofs[name] = prove(passes, self._data[name], name, seed)
                    self._next_proofs[name] = self._probes * _AFTER_SUCCESS

    def add(
        self, passes: Passes, sums: Sums, pieces: Mapping[int, Piece]
    ) -> dict[int, Tally] | None:
        """The tallies of the pieces that it took. ``None`` if it failed, and spoilt the sums."""
        tallies: dict[int, Tally] = {}
        self.taken = 0
        for name, proof in list(self._proofs.items()):
            own = {number: piece for number, piece in pieces.items() if piece.name == name}
            for group in self._groups(own, self._most_rows(passes, proof)):
                joint = None
                try:
                    joint = self._forward(passes, group, proof)
                    joint.add([sums] * len(joint.sites), group[0].number, proof.time_first)
                except Exception:  # if it is the user's, the plain path will meet it too
                    self._give_up(name)
                    if joint is None:
                        break
                    return None
                tallies.update(zip((one.number for one in group), joint.tallies, strict=True))
        self.taken = len(tallies)
        return tallies

    def _is_due(self, name: str, chunks: list[Chunk]) -> bool:
        useful = any(1 < len(chunk.rows) <= self._batch_size // 2 for chunk in chunks)
        return (
            useful and self._batch_size >= CHUNKS * ROWS and self._probes >= self._next_proofs[name]
        )

    def _give_up(self, name: str) -> None:
        self._proofs.pop(name, None)
        self._next_proofs[name] = self._probes * _AFTER_FAILURE

    def _most_rows(self, passes: Passes, proof: Proof) -> int:
        weights = sum(p.numel() * p.itemsize for p in passes.model.parameters())
        least = _ROOM_ON_HOST if passes.leaves[0].is_cpu else _ROOM
        room = max(_TIMES_THE_WEIGHTS * weights, least)
        return min(self._batch_size, int(room / max(proof.row_bytes, 1)))

    def _groups(self, pieces: Mapping[int, Piece], most_rows: int) -> Iterator[list[_Located]]:
        """Neighbours of one size from one part, in the fewest groups of even size."""
        located = [
            _Located(number, piece, part, own)
            for number, piece in pieces.items()
            for part, own in by_member(self._data[piece.name].parts, piece.rows)
            if len(own) == len(piece.rows) > 1
        ]

        def kind(place: int) -> tuple[int, int, int]:
            one = located[place]
            return one.number - place, id(one.part), len(one.rows)

        for (*_, size), places in groupby(range(len(located)), kind):
            alike = list(places)
            for group in np.array_split(alike, -(-len(alike) // max(most_rows // size, 1))):
                if len(group) > 1:
                    yield [located[place] for place in group]

    @staticmethod
    def _forward(passes: Passes, group: list[_Located], proof: Proof) -> Joint:
        name = group[0].piece.name
        batches = [passes.batch(one.part, one.rows, name, one.piece.key) for one in group]
        joint = Joint(passes, batches, len(group[0].rows), name, proof.replayed)
        if joint.outline != proof.outline:
            raise Unfit
        return joint
