"""The steps that follow a rule's choice of rows: separate clusters, draw the control, report."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from gradgap._errors import GradgapError, counted, warn
from gradgap.splits._divergence import divergence_of_counts
from gradgap.splits._factors import EncodedFactors
from gradgap.splits._input import SplitInput
from gradgap.splits._labels import Floats, Mask
from gradgap.splits._split import Split


@dataclass(frozen=True, eq=False)
class Assignment:
    """Which of the usable rows go to each part. A row that is in no mask is left out."""

    train: Mask
    control: Mask
    held_out: Mask
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class RandomKeys:
    """The random numbers that decide an assignment.

    They are drawn ahead of their use, so that a search can try several choices with the same ones.
    """

    held_out: Floats
    """A key per cluster. Where chance decides what is held out, the lowest keys are."""
    control: Floats
    """A key per cluster. The seen clusters with the lowest keys become the control."""
    round_up: bool
    """Whether the held-out part gets the larger half of an odd number of clusters."""

    @classmethod
    def draw(cls, rows: SplitInput, rng: np.random.Generator) -> "RandomKeys":
        return cls(
            held_out=rng.random(rows.n_clusters),
            control=rng.random(rows.n_clusters),
            round_up=bool(rng.integers(2)),
        )


def sample_clusters(candidates: Mask, number: int, keys: Floats) -> Mask:
    """Choose the ``number`` candidates with the lowest keys, which is a uniform sample.

    The number of clusters is fixed, since filling up to a number of rows would favour large ones.
    """
    chosen = np.zeros(len(candidates), bool)
    if number:
        indices = np.flatnonzero(candidates)
        lowest = np.argpartition(keys[indices], number - 1)[:number]
        chosen[indices[lowest]] = True
    return chosen


def assign(
    rows: SplitInput, seen: Mask, held_out: Mask, control_share: float, keys: RandomKeys
) -> Assignment:
    """Turn a rule's choice of seen and held-out rows into parts that share no cluster.

    A cluster with rows of both kinds is *mixed*. Half of those keep only their held-out rows, and
    the others only their seen rows. If all are mixed, that leaves the held-out share unchanged.
    """
    has_seen = rows.clusters_with(seen)
    has_held_out = rows.clusters_with(held_out)
    mixed = has_seen & has_held_out
    n_mixed = int(mixed.sum())
    if not n_mixed:
        return draw_control(rows, seen, held_out, control_share, keys)

    # Depart from a half only as far as is needed to leave a cluster for every part.
    half = (n_mixed + keys.round_up) // 2
    most = int(has_seen.sum()) - fewest_seen_clusters(control_share)
    least = 0 if (has_held_out & ~mixed).any() else 1
    number = max(min(half, most), least)
    to_held_out = sample_clusters(mixed, number, keys.held_out)
    to_seen = mixed & ~to_held_out

    dropped = seen & to_held_out[rows.cluster_of_row]
    dropped |= held_out & to_seen[rows.cluster_of_row]
    assignment = draw_control(rows, seen & ~dropped, held_out & ~dropped, control_share, keys)
    note = (
        f"Left out {counted(int(dropped.sum()), 'row')} to keep clusters apart: "
        f"{counted(n_mixed, 'cluster')} had both held-out and seen combinations, "
        "and each went to one side at random."
    )
    return replace(assignment, notes=(note,))


def fewest_seen_clusters(control_share: float) -> int:
    """Return how many clusters must stay seen: one for training, and one for the control if any."""
    return 2 if control_share else 1


def draw_control(
    rows: SplitInput, seen: Mask, held_out: Mask, control_share: float, keys: RandomKeys
) -> Assignment:
    """Divide the seen rows between train and control, in whole clusters."""
    if not held_out.any():
        raise GradgapError("No usable row is held out. Hold out at least one.")
    candidates = rows.clusters_with(seen)
    n_candidates = int(candidates.sum())
    if not n_candidates:
        raise GradgapError(
            f"Every {rows.noun} is held out, so none is left for training. "
            f"Hold out less, or use more {rows.noun}s."
        )
    if n_candidates < fewest_seen_clusters(control_share):
        raise GradgapError(
            f"Only one {rows.noun} is not held out, and training and the control need one each. "
            f"Hold out less, or use more {rows.noun}s."
        )
    n_control = 0
    if control_share:
        n_control = int(np.clip(round(control_share * n_candidates), 1, n_candidates - 1))
    control_clusters = sample_clusters(candidates, n_control, keys.control)
    control = seen & control_clusters[rows.cluster_of_row]
    return Assignment(train=seen & ~control, control=control, held_out=held_out)


def notes_on_share(held_out: Mask, share: float) -> list[str]:
    """Return a note if the held-out rows miss the requested share by more than a factor of 1.5."""
    actual = held_out.mean()
    if 2 / 3 <= actual / share <= 3 / 2:
        return []
    return [
        f"The rule chose {100 * actual:.3g}% of the rows to hold out, not {100 * share:.3g}%, "
        "since it moves only whole rows, combinations or clusters, and some must stay in training."
    ]


def build_split(
    rows: SplitInput, assignment: Assignment, rule: str, notes: Iterable[str] = ()
) -> Split:
    """Measure an assignment, return it as a ``Split``, and issue each note as a warning."""
    encoded = rows.encoded
    train_counts = rows.count_per_pattern(assignment.train)
    control_counts = rows.count_per_pattern(assignment.control)
    held_out_counts = rows.count_per_pattern(assignment.held_out)
    divergence = divergence_of_counts(encoded, train_counts, held_out_counts)

    combinations: tuple[dict[object, object], ...] = ()
    if isinstance(encoded, EncodedFactors):
        only_held_out = (held_out_counts > 0) & (train_counts == 0) & (control_counts == 0)
        combinations = encoded.decode(only_held_out)

    positions = np.flatnonzero(encoded.usable)
    left_out = np.ones(len(encoded.usable), bool)
    left_out[positions[assignment.train | assignment.control | assignment.held_out]] = False
    split = Split(
        train=positions[assignment.train],
        control=positions[assignment.control],
        held_out=positions[assignment.held_out],
        left_out=np.flatnonzero(left_out),
        rule=rule,
        combinations=combinations,
        atom_divergence=divergence.atom,
        compound_divergence=divergence.compound,
        notes=(*rows.notes, *notes, *assignment.notes, *encoded.notes_on_unseen(train_counts)),
    )
    for note in split.notes:
        warn(note)
    return split
