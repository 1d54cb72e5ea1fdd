"""A probe's two cosines on a scale from −1 to 1, as SVG: results import no plotting library."""

import html

from gradgap._report.card import Picture
from gradgap._results.estimate import Estimate

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
HELD_OUT_COLOUR, CONTROL_COLOUR = "#D55E00", "#0072B2"

_WIDTH, _HEIGHT = 520, 132
_LEFT, _RIGHT = 90, 490
_TICKS = {-1: "−1", -0.5: "−0.5", 0: "0", 0.5: "0.5", 1: "1"}


def gauge(cosine: Estimate, control_cosine: Estimate | None) -> Picture:
    estimates = [cosine] if control_cosine is None else [cosine, control_cosine]
    title = "Cosine with the training gradient"
    if any(estimate.resolved and estimate.low < estimate.high for estimate in estimates):
        title += ", with 95% intervals"
    shapes = [
        # A ground of its own, since an image cannot follow the notebook's theme.
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="4" fill="#FFFFFF"/>',
        _text(_x(0), 18, title),
        *(shape for value, label in _TICKS.items() for shape in _tick(value, label)),
        *_row("held-out", cosine, HELD_OUT_COLOUR, y=52),
        *_row("control", control_cosine, CONTROL_COLOUR, y=84),
    ]
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="13">'
        f"{''.join(shapes)}</svg>"
    )
    control = "no control" if control_cosine is None else f"control {control_cosine}"
    return Picture("image/svg+xml", svg.encode(), f"{title}: held-out {cosine}, {control}")


def _tick(value: float, label: str) -> list[str]:
    colour = "#E4E4E4" if value else "#999999"
    return [f'<path d="M{_x(value)} 34V102" stroke="{colour}"/>', _text(_x(value), 116, label)]


def _row(name: str, estimate: Estimate | None, colour: str, y: int) -> list[str]:
    label = _text(_LEFT - 14, y, name, anchor="end")
    if estimate is None or estimate.value is None or not estimate.resolved:
        # No dot, which would be read as a finding.
        box = f'x="{_LEFT}" y="{y - 11}" width="{_RIGHT - _LEFT}" height="22"'
        words = "no control" if estimate is None else str(estimate)
        return [label, f'<rect {box} fill="#EEEEEE"/>', _text(_x(0), y, words)]
    dot = f'<circle cx="{_x(estimate.value)}" cy="{y}" r="4.5" fill="{colour}"/>'
    if estimate.low == estimate.high:
        return [label, dot]
    low, high = _x(estimate.low), _x(estimate.high)
    bar = f"M{low} {y}H{high}M{low} {y - 8}v16M{high} {y - 8}v16"
    return [label, f'<path d="{bar}" stroke="{colour}" stroke-width="2"/>', dot]


def _text(x: float, y: int, words: str, anchor: str = "middle") -> str:
    place = f'x="{x}" y="{y}" dy="0.35em" text-anchor="{anchor}"'
    return f'<text {place} fill="#222222">{html.escape(words)}</text>'


def _x(cosine: float) -> float:
    return round(_LEFT + (cosine + 1) / 2 * (_RIGHT - _LEFT), 1)
