"""Drawn chunks → their gradients → the inner products of those."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gradgap._datasets.rows import Rows
from gradgap._datasets.sampling import Chunk, covers
from gradgap._distributed.ranks import Ranks
from gradgap._evidence import HELD_OUT, TRAIN
from gradgap._probe import pieces as cutting
from gradgap._probe.collected import Collected, require_finite
from gradgap._probe.optimizers import Stepper
from gradgap._probe.pieces import Design, Use
from gradgap._probe.slopes import slopes
from gradgap._session.passes import Passes, Tally
from gradgap._session.sums.chunk_sums import is_large


def collect(
    passes: Passes,
    data: Mapping[str, Rows],
    chunks: Mapping[str, list[Chunk]],
    *,
    ranks: Ranks,
    batch_size: int,
    design: Design,
    stepper: Stepper | None = None,
    layers: Sequence[str] = (),
    strict: bool = False,
) -> Collected:
    """The first data set is the one that the others are compared with.

    ``layers`` has a name for each of the passes' parameters, or none at all. If ``strict``,
    the first loss that is not finite ends the work, with an error that names its rank.
    """
    pieces, names = cutting.cut(chunks, data, design), list(chunks)
    owners = cutting.deal(pieces, ranks.size)
    drawn = [name for name in names if is_exact(name, chunks[name], data[name], design)]
    # What is said of two data sets whose rows were all drawn is exact, and no sketch may blur it.
    exact = drawn if names[0] in drawn and len(drawn) > 1 else []
    mended = exact if is_large(passes.layout, len(pieces)) else []
    whole = list(dict.fromkeys((*((TRAIN, HELD_OUT) if stepper else ()), *mended)))
    totals = [
        whole.index(piece.name) if Use.ESTIMATE in piece.use and piece.name in whole else None
        for piece in pieces
    ]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(layers))}

    sums = passes.sums(
        owners, ranks=ranks, totals=totals, layers=[numbers[name] for name in layers]
    )
    tallies = [Tally()] * len(pieces)
    unweighted = {name: replace(data[name], weights=None) for name in names}
    for index, piece in enumerate(pieces):
        if owners[index] == ranks.index:
            name = piece.name
            own = data[name] if piece.weighted else unweighted[name]
            tallies[index] = passes.add(
                sums, index, name, own, piece.rows, batch_size, piece.key, piece.factor
            )
            if strict:
                require_finite(tallies[index].loss, name)
    told = ranks.all_gather([(tally.loss, tally.count) for tally in tallies])
    losses, counts = np.array([told[owner][index] for index, owner in enumerate(owners)]).T
    grams = sums.grams(precise=bool(exact))
    along = None
    if stepper is not None and np.isfinite(grams).all():
        sides = [[i for i, total in enumerate(totals) if total == side] for side in (0, 1)]
        sizes = [float(counts[side].sum()) for side in sides]
        if all(sizes):
            reached = [sums.reached(side) for side in sides]
            along = slopes(stepper, passes.parameters, sums.totals, sizes, reached, ranks)
    used = sums.reached(range(len(pieces)))
    return Collected(
        data=data,
        pieces=pieces,
        chunks=chunks,
        design=design,
        floor=passes.agreed_form(ranks).floor,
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


def is_exact(name: str, chunks: list[Chunk], data: Rows, design: Design) -> bool:
    """Whether these chunks add up to the data set's whole gradient."""
    return chunks[0].estimated and covers(chunks, data) and not design.is_random(name, chunks, data)
