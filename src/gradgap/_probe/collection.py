"""Drawn chunks → their gradients → the inner products of those."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from gradgap._evidence import HELD_OUT, TRAIN
from gradgap._probe import pieces as cutting
from gradgap._probe.collected import Collected, require_finite
from gradgap._probe.gradients import Passes, Tally
from gradgap._probe.onepass.shortcut import Shortcut
from gradgap._probe.optimizers import Stepper
from gradgap._probe.pieces import Piece
from gradgap._probe.ranks.team import Team
from gradgap._probe.rows import Rows
from gradgap._probe.sampling import Chunk, covers
from gradgap._probe.slopes import slopes
from gradgap._probe.sums.chunk_sums import ChunkSums, is_large


def collect(
    passes: Passes,
    data: Mapping[str, Rows],
    chunks: Mapping[str, list[Chunk]],
    *,
    team: Team,
    batch_size: int,
    mode: str,
    shortcut: Shortcut,
    stepper: Stepper | None = None,
    layers: Sequence[str] = (),
    strict: bool = False,
) -> Collected:
    """The first data set is the one that the others are compared with.

    ``layers`` has a name for each of the passes' parameters, or none at all. If ``strict``,
    the first loss that is not finite ends the work, with an error that names its rank.
    """
    pieces, names = cutting.cut(chunks, mode), list(chunks)
    owners = cutting.deal(pieces, team.size)
    drawn = [name for name in names if covers(chunks[name], data[name])]
    # What is said of two data sets whose rows were all drawn is exact, and no sketch may blur it.
    exact = drawn if names[0] in drawn and len(drawn) > 1 else []
    mended = exact if is_large(passes.layout, len(pieces)) else []
    whole = list(dict.fromkeys((*((TRAIN, HELD_OUT) if stepper else ()), *mended)))
    totals = [whole.index(p.name) if p.estimated and p.name in whole else None for p in pieces]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(layers))}

    own = {index: piece for index, piece in enumerate(pieces) if owners[index] == team.place}
    new_sums = partial(
        passes.sums, owners, team=team, totals=totals, layers=[numbers[name] for name in layers]
    )
    sums, found = _run(passes, shortcut, data, own, batch_size, new_sums, strict)
    tallies = [found.get(index, Tally()) for index in range(len(pieces))]
    told = team.exchange([(tally.loss, tally.count) for tally in tallies])
    losses, counts = np.array([told[owner][index] for index, owner in enumerate(owners)]).T
    grams = sums.grams(precise=bool(exact))
    along = None
    if stepper is not None and np.isfinite(grams).all():
        sides = [[i for i, total in enumerate(totals) if total == side] for side in (0, 1)]
        sizes = [float(counts[side].sum()) for side in sides]
        if all(sizes):
            reached = [sums.reached(side) for side in sides]
            along = slopes(stepper, passes.parameters, sums.totals, sizes, reached, team)
    used = sums.reached(range(len(pieces)))
    return Collected(
        data=data,
        pieces=pieces,
        chunks=chunks,
        losses=losses,
        counts=counts,
        grams=grams,
        layers=list(numbers),
        sketch=sums.sketch,
        mended={name: whole.index(name) for name in mended},
        exact=sums.totals.grams(sums.spans) if mended else None,
        slopes=along if along and all(map(math.isfinite, along)) else None,
        unused=[p for place, p in enumerate(passes.parameters) if place not in used],
    )


def _run(
    passes: Passes,
    shortcut: Shortcut,
    data: Mapping[str, Rows],
    pieces: Mapping[int, Piece],
    batch_size: int,
    new_sums: Callable[..., ChunkSums],
    strict: bool,
) -> tuple[ChunkSums, dict[int, Tally]]:
    """Add each piece's gradient to its sum: several in a pass where that is proved right."""
    sums = new_sums(products=shortcut.proved)
    tallies = shortcut.add(passes, sums, pieces)
    if tallies is None:  # it gave up half way
        del sums
        sums, tallies = new_sums(), {}
    for index, piece in pieces.items():
        if index not in tallies:
            name, rows = piece.name, piece.rows
            tallies[index] = passes.add(sums, index, name, data[name], rows, batch_size, piece.key)
        if strict:
            require_finite(tallies[index].loss, piece.name)
    return sums, tallies
