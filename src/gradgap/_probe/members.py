"""The named data sets in a dict: held-out groups and training sources.

Each has a sample of its own, so that a rare one is measured as well as a common one. They run after
the probe proper and change none of its numbers.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from gradgap._datasets.rows import Rows
from gradgap._datasets.sampling import Chunk, MemberSampler, Sampler, covers
from gradgap._errors import NotFinite
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN, Member, Scores
from gradgap._probe.collected import Collected
from gradgap._probe.outliers import Outliers

MOST = 64
"""On each side. With many more, Holm's correction would ask for a p-value that no test gives."""

# Members that share one pass over the other side. The Gram matrix grows with their square.
_AT_A_TIME = 16

_FULL_BATCHES = 8 * BLOCKS

_KIND = {TRAIN: "sources", HELD_OUT: "groups"}

Chunks = dict[str, list[Chunk]]


class Found(NamedTuple):
    members: dict[str, dict[str, Member]]
    """Per side and name."""
    notes: list[str]


@dataclass(frozen=True, eq=False)
class _Entry:
    side: str
    name: str
    label: str
    """What errors call it."""
    start: int
    """The number of its first row in its side."""
    sampler: MemberSampler
    control: str | None
    """The label of the control's rows that it is tested against. Groups cut alike share them."""


class Members:
    def __init__(self, data: Mapping[str, Rows], sampler: Sampler) -> None:
        self.data: dict[str, Rows] = {}
        """By label."""
        self.notes: list[str] = []
        self._sides = data
        self._entries: list[_Entry] = []
        self._listed: dict[str, dict[str, Member]] = {TRAIN: {}, HELD_OUT: {}}
        controls: dict[tuple[int, int], str] = {}
        for side, kind in _KIND.items():
            if (count := len(data[side].members)) > MOST:
                self.notes.append(
                    f"{side} has {count:,} {kind}, so they are measured only together. Merge them "
                    f"into {MOST} or fewer to get a result for each."
                )
                continue
            for name, start, rows in _apart(data[side]):
                small = len(rows if rows.clusters is None else set(rows.clusters)) < BLOCKS
                self._listed[side][name] = Member(len(rows), too_small=small)
                if small:
                    continue
                label, control = f"{side}[{name!r}]", None
                own = sampler.for_member(label, rows, tested=side == HELD_OUT)
                if own.cut is not None:
                    control = controls.setdefault(own.cut, f"{CONTROL}, beside {label}")
                    self.data[control] = data[CONTROL]
                self.data[label] = rows
                self._entries.append(_Entry(side, name, label, start, own, control))

    @property
    def rows(self) -> dict[str, list[tuple[str, int]]]:
        """The size of each, for the sides that have any."""
        return {
            _KIND[side]: [(name, member.rows) for name, member in members.items()]
            for side, members in self._listed.items()
            if members
        }

    def small_batch_notes(self, samples: int | None) -> list[str]:
        """For a model that normalises over each batch."""
        usual = min(samples or _FULL_BATCHES, _FULL_BATCHES)
        small = [entry.label for entry in self._entries if len(self.data[entry.label]) < usual]
        if not small:
            return []
        more = f" and {len(small) - 1} more" if len(small) > 1 else ""
        return [
            f"With batch statistics on, {small[0]}{more} run in batches of under 8 rows, which "
            'distorts their cosines and losses. Compare with mode="eval", or merge small ones.'
        ]

    def labels(self, side: str) -> dict[str, str]:
        """By name, those of the side's members that are measured."""
        return {entry.name: entry.label for entry in self._entries if entry.side == side}

    def outliers(self, of_sides: Mapping[str, Outliers]) -> dict[str, Outliers]:
        """By label, each member's share of its side's."""
        return {
            e.label: of_sides[e.side].within(e.start, e.start + len(self.data[e.label]))
            for e in self._entries
            if e.side in of_sides
        }

    def draw(self, step: int) -> Chunks:
        chunks = {}
        for entry in self._entries:
            chunks[entry.label] = entry.sampler.draw(step)
            if entry.control is not None and entry.control not in chunks:
                chunks[entry.control] = entry.sampler.draw_control(step)
        return chunks

    def measure(
        self,
        chunks: Chunks,
        collect: Callable[[Chunks], Collected],
        control: Scores | None,
        *,
        frugal: bool,
    ) -> Found:
        """``chunks`` holds the whole sides' too. ``frugal`` is for a large model.

        A group's drop is from the ``control`` scores, or else from the rows it is tested against.
        """
        found = Found({side: dict(members) for side, members in self._listed.items()}, [])
        for side, other in ((HELD_OUT, TRAIN), (TRAIN, HELD_OUT)):
            entries = [entry for entry in self._entries if entry.side == side]
            anchor = [Chunk(chunk.rows, 0) for chunk in chunks[other]]
            # An exact result needs whole gradients, and a large model has room for few.
            whole = [e for e in entries if covers(chunks[e.label], self.data[e.label])]
            exact = whole and covers(anchor, self._sides[other])
            size = 1 if frugal and exact else _AT_A_TIME
            for start in range(0, len(entries), size):
                some = entries[start : start + size]
                labels = [label for e in some for label in (e.label, e.control) if label]
                collected = collect({other: anchor} | {label: chunks[label] for label in labels})
                for entry in some:
                    self._note_down(entry, collected, control, found)
        return found

    @staticmethod
    def _note_down(
        entry: _Entry, collected: Collected, control: Scores | None, found: Found
    ) -> None:
        roles = {TRAIN: TRAIN, HELD_OUT: HELD_OUT} | {entry.side: entry.label}
        tested = () if entry.control is None else (entry.label, entry.control)
        members = found.members[entry.side]
        try:
            evidence = collected.evidence(roles, tested)
        except NotFinite as error:
            found.notes.append(f"{error} So {entry.label} has no result in that probe.")
        else:
            if entry.control is not None:
                own = collected.scores(entry.label)
                beside = control or collected.scores(entry.control)
                evidence = replace(evidence, scores={HELD_OUT: own, CONTROL: beside})
            found.notes.extend(filter(None, [collected.doubt(entry.label)]))
            members[entry.name] = replace(members[entry.name], evidence=evidence)


def _apart(whole: Rows) -> Iterator[tuple[str, int, Rows]]:
    """The ids may have been given for all of the dict at once."""
    start = 0
    for name, rows in whole.members.items():
        if whole.clusters is not None:
            rows = replace(rows, clusters=whole.clusters[start : start + len(rows)])
        yield name, start, rows
        start += len(rows)
