"""The curves of a run, drawn with Matplotlib: the drop, the cosines, the UDDRs and the losses."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)
from numpy.typing import NDArray

from gradgap._report.card import Picture
from gradgap._report.gauge import CONTROL_COLOUR, HELD_OUT_COLOUR
from gradgap._report.numbers import data_set_label, score_unit
from gradgap._report.run import Subject
from gradgap._results import Estimate
from gradgap._results.measurement import is_exact

Panel = Callable[[Axes, Subject, Sequence[Subject]], None]
"""Draws one run, on axes whose limits also hold the runs of the sequence, to compare them."""


@dataclass(frozen=True)
class _Style:
    """How a series is drawn. Those in one panel differ in all three, for colour-blind readers."""

    colour: str
    dashes: str
    marker: str


_STYLES = {
    "train": _Style("#555555", ":", "^"),
    "held_out": _Style(HELD_OUT_COLOUR, "-", "o"),
    "control": _Style(CONTROL_COLOUR, "--", "s"),
    "drop": _Style("#333333", "-", "o"),
    "uddr_train": _Style("#555555", "--", "^"),
    "uddr_all": _Style("#009E73", "-", "o"),
}
_UDDR_LABELS = {"uddr_train": "training gradient", "uddr_all": "gradient of all data"}
_LEGEND: dict[str, Any] = {
    "loc": "upper center",
    "frameon": False,
    "fontsize": 9,
    "columnspacing": 0.9,
    "handletextpad": 0.4,
}

_PANEL_WIDTH = 4.4
_PANEL_HEIGHT = 3.6
_SINGLE_PANEL_SIZE = (3.6, 3.1)
"""A panel on the page is smaller, so that its text stays readable when scaled to a phone."""

_MOST_ERROR_BARS = 60


@dataclass(frozen=True)
class _Curve:
    """Estimates by step. What is not resolved is NaN, which Matplotlib does not draw."""

    steps: NDArray[np.float64]
    values: NDArray[np.float64]
    lows: NDArray[np.float64]
    highs: NDArray[np.float64]


def figure(subject: Subject, panels: Sequence[Panel] = (), among: Sequence[Subject] = ()) -> Figure:
    """Draw panels side by side: by default the cosines, the UDDRs and the losses.

    ``among`` has the runs that share their axes with this one. The figure is made without pyplot,
    so that no window opens and no global state changes.
    """
    panels = panels or (cosines, efficiencies, losses)
    among = among or [subject]
    single = len(panels) == 1
    size = _SINGLE_PANEL_SIZE if single else (_PANEL_WIDTH * len(panels), _PANEL_HEIGHT)
    drawing = Figure(figsize=size, layout=ConstrainedLayoutEngine(w_pad=0.12))
    all_axes = drawing.subplots(1, len(panels), squeeze=False)[0]
    for axes, panel in zip(all_axes, panels, strict=True):
        panel(axes, subject, among)
        _step_axis(axes, among)
        _mark_failed_probes(axes, subject)
        _decorate(axes, single=single)
    return drawing


def panels_with_a_curve(subject: Subject) -> dict[str, Panel]:
    """Return by name the panels that have at least two points to join."""
    probes = subject.overview.succeeded
    if len(probes) < 2:
        return {}
    panels: dict[str, Panel] = {"losses": losses}
    own_drops = _drops_by_step(subject, probes[-1].metric).values()
    is_fit = all(probe.control_fault is None for probe in probes)
    if is_fit and sum(drop.resolved for drop in own_drops) > 1:
        panels["drops"] = drops
    if sum(window.cosine.resolved for window in subject.windows) > 1:
        panels["cosines"] = cosines
    if np.isfinite(_plain_uddr(subject, "uddr_train")).sum() > 1:
        panels["uddr"] = efficiencies
    return panels


def svg(subject: Subject, panel: Panel, among: Sequence[Subject]) -> bytes:
    """Return one panel as an image for the page."""
    image = io.BytesIO()
    drawing = figure(subject, [panel], among)
    drawing.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return image.getvalue()


def picture(subject: Subject) -> Picture:
    """Return the whole figure for a notebook, as a PNG, which stays small however long the run."""
    image = io.BytesIO()
    # Our colours need a white background, and a notebook's own style may be dark or transparent.
    with style.context("default"):
        figure(subject).savefig(image, format="png", dpi=100, metadata={"Software": None})

    caption = "Cosines: bands are 95% intervals."
    if all(is_exact(probe) for probe in subject.overview.succeeded):
        caption = "Cosines: exact for these rows."
    pooled = max(window.probes for window in subject.windows)
    if pooled > 1:
        caption += f" A point pools up to {pooled} neighbouring probes."
    caption += (
        " UDDR: lines are the paper's plain measurement, which shows a gap on any split."
        " Filled marks are corrected for sampling noise."
    )
    description = "Both cosines, both UDDR curves and the mean losses, by optimizer step"
    return Picture("image/png", image.getvalue(), description, caption)


def drops(axes: Axes, subject: Subject, among: Sequence[Subject]) -> None:
    """Draw the drops that are in the latest probe's metric, which a resumed run can change."""
    unit = score_unit(subject.overview.succeeded[-1])

    axes.set(title="Drop in the metric" if unit.metric else "Held-out loss minus the control's")
    _zero_line(axes)
    own = _drops_by_step(subject, unit.metric)
    series = _curve(list(own), list(own.values()))
    _line(axes, series.steps, series.values, "drop")
    _band(axes, series, "drop")
    is_last = np.arange(len(own)) == len(own) - 1
    _error_bars(axes, series, "drop", where=is_last)
    for run in among:
        for drop in _drops_by_step(run, unit.metric).values():
            if drop.resolved:
                axes.update_datalim([(0, drop.low), (0, drop.high)])
    if unit.rate:
        axes.yaxis.set_major_formatter(PercentFormatter(1, symbol=""))
        axes.set(ylabel="points")


