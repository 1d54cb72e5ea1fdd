"""A probe's two cosines on a scale from −1 to 1, for a notebook.

It is written as SVG by hand, so that showing one probe does not wait for Matplotlib.
"""

import html

from gradgap._report.card import Picture
from gradgap._results import Estimate

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
HELD_OUT_COLOUR = "#D55E00"
CONTROL_COLOUR = "#0072B2"

_WIDTH = 520
_HEIGHT = 132
_SCALE_LEFT = 90
_SCALE_RIGHT = 490
_TICKS = {-1: "−1", -0.5: "−0.5", 0: "0", 0.5: "0.5", 1: "1"}


def gauge(cosine: Estimate, control_cosine: Estimate | None) -> Picture:
    """Draw the held-out cosine above the control's, each as a dot with its interval."""
    title = "Cosine with the training gradient"
    if _has_interval(cosine) or _has_interval(control_cosine):
        title += ", with 95% intervals"

    # A background of its own, since an image cannot follow the notebook's theme.
    shapes = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="4" fill="#FFFFFF"/>']
    shapes.append(_text(_x(0), 18, title))
    for value, label in _TICKS.items():
        shapes += _tick(value, label)
    shapes += _row("held-out", cosine, HELD_OUT_COLOUR, y=52)
    shapes += _row("control", control_cosine, CONTROL_COLOUR, y=84)
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="13">'
        f"{''.join(shapes)}</svg>"
    )
    control = "no control" if control_cosine is None else f"control {control_cosine}"
    return Picture("image/svg+xml", svg.encode(), f"{title}: held-out {cosine}, {control}")


def _has_interval(cosine: Estimate | None) -> bool:
    return cosine is not None and cosine.resolved and cosine.low < cosine.high


def _tick(value: float, label: str) -> list[str]:
    colour = "#E4E4E4" if value else "#999999"
    return [f'<path d="M{_x(value)} 34V102" stroke="{colour}"/>', _text(_x(value), 116, label)]


def _row(name: str, cosine: Estimate | None, colour: str, y: int) -> list[str]:
    label = _text(_SCALE_LEFT - 14, y, name, anchor="end")
    if cosine is None or cosine.value is None or not cosine.resolved:
        # No dot, which would be read as a finding.
        box = f'x="{_SCALE_LEFT}" y="{y - 11}" width="{_SCALE_RIGHT - _SCALE_LEFT}" height="22"'
        words = "no control" if cosine is None else str(cosine)
        return [label, f'<rect {box} fill="#EEEEEE"/>', _text(_x(0), y, words)]
    dot = f'<circle cx="{_x(cosine.value)}" cy="{y}" r="4.5" fill="{colour}"/>'
    if not _has_interval(cosine):
        return [label, dot]
    low, high = _x(cosine.low), _x(cosine.high)
    bar = f"M{low} {y}H{high}M{low} {y - 8}v16M{high} {y - 8}v16"
    return [label, f'<path d="{bar}" stroke="{colour}" stroke-width="2"/>', dot]


def _text(x: float, y: int, words: str, anchor: str = "middle") -> str:
    place = f'x="{x}" y="{y}" dy="0.35em" text-anchor="{anchor}"'
    return f'<text {place} fill="#222222">{html.escape(words)}</text>'


def _x(cosine: float) -> float:
    return round(_SCALE_LEFT + (cosine + 1) / 2 * (_SCALE_RIGHT - _SCALE_LEFT), 1)
