"""The layers, groups and sources as ranked dots with intervals, beside their numbers.

They are rows of a table, and not a Matplotlib figure: a browser can set any name, in any script.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradgap._report.card import Section
from gradgap._results import Estimate, Overview
from gradgap._results.gauge import CONTROL_COLOUR, HELD_OUT_COLOUR
from gradgap._results.where import HARMS, HELPS
from gradgap._results.where_text import Where

_SOURCE_COLOUR = "#333333"


class Dot(NamedTuple):
    """Places are in percent of the way from a cosine of −1 to one of 1."""

    at: float
    low: float
    high: float
    colour: str
    filled: bool
    square: bool
    """The control's shape, so that colour alone need not tell it apart."""


@dataclass(frozen=True)
class Chart:
    listing: Section
    dots: Sequence[tuple[Dot, ...]]
    """Per row of the listing. What is not resolved has none: a dot would be read as a finding."""
    caption: str
    band: Dot | None = None
    """The control's interval, behind every row."""

    @property
    def has_intervals(self) -> bool:
        return any(dot.low < dot.high for row in self.dots for dot in row)


def charts(where: Where) -> list[Chart]:
    kinds = {"Layers": _layers, "Groups": _groups, "Sources": _sources}
    return [kinds[listing.title](where, listing) for listing in where.listings(whole=True)]


def pooled(run: Overview) -> list[tuple[str, Estimate, tuple[Dot, ...]]]:
    """The whole model's cosines, on the same scale."""
    rows = [("held-out", run.cosine, _dot(run.cosine, HELD_OUT_COLOUR))]
    control = run.control_cosine
    return rows if control is None else [*rows, ("control", control, _control(control))]


def _layers(where: Where, listing: Section) -> Chart:
    dots = [
        _dot(layer.cosine, HELD_OUT_COLOUR) + _control(layer.control_cosine)
        for layer in where.layers.values()
    ]
    caption = "Each layer's cosine with the training gradient: orange dots for the held-out data"
    if where.control_cosine is None:
        return Chart(listing, dots, f"{caption}, the lowest first.")
    order = "The order is by their difference."
    return Chart(listing, dots, f"{caption}, blue squares for the control. {order}")


def _groups(where: Where, listing: Section) -> Chart:
    dots = [
        _dot(group.cosine, HELD_OUT_COLOUR, filled=group.worse) for group in where.groups.values()
    ]
    caption = "Each held-out group's cosine with the training gradient, the lowest first."
    if where.control_cosine is None:
        return Chart(listing, dots, caption)
    control = _control(where.groups_control)
    caption += " Blue is the control's." if control else ""
    caption += " A filled dot has a clear drop, after a correction for many groups."
    return Chart(listing, [*dots, control], caption, band=next(iter(control), None))


def _sources(where: Where, listing: Section) -> Chart:
    dots = [
        _dot(source.cosine, _SOURCE_COLOUR, filled=source.effect in (HELPS, HARMS))
        for source in where.sources.values()
    ]
    caption = (
        "Each training source's cosine with the held-out gradient. Right of 0, a small step on it "
        "lowers the held-out loss. A filled dot clearly helps, or harms more than random "
        "training rows would."
    )
    return Chart(listing, dots, caption)


def _control(cosine: Estimate | None) -> tuple[Dot, ...]:
    return _dot(cosine, CONTROL_COLOUR, square=True)


def _dot(
    cosine: Estimate | None, colour: str, *, filled: bool = True, square: bool = False
) -> tuple[Dot, ...]:
    if cosine is None or cosine.value is None or not cosine.resolved:
        return ()
    at, low, high = (round(50 * (each + 1), 2) for each in (cosine.value, cosine.low, cosine.high))
    return (Dot(at, low, high, colour, filled, square),)
