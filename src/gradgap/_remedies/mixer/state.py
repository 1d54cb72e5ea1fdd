"""A Mixer's checkpoint: numbers, strings, lists and a dict."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from gradgap._errors import DAMAGE, GradgapError, describe
from gradgap._remedies.mixer.draws import Epoch

_FORMAT, _VERSION = "gradgap-mixer", 1


@dataclass(frozen=True)
class State:
    sources: Sequence[tuple[str, int]]
    """Each one's name and rows, in order."""
    seed: int
    step: int
    weights: Sequence[float]
    taken: Sequence[int]
    epoch: Epoch

    def to_dict(self) -> dict[str, Any]:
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


def read_state(saved: Any, sources: Sequence[tuple[str, int]]) -> State:
    """Refuses one that is damaged, or is of other sources than these."""
    if not isinstance(saved, Mapping) or saved.get("format") != _FORMAT:
        raise GradgapError(
            "This is not the state of a Mixer. Pass what mixer.state_dict() returned, and not the "
            "whole checkpoint."
        )
    if saved.get("format_version") != _VERSION:
        raise GradgapError(
            f"This state is of version {saved.get('format_version')!r}, and this gradgap reads "
            f"version {_VERSION}. Load it with the gradgap that wrote it, or a later one."
        )
    try:
        _require_same([(name, rows) for name, rows in saved["sources"]], sources)
        return _decoded(saved, sources)
    except DAMAGE as error:
        raise GradgapError(
            f"The Mixer's state is damaged ({describe(error)}). Load another checkpoint."
        ) from None


def _require_same(saved: Sequence[tuple[str, int]], own: Sequence[tuple[str, int]]) -> None:
    def spelled(source: tuple[str, int] | None) -> str:
        return "missing" if source is None else f"{source[0]!r} with {source[1]:,} rows"

    for place, (theirs, ours) in enumerate(zip_longest(saved, own), start=1):
        if theirs != ours:
            raise GradgapError(
                f"This state is from other sources: source {place} is {spelled(theirs)} there, and "
                f"{spelled(ours)} here. Pass the same sources in the same order, or start afresh."
            )


def _decoded(saved: Mapping[str, Any], sources: Sequence[tuple[str, int]]) -> State:
    length = sum(rows for _, rows in sources)
    weights, taken, owed = (list(saved[key]) for key in ("weights", "taken", "owed"))
    seed, step, number, given = (saved[key] for key in ("seed", "step", "epoch", "given"))
    if not all(type(n) is int and n >= 0 for n in (seed, step, number, given, *taken, *owed)):
        raise ValueError("a count is not a whole number, 0 or more")
    if not len(weights) == len(taken) == len(sources):
        raise ValueError("it lacks a weight or a count per source")
    if not (all(weight > 0 for weight in weights) and math.isclose(sum(weights), 1)):
        raise ValueError("the weights are not positive, or do not add up to 1")
    if max(given, given + len(owed) - 1, *owed) >= length:
        raise ValueError("a row lies beyond the sources")
    epoch = Epoch(number, given, owed=deque(owed))
    return State(sources, seed, step, [float(weight) for weight in weights], taken, epoch)
