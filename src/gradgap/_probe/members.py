"""Measures the members of a dict of data sets: held-out groups and training sources.

Each has a sample of its own, so that a rare one is measured as well as a common one. They run after
the whole data sets, and change none of their numbers.

A member's *side* is the data set that it belongs to, ``TRAIN`` or ``HELD_OUT``. Its *name* is its
key in the user's dict, and its *label* has both, as in ``held_out['night']``.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gradgap._datasets import BlockCut, Chunk, ChunkSampler, MemberSampler, Rows, covers
from gradgap._errors import NotFinite
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN, Evidence, Member, Scores
from gradgap._probe.outliers import Outliers
from gradgap._probe.pieces import Chunks, SamplingPlan
from gradgap._probe.products import Products, take_products
from gradgap._session import Session

# The most members on each side. With many more, Holm's correction would ask for a smaller p-value
# than the permutation test can give.
_MOST_MEMBERS = 64

# This many members share one computation of the other side's gradients. The Gram matrix grows with
# the square of their number.
_AT_A_TIME = 16

_ROWS_FOR_BATCHES_OF_8 = 8 * BLOCKS

_PLURAL = {TRAIN: "sources", HELD_OUT: "groups"}
_OTHER_SIDE = {HELD_OUT: TRAIN, TRAIN: HELD_OUT}


@dataclass(frozen=True)
class MeasuredMembers:
    """The evidence about each member, by side and name, and the notes that go with it."""

    by_side: dict[str, dict[str, Member]]
    notes: list[str]


@dataclass(frozen=True, eq=False)
class _Entry:
    """A member that is large enough to be measured."""

    side: str
    name: str
    label: str
    """What errors call it, such as ``held_out['night']``."""
    first_row: int
    """The number of its first row in its side."""
    sampler: MemberSampler
    control: str | None
    """The label of the control's rows that it is tested against, or ``None`` if it is not tested.

    Groups with the same ``BlockCut`` share these rows.
    """


class Members:
    """The groups and sources of a probe's data sets, each with a sampler of its own."""

    def __init__(self, data: Mapping[str, Rows], sampler: ChunkSampler) -> None:
        self.data: dict[str, Rows] = {}
        """By label: the measured members, and the control once for each ``BlockCut``."""
        self.notes: list[str] = []
        self._entries: list[_Entry] = []
        self._listed: dict[str, dict[str, Member]] = {TRAIN: {}, HELD_OUT: {}}
        controls: dict[BlockCut, str] = {}
        for side, plural in _PLURAL.items():
            count = len(data[side].members)
            if count > _MOST_MEMBERS:
                self.notes.append(
                    f"{side} has {count:,} {plural}, so they are measured only together. Merge "
                    f"them into {_MOST_MEMBERS} or fewer to get a result for each."
                )
                continue
            for name, first_row, rows in _members_of(data[side]):
                units = len(rows) if rows.clusters is None else len(set(rows.clusters))
                self._listed[side][name] = Member(len(rows), too_small=units < BLOCKS)
                if units < BLOCKS:
                    continue
                label = f"{side}[{name!r}]"
                own_sampler = sampler.for_member(label, rows, tested=side == HELD_OUT)
                control = None
                if own_sampler.cut is not None:
                    control = controls.setdefault(own_sampler.cut, f"{CONTROL}, beside {label}")
                    self.data[control] = data[CONTROL]
                self.data[label] = rows
                self._entries.append(_Entry(side, name, label, first_row, own_sampler, control))

    @property
    def measured(self) -> dict[str, Rows]:
        """The members that are measured, by label."""
        return {entry.label: self.data[entry.label] for entry in self._entries}

    @property
    def sizes(self) -> dict[str, list[tuple[str, int]]]:
        """Each member's name and rows, under ``"groups"`` and ``"sources"`` if there are any."""
        return {
            _PLURAL[side]: [(name, member.rows) for name, member in members.items()]
            for side, members in self._listed.items()
            if members
        }

    def small_batch_notes(self, samples: int | None) -> list[str]:
        """Return a note if a member's batches are too small for their own BatchNorm statistics."""
        enough = min(samples or _ROWS_FOR_BATCHES_OF_8, _ROWS_FOR_BATCHES_OF_8)
        small = [label for label, rows in self.measured.items() if len(rows) < enough]
        if not small:
            return []
        more = f" and {len(small) - 1} more" if len(small) > 1 else ""
        return [
            f"With batch statistics on, {small[0]}{more} run in batches of under 8 rows, which "
            'distorts their cosines and losses. Compare with mode="eval", or merge small ones.'
        ]

    def labels(self, side: str) -> dict[str, str]:
        """Return the labels of a side's measured members, by name."""
        return {entry.name: entry.label for entry in self._entries if entry.side == side}

    def outliers(self, of_sides: Mapping[str, Outliers]) -> dict[str, Outliers]:
        """Return each member's share of its side's outliers, by label."""
        found = {}
        for entry in self._entries:
            if entry.side in of_sides:
                stop = entry.first_row + len(self.data[entry.label])
                found[entry.label] = of_sides[entry.side].within(entry.first_row, stop)
        return found

    def draw(self, step: int) -> dict[str, list[Chunk]]:
        """Draw the chunks of each member, and the control's chunks that it is tested against."""
        chunks = {}
        for entry in self._entries:
            chunks[entry.label] = entry.sampler.draw(step)
            if entry.control is not None and entry.control not in chunks:
                chunks[entry.control] = entry.sampler.draw_control(step)
        return chunks

    def measure(
        self,
        session: Session,
        step: int,
        side_chunks: Chunks,
        plan: SamplingPlan,
        control_scores: Scores | None,
    ) -> MeasuredMembers:
        """Compare each group with the training data's chunks, and each source with the held-out.

        A group's drop compares its loss with ``control_scores``. If those are ``None``, it uses the
        control's rows that the group is tested against.
        """
        found = MeasuredMembers({side: dict(own) for side, own in self._listed.items()}, [])
        chunks = self.draw(step)
        for side, other in _OTHER_SIDE.items():
            entries = [entry for entry in self._entries if entry.side == side]
            other_chunks = [Chunk(chunk.rows, tested=0) for chunk in side_chunks[other]]
            at_a_time = _AT_A_TIME
            # An exact result needs whole gradients, and a large model has room for few.
            any_whole = any(covers(chunks[e.label], self.data[e.label]) for e in entries)
            if any_whole and covers(other_chunks, plan.data[other]) and session.is_sketched():
                at_a_time = 1
            for start in range(0, len(entries), at_a_time):
                some = entries[start : start + at_a_time]
                compared = {other: other_chunks} | _chunks_of(some, chunks)
                products = take_products(session, compared, plan)
                for entry in some:
                    evidence, notes = _member_evidence(entry, products, control_scores)
                    members = found.by_side[side]
                    members[entry.name] = replace(members[entry.name], evidence=evidence)
                    found.notes.extend(notes)
        return found