def cosines(axes: Axes, subject: Subject, _among: Sequence[Subject]) -> None:
    """Draw the held-out and control cosines, and mark the steps where one is not resolved."""
    axes.set(title="Cosine with the training gradient", ylim=(-1.05, 1.05))
    axes.set_yticks([-1, -0.5, 0, 0.5, 1])
    _zero_line(axes)
    windows = subject.windows
    steps = np.array([window.step for window in windows])
    curves = {
        "held_out": [window.cosine for window in windows],
        "control": [window.control_cosine for window in windows if window.control_cosine],
    }
    unresolved = np.zeros(len(steps), bool)
    for name, estimates in curves.items():
        if not estimates:
            continue
        series = _curve(steps.tolist(), estimates)
        _line(axes, steps, series.values, name)
        _band(axes, series, name)
        # A band needs two neighbouring points, so a point between two gaps gets a bar.
        is_gap = np.pad(np.isnan(series.values), 1, constant_values=True)
        _error_bars(axes, series, name, where=is_gap[:-2] & is_gap[2:])
        unresolved |= [not estimate.resolved for estimate in estimates]
    if unresolved.any():
        bottom = np.full(unresolved.sum(), -1)
        axes.plot(steps[unresolved], bottom, "|", color="#888888", label="not resolved")


def efficiencies(axes: Axes, subject: Subject, among: Sequence[Subject]) -> None:
    """Draw both UDDRs: the paper's plain measurement as lines, and our estimates as marks."""
    axes.set(title="UDDR: held-out loss per training loss")
    axes.set_yscale("asinh")
    _zero_line(axes)
    steps = np.array([probe.step for probe in subject.overview.succeeded])
    values = [0.0, 1.0]
    for name, label in _UDDR_LABELS.items():
        _line(axes, steps, _plain_uddr(subject, name), name, label=label, most_markers=2)
        _error_bars(axes, _estimated_uddr(subject, name), name)
        for run in among:
            values += [*_plain_uddr(run, name), *_estimated_uddr(run, name).values]

    # The limits follow the values alone: one wide interval must not flatten the curves.
    low, high = np.arcsinh([np.nanmin(values), np.nanmax(values)])
    margin = 0.08 * (high - low)
    bottom, top = np.sinh(np.clip([low - margin, high + margin], -690, 690))  # sinh must be finite
    axes.set_ylim(bottom, top)
    axes.set_yticks(_asinh_ticks(bottom, top))
    axes.yaxis.set_major_formatter(FuncFormatter(_tick_label))
    axes.minorticks_off()


def losses(axes: Axes, subject: Subject, among: Sequence[Subject]) -> None:
    """Draw each data set's mean loss, on a logarithmic scale if the losses span a factor of 10."""
    axes.set(title="Mean loss")
    probes = subject.overview.succeeded
    steps = np.array([probe.step for probe in probes])
    if probes:
        for name in probes[0].losses:
            _line(axes, steps, np.array([probe.losses[name] for probe in probes]), name)

    values: list[float] = []
    for run in among:
        for probe in run.overview.succeeded:
            values += probe.losses.values()
    axes.update_datalim([(0, value) for value in values])
    if values and min(values) > 0 and max(values) > 10 * min(values):
        axes.set_yscale("log")
        if max(values) < 1000 * min(values):
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter(FuncFormatter(_tick_label))
        axes.yaxis.set_minor_formatter(NullFormatter())


