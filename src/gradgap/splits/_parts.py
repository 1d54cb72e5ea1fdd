"""What every rule does once it has chosen rows: keep clusters whole, carve the control, report."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gradgap._errors import GradgapError, counted, warn
from gradgap.splits._divergence import measure
from gradgap.splits._factors import Factors
from gradgap.splits._labels import Floats, Integers, Mask
from gradgap.splits._rows import Rows
from gradgap.splits._split import Split


@dataclass(frozen=True, eq=False)
class Parts:
    """Masks over the usable rows."""

    train: Mask
    control: Mask
    held: Mask
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Lots:
    """Random numbers, drawn apart from their use so that a search can use the same ones again."""

    side: Floats
    control: Floats
    """Each has one per cluster."""
    odd_to_held: bool

    @classmethod
    def draw(cls, rows: Rows, rng: np.random.Generator) -> "Lots":
        return cls(rng.random(rows.clusters), rng.random(rows.clusters), bool(rng.integers(2)))


def touched(rows: Rows, chosen: Mask) -> Mask:
    """The clusters that have a chosen row."""
    result = np.zeros(rows.clusters, bool)
    result[rows.cluster[chosen]] = True
    return result


def sample(among: Mask, number: int, lots: Floats) -> Mask:
    """Those with the lowest lots.

    The number is fixed beforehand. Filling up to a number of rows would favour large clusters.
    """
    chosen, candidates = np.zeros(len(among), bool), np.flatnonzero(among)
    if number:
        chosen[candidates[np.argpartition(lots[candidates], number - 1)[:number]]] = True
    return chosen


def divide(rows: Rows, seen: Mask, held: Mask, control_share: float, lots: Lots) -> Parts:
    """Send half of the clusters that have rows on both sides to each, then carve the control.

    Half, because the held-out share of what is kept stays the same when all clusters are mixed.
    """
    in_seen, in_held = touched(rows, seen), touched(rows, held)
    mixed = in_seen & in_held
    number = int(mixed.sum())
    if not number:
        return carve(rows, seen, held, control_share, lots)
    least = 0 if (in_held & ~mixed).any() else 1
    most = int(in_seen.sum()) - (2 if control_share else 1)
    to_held = sample(mixed, max(least, min(most, (number + lots.odd_to_held) // 2)), lots.side)
    lost = (seen & to_held[rows.cluster]) | (held & (mixed & ~to_held)[rows.cluster])
    note = (
        f"Left out {counted(int(lost.sum()), 'row')} to keep clusters apart: "
        f"{counted(number, 'cluster')} had both held-out and seen combinations, "
        "and each went to one side at random."
    )
    return carve(rows, seen & ~lost, held & ~lost, control_share, lots, note)


def carve(
    rows: Rows, seen: Mask, held: Mask, control_share: float, lots: Lots, *notes: str
) -> Parts:
    if not held.any():
        raise GradgapError("No usable row is held out. Hold out at least one.")
    candidates = touched(rows, seen)
    number = int(candidates.sum())
    unit = "cluster" if rows.clustered else "row"
    if not number:
        raise GradgapError(
            f"Every {unit} is held out, so none is left for training. "
            f"Hold out less, or use more {unit}s."
        )
    if control_share and number == 1:
        raise GradgapError(
            f"Only one {unit} is not held out, and training and the control need one each. "
            f"Hold out less, or use more {unit}s."
        )
    wanted = min(max(round(control_share * number), 1), number - 1) if control_share else 0
    control = seen & sample(candidates, wanted, lots.control)[rows.cluster]
    return Parts(seen & ~control, control, held, notes)


def tally(rows: Rows, chosen: Mask) -> Integers:
    """The chosen rows of each kind."""
    return np.bincount(rows.content.kind[chosen], minlength=len(rows.content.sizes))


def off_target(held: Mask, share: float) -> tuple[str, ...]:
    if 2 / 3 <= held.mean() / share <= 3 / 2:
        return ()
    return (
        f"The rule chose {100 * held.mean():.3g}% of the rows to hold out, not {100 * share:.3g}%, "
        "since it moves only whole rows, combinations or clusters, and some must stay in training.",
    )


def report(rows: Rows, parts: Parts, rule: str, notes: Iterable[str] = ()) -> Split:
    content = rows.content
    train, held = tally(rows, parts.train), tally(rows, parts.held)
    found = measure(content, train, held)
    whole = (held > 0) & (train == 0) & (tally(rows, parts.control) == 0)
    positions = np.flatnonzero(content.usable)
    left_out = np.ones(len(content.usable), bool)
    left_out[positions[parts.train | parts.control | parts.held]] = False
    split = Split(
        train=positions[parts.train],
        control=positions[parts.control],
        held_out=positions[parts.held],
        left_out=np.flatnonzero(left_out),
        rule=rule,
        combinations=content.spell(whole) if isinstance(content, Factors) else (),
        atom_divergence=found.atom,
        compound_divergence=found.compound,
        notes=(*rows.notes, *notes, *parts.notes, *content.unseen(train)),
    )
    for note in split.notes:
        warn(note)
    return split
