"""Drawn chunks → their gradients → the evidence."""

import math
from collections.abc import Mapping
from dataclasses import astuple

import numpy as np
from torch import nn

from gradgap._evidence import BLOCKS, HELD_OUT, TRAIN, Contrast, Evidence, Floats, Sample
from gradgap._probe.failures import NotFinite
from gradgap._probe.gradients import Passes, Tally
from gradgap._probe.optimizers import Stepper
from gradgap._probe.ranks.team import Team
from gradgap._probe.rows import Indices, Rows
from gradgap._probe.sampling import Chunk
from gradgap._probe.slopes import slopes
from gradgap._probe.vectors import Vectors


def vectors_held(chunks: Mapping[str, list[Chunk]], ranks: int) -> int:
    """Over all ranks. While they trade their vectors, each is held twice."""
    count = sum(1 + chunk.partly_tested for drawn in chunks.values() for chunk in drawn)
    return count * (2 if ranks > 1 else 1)


def _owners(chunks: list[Chunk], ranks: int) -> list[int]:
    """The rank for each vector, so that all ranks have about as many rows.

    Each chunk gets a vector. One that the test uses only in part gets a second, for that part.
    """
    owners, loads = [0] * len(chunks), [0] * ranks
    for index in sorted(range(len(chunks)), key=lambda i: -len(chunks[i].rows)):
        owners[index] = loads.index(min(loads))
        loads[owners[index]] += len(chunks[index].rows)
    return owners + [owners[i] for i, chunk in enumerate(chunks) if chunk.partly_tested]


def collect(
    passes: Passes,
    data: Mapping[str, Rows],
    chunks: Mapping[str, list[Chunk]],
    *,
    team: Team,
    batch_size: int,
    mode: str,
    stepper: Stepper | None,
) -> tuple[Evidence, list[nn.Parameter]]:
    """The evidence, and the parameters that got no gradient.

    A rank takes whole chunks, so every batch is the one that a single process would run.
    """
    flat = [(name, chunk) for name in chunks for chunk in chunks[name]]
    owners = _owners([chunk for _, chunk in flat], team.size)
    vectors = Vectors(passes.parameters, len(owners), team, owners)
    tallies = [Tally()] * len(owners)
    spares = iter(range(len(flat), len(tallies)))

    def add(index: int, name: str, rows: Indices) -> None:
        tallies[index] += passes.add(vectors, index, name, data[name], rows, batch_size)
        if not math.isfinite(loss := tallies[index].loss):
            raise NotFinite(f"The loss on {name} is {loss}, which is not finite.")

    tested = []
    for index, (name, chunk) in enumerate(flat):
        done = 0
        if chunk.tested:
            tested.append(next(spares) if chunk.partly_tested else index)
        if owners[index] != team.place:
            continue
        if chunk.partly_tested:
            add(tested[-1], name, chunk.rows[: chunk.tested])
            # With batch statistics on, the few rows left over would make a poor batch.
            if mode == "eval":
                vectors.copy(tested[-1], index)
                tallies[index], done = tallies[tested[-1]], chunk.tested
        add(index, name, chunk.rows[done:])

    if team.size > 1:
        told = team.exchange([astuple(tally) for tally in tallies])
        tallies = [Tally(*told[owner][index]) for index, owner in enumerate(owners)]
    vectors.pool()
    gram = vectors.gram()
    if not np.isfinite(gram).all():
        name, _ = flat[int(np.argmin(np.isfinite(np.diag(gram)[: len(flat)])))]
        raise NotFinite(f"The gradient on {name} is not finite (NaN or infinite).")
    samples = {
        name: _sample(name, data[name], chunks[name], tallies[BLOCKS * i : BLOCKS * (i + 1)])
        for i, name in enumerate(chunks)
    }
    contrast = None
    if tested:
        losses, rows = _means([tallies[i] for i in tested]), BLOCKS * flat[-1][1].tested
        contrast = Contrast(gram[np.ix_(tested, tested)], losses, rows)
    along = None
    if stepper is not None:
        counts = float(samples[TRAIN].counts.sum()), float(samples[HELD_OUT].counts.sum())
        along = slopes(stepper, passes.parameters, vectors, counts, team)
        if not all(map(math.isfinite, along)):
            along = None
    reached = vectors.reached(range(len(owners)))
    unused = [p for place, p in enumerate(passes.parameters) if place not in reached]
    return Evidence(samples, gram[: len(flat), : len(flat)].copy(), contrast, along), unused


def _sample(name: str, data: Rows, chunks: list[Chunk], tallies: list[Tally]) -> Sample:
    if not any(tally.count for tally in tallies):
        raise NotFinite(
            f"Every count that loss_fn returned on {name} is 0, so its mean loss is undefined."
        )
    return Sample(
        rows=len(data),
        drawn=np.array([len(chunk.rows) for chunk in chunks], dtype=float),
        counts=np.array([tally.count for tally in tallies]),
        loss_sums=np.array([tally.loss for tally in tallies]),
        complete=data.complete,
    )


def _means(tallies: list[Tally]) -> Floats:
    """Each chunk's mean loss. One with no token takes the mean of all, which favours no side."""
    total = sum(tallies, Tally())
    neutral = total.loss / total.count if total.count else 0.0
    return np.array([tally.loss / tally.count if tally.count else neutral for tally in tallies])