def _drops_by_step(subject: Subject, metric: str | None) -> dict[float, Estimate]:
    probes = [probe for probe in subject.overview.succeeded if probe.metric == metric]
    return {probe.step: probe.drop for probe in probes if probe.drop is not None}


def _plain_uddr(subject: Subject, name: str) -> NDArray[np.float64]:
    return _finite([getattr(probe.plain, name) for probe in subject.overview.succeeded])


def _estimated_uddr(subject: Subject, name: str) -> _Curve:
    """At evenly spaced probes, few enough for their error bars to stay apart."""
    probes = subject.overview.succeeded
    stride = max(1, math.ceil(len(probes) / _MOST_ERROR_BARS))
    probes = probes[::stride]
    return _curve([probe.step for probe in probes], [getattr(probe, name) for probe in probes])


def _curve(steps: Sequence[float], estimates: Sequence[Estimate]) -> _Curve:
    resolved = np.array([estimate.resolved for estimate in estimates], bool)
    numbers = _finite([(estimate.value, estimate.low, estimate.high) for estimate in estimates])
    numbers = numbers.reshape(-1, 3)
    numbers[~resolved] = np.nan
    return _Curve(np.array(steps, float), *numbers.T)


def _finite(values: Sequence[Any]) -> NDArray[np.float64]:
    """The values as an array, with NaN for ``None`` and for infinities."""
    array = np.array(values, float)
    return np.where(np.isfinite(array), array, np.nan)


def _line(
    axes: Axes,
    steps: NDArray[Any],
    values: NDArray[Any],
    name: str,
    *,
    label: str = "",
    most_markers: int = 12,
) -> None:
    look = _STYLES[name]
    axes.plot(
        steps,
        values,
        color=look.colour,
        linestyle=look.dashes,
        linewidth=1.6 if len(steps) < 300 else 0.7,
        marker=look.marker if len(steps) <= most_markers else "",
        markersize=3.5,
        markerfacecolor="none" if name in _UDDR_LABELS else look.colour,
        label=label or data_set_label(name),
    )


def _band(axes: Axes, series: _Curve, name: str) -> None:
    colour = _STYLES[name].colour
    axes.fill_between(series.steps, series.lows, series.highs, color=colour, alpha=0.2, linewidth=0)


def _error_bars(
    axes: Axes, series: _Curve, name: str, *, where: NDArray[np.bool_] | bool = True
) -> None:
    look = _STYLES[name]
    shown = ~np.isnan(series.values) & where
    steps, lows, highs = series.steps[shown], series.lows[shown], series.highs[shown]
    axes.vlines(steps, lows, highs, color=look.colour, linewidth=1, alpha=0.45)
    axes.plot(steps, series.values[shown], look.marker, color=look.colour, markersize=3)


def _zero_line(axes: Axes) -> None:
    axes.axhline(0, color="#BBBBBB", linewidth=0.8)


def _step_axis(axes: Axes, among: Sequence[Subject]) -> None:
    last = max((probe.step for run in among for probe in run.overview.probes), default=0)
    margin = 0.03 * last or 1
    axes.set(xlabel="optimizer step", xlim=(-margin, last + margin))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))


def _mark_failed_probes(axes: Axes, subject: Subject) -> None:
    failed = [probe.step for probe in subject.overview.probes if probe.failure is not None]
    if failed:
        near_bottom = [0.02] * len(failed)
        axes.plot(failed, near_bottom, "kx", transform=axes.get_xaxis_transform(), label="failed")


def _decorate(axes: Axes, *, single: bool) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#EEEEEE")
    axes.set_axisbelow(True)
    if single:
        axes.title.set_fontsize(10)
    handles, _ = axes.get_legend_handles_labels()
    if handles and single:
        axes.legend(bbox_to_anchor=(0.45, -0.24), ncols=2, **_LEGEND)
    elif handles:
        axes.legend(bbox_to_anchor=(0.5, -0.2), ncols=4, **_LEGEND)


def _asinh_ticks(bottom: float, top: float) -> list[float]:
    """Round numbers for an axis that is linear near zero and logarithmic beyond."""
    reach = max(-bottom, top)
    if reach <= 4:
        ticks = list(MaxNLocator(6).tick_values(bottom, top))
    else:
        decades = math.ceil(math.log10(reach))
        stride = math.ceil(decades / 4)
        first_digits = (1, 3) if decades <= 2 else (1,)
        ticks = [0.0]
        for power in range(stride - 1, decades + 1, stride):
            for digit in first_digits:
                ticks += [digit * 10.0**power, -digit * 10.0**power]
    return sorted(tick for tick in ticks if bottom <= tick <= top)


def _tick_label(value: float, _position: int | None) -> str:
    if abs(value) > 1e-3:
        value = round(value, 12)
    return f"{value:g}".replace("-", "−")
