"""Drawn chunks → their gradients → the evidence."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from torch import nn

from gradgap._evidence import BLOCKS, HELD_OUT, TRAIN, Contrast, Evidence, Floats, Sample
from gradgap._probe import pieces as cutting
from gradgap._probe.failures import NotFinite
from gradgap._probe.gradients import Passes, Tally
from gradgap._probe.onepass.shortcut import Shortcut
from gradgap._probe.optimizers import Stepper
from gradgap._probe.pieces import Piece
from gradgap._probe.ranks.team import Team
from gradgap._probe.rows import Rows
from gradgap._probe.sampling import Chunk
from gradgap._probe.slopes import slopes
from gradgap._probe.sums.chunk_sums import ChunkSums, is_large
from gradgap._probe.sums.totals import made_exact


def collect(
    passes: Passes,
    data: Mapping[str, Rows],
    chunks: Mapping[str, list[Chunk]],
    *,
    team: Team,
    batch_size: int,
    mode: str,
    stepper: Stepper | None,
    shortcut: Shortcut,
) -> tuple[Evidence, list[nn.Parameter]]:
    """The evidence, and the parameters that got no gradient."""
    pieces, names = cutting.cut(chunks, mode), list(chunks)
    owners = cutting.deal(pieces, team.size)
    drawn = [n for n in names if sum(len(chunk.rows) for chunk in chunks[n]) == len(data[n])]
    # What is said of two data sets whose rows were all drawn is exact, and no sketch may blur it.
    exact = drawn if TRAIN in drawn and len(drawn) > 1 else []
    mended = exact if is_large(passes.layout, len(pieces)) else []
    whole = {*mended, *((TRAIN, HELD_OUT) if stepper else ())}
    totals = [names.index(p.name) if p.estimated and p.name in whole else None for p in pieces]

    own = {index: piece for index, piece in enumerate(pieces) if owners[index] == team.place}
    new_sums = partial(passes.sums, owners, team=team, totals=totals)
    sums, found = _run(passes, shortcut, data, own, batch_size, new_sums)
    tallies = [found.get(index, Tally()) for index in range(len(pieces))]
    told = team.exchange([(tally.loss, tally.count) for tally in tallies])
    losses, counts = np.array([told[owner][index] for index, owner in enumerate(owners)]).T
    gram = sums.gram(precise=bool(exact))
    if not np.isfinite(gram).all():
        name = pieces[int(np.argmin(np.isfinite(np.diag(gram))))].name
        raise NotFinite(f"The gradient on {name} is not finite (NaN or infinite).")

    adding = cutting.into_chunks(pieces)
    samples = {
        name: _sample(name, data[name], chunks[name], part @ counts, part @ losses)
        for name, part in zip(names, np.split(adding, len(names)), strict=True)
    }
    estimated = adding @ gram @ adding.T
    if mended:
        known = {names.index(name): samples[name].counts for name in mended}
        estimated = made_exact(estimated, known, sums.totals.gram())
    along = None
    if stepper is not None:
        sides = [[i for i, total in enumerate(totals) if total == side] for side in (0, 1)]
        sizes = [float(samples[name].counts.sum()) for name in (TRAIN, HELD_OUT)]
        reached = [sums.reached(side) for side in sides]
        along = slopes(stepper, passes.parameters, sums.totals, sizes, reached, team)
        if not all(map(math.isfinite, along)):
            along = None
    used = sums.reached(range(len(pieces)))
    unused = [p for place, p in enumerate(passes.parameters) if place not in used]
    contrast = _contrast(pieces, gram, losses, counts)
    return Evidence(samples, _mirrored(estimated), contrast, along, sums.sketch), unused


def _run(
    passes: Passes,
    shortcut: Shortcut,
    data: Mapping[str, Rows],
    pieces: Mapping[int, Piece],
    batch_size: int,
    new_sums: Callable[..., ChunkSums],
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
        if not math.isfinite(loss := tallies[index].loss):
            raise NotFinite(f"The loss on {piece.name} is {loss}, which is not finite.")
    return sums, tallies


def _sample(name: str, data: Rows, chunks: list[Chunk], counts: Floats, losses: Floats) -> Sample:
    if not counts.any():
        raise NotFinite(
            f"Every count that loss_fn returned on {name} is 0, so its mean loss is undefined."
        )
    drawn = np.array([len(chunk.rows) for chunk in chunks], dtype=float)
    return Sample(len(data), drawn, counts, losses, data.complete)


def _contrast(
    pieces: Sequence[Piece], gram: Floats, losses: Floats, counts: Floats
) -> Contrast | None:
    tested = sorted((i for i, p in enumerate(pieces) if p.tested), key=lambda i: pieces[i].chunk)
    if not tested:
        return None
    losses, counts = losses[tested], counts[tested]
    # A chunk with no token takes the mean of all, which favours no side.
    means = np.full(len(tested), losses.sum() / counts.sum() if counts.any() else 0.0)
    np.divide(losses, counts, out=means, where=counts > 0)
    rows = BLOCKS * len(pieces[tested[0]].rows)
    return Contrast(_mirrored(gram[np.ix_(tested, tested)]), means, rows)


def _mirrored(gram: Floats) -> Floats:
    """So that the stored half gives back the same matrix bit for bit. No square is negative."""
    upper = np.triu(gram, 1)
    mirrored: Floats = upper + upper.T + np.diag(np.maximum(np.diag(gram), 0))
    return mirrored
