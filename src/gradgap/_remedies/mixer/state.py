"""What a Mixer puts into a checkpoint: a dict of numbers, strings and lists."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Annotated, Any

from pydantic import BeforeValidator, PositiveFloat
from typing_extensions import TypedDict

from gradgap._errors import GradgapError
from gradgap._remedies.mixer.row_stream import EpochProgress
from gradgap._schema import (
    Count,
    Damaged,
    OtherFormat,
    WholeNumber,
    check_format,
    reading,
    validate,
)

_FORMAT = "gradgap-mixer"
_VERSION = 1


@dataclass(frozen=True)
class MixerState:
    """All that a Mixer needs to go on exactly where it was."""

    sources: Sequence[tuple[str, int]]
    """Each source's name and number of rows, in order."""
    seed: int
    step: int
    weights: Sequence[float]
    """Each source's share of the draws."""
    taken: Sequence[int]
    """How many rows have been drawn from each source."""
    epoch: EpochProgress

    def to_dict(self) -> dict[str, Any]:
        """Return the state in plain values, which JSON and ``weights_only=True`` can load."""
        return {
            "format": _FORMAT,
            "format_version": _VERSION,
            "sources": [list(source) for source in self.sources],
            "seed": self.seed,
            "step": self.step,
            "weights": list(self.weights),
            "taken": list(self.taken),
            "epoch": self.epoch.number,
            "given": self.epoch.given,
            "owed": list(self.epoch.owed),
        }


class _StateFields(TypedDict):
    sources: Sequence[Annotated[tuple[str, Count], BeforeValidator(tuple)]]
    seed: WholeNumber
    step: Count
    weights: Sequence[PositiveFloat]
    taken: Sequence[Count]
    epoch: Count
    given: Count
    owed: Sequence[Count]


def read_state(saved: Any, sources: Sequence[tuple[str, int]]) -> MixerState:
    """Read what ``MixerState.to_dict`` returned. Refuses damage, and a state of other sources."""
    with reading("The Mixer's state", "is damaged", fix="Load another checkpoint."):
        try:
            check_format(saved, _FORMAT, _VERSION)
        except OtherFormat:
            raise GradgapError(
                "This is not the state of a Mixer. Pass what mixer.state_dict() returned, and not "
                "the whole checkpoint."
            ) from None
        fields = validate(_StateFields, dict(saved))
        _require_same_sources(fields["sources"], sources)
        _require_consistent(fields)
    epoch = EpochProgress(fields["epoch"], fields["given"], owed=deque(fields["owed"]))
    weights = list(fields["weights"])
    return MixerState(
        sources, fields["seed"], fields["step"], weights, list(fields["taken"]), epoch
    )


def _require_same_sources(saved: Sequence[tuple[str, int]], own: Sequence[tuple[str, int]]) -> None:
    for place, (theirs, ours) in enumerate(zip_longest(saved, own), start=1):
        if theirs != ours:
            raise GradgapError(
                f"This state is from other sources: source {place} is {_in_words(theirs)} there, "
                f"and {_in_words(ours)} here. Pass the same sources in the same order, or start "
                "afresh."
            )


def _in_words(source: tuple[str, int] | None) -> str:
    if source is None:
        return "missing"
    name, rows = source
    return f"{name!r} with {rows:,} rows"


def _require_consistent(fields: _StateFields) -> None:
    if not len(fields["weights"]) == len(fields["taken"]) == len(fields["sources"]):
        raise Damaged("it lacks a weight or a count per source")
    if not math.isclose(sum(fields["weights"]), 1):
        raise Damaged("the weights do not add up to 1")
    all_rows = sum(rows for _, rows in fields["sources"])
    given, owed = fields["given"], fields["owed"]
    if max(given, given + len(owed) - 1, *owed) >= all_rows:
        raise Damaged("a row lies beyond the sources")
