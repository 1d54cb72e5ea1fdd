"""A few amounts as bars on one axis. Each has its label and number, so colour only repeats them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradgap._results.gauge import CONTROL_COLOUR, HELD_OUT_COLOUR

_COLOURS = {"held-out": HELD_OUT_COLOUR, "control": CONTROL_COLOUR}
_OTHER_COLOUR = "#555555"


class Bar(NamedTuple):
    label: str
    text: str
    start: float
    length: float
    """Both in percent of the axis."""
    colour: str


@dataclass(frozen=True)
class Bars:
    title: str
    bars: tuple[Bar, ...]


def bars(
    title: str,
    amounts: Mapping[str, float],
    show: Callable[[float], str],
    *,
    reach: Sequence[float] = (),
) -> Bars:
    """Bars start at 0. The axis also holds ``reach``, so that several pictures can share it."""
    ends = 0.0, *amounts.values(), *reach
    low, span = min(ends), max(ends) - min(ends) or 1.0

    def bar(label: str, amount: float) -> Bar:
        start, length = (round(100 * (x / span), 2) for x in (min(amount, 0) - low, abs(amount)))
        return Bar(label, show(amount), start, length, _COLOURS.get(label, _OTHER_COLOUR))

    return Bars(title, tuple(bar(*each) for each in amounts.items()))