def _chunks_of(entries: list[_Entry], chunks: Chunks) -> dict[str, list[Chunk]]:
    found = {}
    for entry in entries:
        found[entry.label] = chunks[entry.label]
        if entry.control is not None:
            found[entry.control] = chunks[entry.control]
    return found


def _member_evidence(
    entry: _Entry, products: Products, control_scores: Scores | None
) -> tuple[Evidence | None, list[str]]:
    """Return one member's evidence, or ``None`` if it is not finite, and any notes on it."""
    roles = {TRAIN: TRAIN, HELD_OUT: HELD_OUT} | {entry.side: entry.label}
    tested = () if entry.control is None else (entry.label, entry.control)
    try:
        evidence = products.evidence(roles, tested)
    except NotFinite as error:
        return None, [f"{error} So {entry.label} has no result in that probe."]
    if entry.control is not None:
        scores = {
            HELD_OUT: products.scores(entry.label),
            CONTROL: control_scores or products.scores(entry.control),
        }
        evidence = replace(evidence, scores=scores)
    note = products.why_unreliable(entry.label)
    return evidence, [] if note is None else [note]


def _members_of(whole: Rows) -> Iterator[tuple[str, int, Rows]]:
    """Yield each member's name, first row and rows, with its share of the whole's cluster ids."""
    first_row = 0
    for name, rows in whole.members.items():
        if whole.clusters is not None:
            rows = replace(rows, clusters=whole.clusters[first_row : first_row + len(rows)])
        yield name, first_row, rows
        first_row += len(rows)
