"""Hold out random combinations while every level stays in training."""

import math
from typing import Any

import numpy as np

from gradgap._errors import GradgapError
from gradgap.splits._factors import Factors
from gradgap.splits._graph import backbone, pieces
from gradgap.splits._labels import Integers, Mask
from gradgap.splits._options import fraction, generator
from gradgap.splits._parts import Lots, Parts, divide, off_target, report, tally
from gradgap.splits._rows import Rows, read
from gradgap.splits._split import Split

_NEAR = 1.1
"""A choice that misses the share by less than this factor is taken at once."""

Room = dict[Any, Integers]
"""For each factor, the rows that each level can spare."""


def automatic(
    data: Any,
    *,
    factors: Any = None,
    share: float = 0.2,
    control_share: float = 0.2,
    clusters: Any = None,
    seed: int = 0,
) -> Split:
    """Hold out whole combinations, about `share` of the rows, and keep every level in training.

    >>> digit, colour = zip(*[(d, c) for d in range(5) for c in "rgby"] * 10)
    >>> split = automatic({"digit": digit, "colour": colour})
    >>> split, len(split.combinations)
    (Split(automatic: 128 train, 32 control, 40 held-out, 0 left out), 4)
    """
    share, rng = fraction(share, "share"), generator(seed)
    control_share = fraction(control_share, "control share", zero=True)
    rows = read(data, factors, clusters)
    grid = rows.factors("automatic", 2)
    notes = []
    decent = safe = _room(rows, grid, (1 - share) / 2, 1)
    if not _fitting(grid, decent).any():
        decent = safe = _room(rows, grid, 0, 1)
        notes.append(
            "Whichever combination is held out, it takes most of the rows of one of its levels."
        )
    elif risk := (1 + control_share) / 2 if rows.clustered else control_share:
        # So many rows that chance takes them all from training less than once in 1,000 times.
        safe = _room(rows, grid, (1 - share) / 2, math.ceil(math.log(0.001, risk)))
    if not _fitting(grid, decent).any():
        raise GradgapError(
            "No combination can be held out, because each has a level that occurs in no other "
            f"combination{' or in no other cluster' if rows.clustered else ''}. That happens when "
            "one factor is nested in another. Choose factors that cross, or split at random."
        )
    # Each concession must bring the held-out rows nearer to the share by at least its factor.
    chosen, least, cut = np.zeros(len(grid.sizes), bool), math.inf, False
    for room, connected, factor in (safe, True, 1), (decent, True, 1.25), (decent, False, 3):
        if factor < least:
            choice, miss = _choose(grid, room, share * len(grid.kind), rng, connected)
            if miss * factor < least:
                chosen, least, cut = choice, miss * factor, not connected
    if cut and pieces(grid, np.flatnonzero(~chosen)) > pieces(grid, np.arange(len(chosen))):
        notes.append(
            "The seen combinations fall into groups that share no level, so training cannot "
            "show which factor makes those groups differ."
        )
    held = chosen[grid.kind]
    parts = _divide_keeping_levels(rows, grid, held, control_share, rng)
    return report(rows, parts, "automatic", (*off_target(held, share), *notes))


def _room(rows: Rows, grid: Factors, keep: float, at_least: int) -> Room:
    room = {}
    for name, codes in grid.codes.items():
        total = np.bincount(codes, grid.sizes)
        room[name] = (total - np.maximum(np.ceil(keep * total), at_least)).astype(np.int64)
        if rows.clustered:  # a level within one cluster cannot be on both sides
            level, example = codes[grid.kind], np.empty(len(total), np.intp)
            example[level] = rows.cluster
            room[name][np.bincount(level, rows.cluster != example[level]) == 0] = 0
    return room


def _fitting(grid: Factors, room: Room) -> Mask:
    fits: Mask = np.all([grid.sizes <= room[name][c] for name, c in grid.codes.items()], axis=0)
    return fits


def _choose(
    grid: Factors, room: Room, target: float, rng: np.random.Generator, connected: bool
) -> tuple[Mask, float]:
    """The best of some random choices, and the factor by which its rows miss the target."""
    fits = _fitting(grid, room)
    best, least = np.zeros(len(fits), bool), math.inf
    for _ in range(min(max(200_000 // len(fits), 1), 50)):
        order = rng.permutation(np.flatnonzero(fits))
        if connected:
            needed = np.zeros(len(fits), bool)
            needed[backbone(grid, np.concatenate([np.flatnonzero(~fits), order[::-1]]))] = True
            order = order[~needed[order]]
        if not len(order):
            continue
        chosen = _fill(grid, room, target, order)
        taken = int(grid.sizes[chosen].sum())
        miss = max(taken / target, target / taken)
        if miss < least:
            best, least = chosen, miss
        if least <= _NEAR:
            break
    return best, least


def _fill(grid: Factors, room: Room, target: float, order: Integers) -> Mask:
    """Take combinations in order, many at a time, while they fit and bring the target nearer."""
    chosen = np.zeros(len(grid.sizes), bool)
    smallest = order[grid.sizes[order].argmin()]
    while len(order := order[grid.sizes[order] < 2 * target]):
        sizes = grid.sizes[order]
        taken = order[np.cumsum(sizes) - sizes / 2 < target]
        fits = [
            _running(codes[taken], grid.sizes[taken]) <= room[name][codes[taken]]
            for name, codes in grid.codes.items()
        ]
        taken = taken[np.all(fits, axis=0)]
        chosen[taken] = True
        target -= grid.sizes[taken].sum()
        room = {
            name: room[name] - np.bincount(c[taken], grid.sizes[taken], len(room[name])).astype(int)
            for name, c in grid.codes.items()
        }
        order = order[(_fitting(grid, room) & ~chosen)[order]]
    chosen[smallest] |= not chosen.any()
    return chosen


def _running(codes: Integers, sizes: Integers) -> Integers:
    """Each size plus the earlier ones that have the same code."""
    order = np.argsort(codes.astype(np.int16), kind="stable")
    totals = np.bincount(codes, sizes).astype(np.int64)
    result = np.empty(len(codes), np.int64)
    result[order] = np.cumsum(sizes[order]) - (np.cumsum(totals) - totals)[codes[order]]
    return result


def _divide_keeping_levels(
    rows: Rows, grid: Factors, held: Mask, control_share: float, rng: np.random.Generator
) -> Parts:
    """Draw again while chance takes a level's last row from training, held-out levels first."""

    def lost(parts: Parts) -> tuple[int, int]:
        train, tested = tally(rows, parts.train), tally(rows, parts.held)
        absent = np.concatenate([np.bincount(c, train) == 0 for c in grid.codes.values()])
        needed = np.concatenate([np.bincount(c, tested) > 0 for c in grid.codes.values()])
        return int(np.sum(absent & needed)), int(np.sum(absent))

    best = divide(rows, ~held, held, control_share, Lots.draw(rows, rng))
    fewest = lost(best)
    for _ in range(min(max(10_000_000 // len(held), 5), 200)):
        if not any(fewest):
            break
        parts = divide(rows, ~held, held, control_share, Lots.draw(rows, rng))
        if (number := lost(parts)) < fewest:
            best, fewest = parts, number
    return best
