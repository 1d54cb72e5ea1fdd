"""The panels of a run: the drop, cosines, efficiencies and losses."""

import io
import math
from collections.abc import Callable, Sequence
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

from gradgap._report import ticks
from gradgap._report.card import Picture
from gradgap._report.gauge import CONTROL_COLOUR, HELD_OUT_COLOUR
from gradgap._report.numbers import score_unit
from gradgap._report.run import Subject
from gradgap._results import Estimate
from gradgap._results.measurement import Measurement, is_exact

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
# Dashes and marks differ as well.
_LOOKS = {
    "train": ("#555555", ":", "^"),
    "held_out": (HELD_OUT_COLOUR, "-", "o"),
    "control": (CONTROL_COLOUR, "--", "s"),
    "uddr_train": ("#555555", "--", "^"),
    "uddr_all": ("#009E73", "-", "o"),
}
_SIZE, _PAGE_SIZE = (4.4, 3.6), (3.6, 3.1)
"""The page's is smaller, so that its text stays readable when it is scaled to a phone."""
_MOST_MARKS = 60
_LEGEND: dict[str, Any] = {
    "frameon": False,
    "fontsize": 9,
    "columnspacing": 0.9,
    "handletextpad": 0.4,
}

Panel = Callable[[Axes, Subject, Sequence[Subject]], None]
"""Draws one run, on axes that hold all the runs of the sequence."""


def figure(subject: Subject, panels: Sequence[Panel] = (), among: Sequence[Subject] = ()) -> Figure:
    """The panels side by side. Without pyplot, so that no window or global state is touched."""
    panels, among = panels or (cosines, efficiencies, losses), among or [subject]
    alone = len(panels) == 1
    size = _PAGE_SIZE if alone else (_SIZE[0] * len(panels), _SIZE[1])
    drawing = Figure(figsize=size, layout=ConstrainedLayoutEngine(w_pad=0.12))
    steps = [probe.step for each in among for probe in each.overview.probes] or [0]
    margin = 0.03 * max(steps) or 1
    for axes, panel in zip(drawing.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        panel(axes, subject, among)
        if alone:
            axes.title.set_fontsize(10)
        axes.set(xlabel="optimizer step", xlim=(-margin, max(steps) + margin))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#EEEEEE")
        axes.set_axisbelow(True)
        failed = [probe.step for probe in subject.overview.probes if probe.failure is not None]
        if failed:
            axes.plot(
                failed,
                [0.02] * len(failed),
                "kx",
                transform=axes.get_xaxis_transform(),
                label="failed",
            )
        if axes.get_legend_handles_labels()[0]:
            columns, anchor = (2, (0.45, -0.24)) if alone else (4, (0.5, -0.2))
            axes.legend(loc="upper center", bbox_to_anchor=anchor, ncols=columns, **_LEGEND)
    return drawing


def svg(subject: Subject, panel: Panel, among: Sequence[Subject]) -> bytes:
    image = io.BytesIO()
    drawing = figure(subject, [panel], among)
    drawing.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return image.getvalue()


def picture(subject: Subject) -> Picture:
    """The whole figure for a notebook. A PNG, whose size has a bound however long the run is."""
    image = io.BytesIO()
    # Our colours need a white ground, and a notebook's own style may be dark or transparent.
    with style.context("default"):
        figure(subject).savefig(image, format="png", dpi=100, metadata={"Software": None})
    exact = all(map(is_exact, subject.overview.succeeded))
    window = max(window.probes for window in subject.windows)
    caption = [
        "Cosines: exact for these rows." if exact else "Cosines: bands are 95% intervals.",
        *([f"A point pools up to {window} neighbouring probes."] if window > 1 else []),
        "UDDR: lines are the paper's plain measurement, which shows a gap on any split.",
        "Filled marks are corrected for sampling noise.",
    ]
    description = "Both cosines, both UDDR curves and the mean losses, by optimizer step"
    return Picture("image/png", image.getvalue(), description, " ".join(caption))


def drops(axes: Axes, subject: Subject, among: Sequence[Subject]) -> None:
    """Of the probes whose drop is in the latest one's unit, which a resumed run can change."""
    unit = score_unit(subject.overview.succeeded[-1])

    def curve(run: Subject) -> dict[int, Estimate]:
        probes = run.overview.succeeded
        return {p.step: p.drop for p in probes if p.drop and p.metric == unit.metric}

    axes.set(title="Drop in the metric" if unit.metric else "Held-out loss minus the control's")
    axes.axhline(0, color="#BBBBBB", linewidth=0.8)
    own = curve(subject)
    steps, (values, lows, highs) = list(own), _resolved(list(own.values()))
    _line(axes, steps, values, "held_out", "drop")
    axes.fill_between(steps, lows, highs, color=HELD_OUT_COLOUR, alpha=0.2, linewidth=0)
    _bars(axes, steps[-1:], values[-1:], lows[-1:], highs[-1:], "held_out")
    shared = [drop for each in among for drop in curve(each).values() if drop.resolved]
    axes.update_datalim([(0, end) for drop in shared for end in (drop.low, drop.high)])
    if unit.rate:
        axes.yaxis.set_major_formatter(PercentFormatter(1, symbol=""))
        axes.set(ylabel="points")


def cosines(axes: Axes, subject: Subject, _among: Sequence[Subject]) -> None:
    axes.set(title="Cosine with the training gradient", ylim=(-1.05, 1.05))
    axes.set_yticks([-1, -0.5, 0, 0.5, 1])
    axes.axhline(0, color="#BBBBBB", linewidth=0.8)
    steps = [window.step for window in subject.windows]
    curves = {
        "held_out": [window.cosine for window in subject.windows],
        "control": [w.control_cosine for w in subject.windows if w.control_cosine is not None],
    }
    for name, estimates in curves.items():
        if estimates:
            values, lows, highs = _resolved(estimates)
            _line(axes, steps, values, name)
            axes.fill_between(steps, lows, highs, color=_LOOKS[name][0], alpha=0.2, linewidth=0)
            # A band needs two neighbours. A lone point gets a bar.
            around = np.pad(np.isnan(values), 1, constant_values=True)
            lone = np.where(around[:-2] & around[2:], values, np.nan)
            _bars(axes, steps, lone, lows, highs, name)
    open_steps = [
        step
        for i, step in enumerate(steps)
        if any(c and not c[i].resolved for c in curves.values())
    ]
    if open_steps:
        axes.plot(open_steps, [-1] * len(open_steps), "|", color="#888888", label="not resolved")


def efficiencies(axes: Axes, subject: Subject, among: Sequence[Subject]) -> None:
    axes.set(title="UDDR: held-out loss per training loss")
    axes.set_yscale("asinh")
    axes.axhline(0, color="#BBBBBB", linewidth=0.8)
    probes, marked = subject.overview.succeeded, _marked(subject)
    drawn = [0.0, 1.0]
    for name, label in [("uddr_train", "training gradient"), ("uddr_all", "gradient of all data")]:
        plain = _finite([getattr(probe.plain, name) for probe in probes])
        _line(axes, [probe.step for probe in probes], plain, name, label, marks=len(probes) < 3)
        values, lows, highs = _resolved([getattr(probe, name) for probe in marked])
        _bars(axes, [probe.step for probe in marked], values, lows, highs, name)
        for each in among:
            plain = _finite([getattr(probe.plain, name) for probe in each.overview.succeeded])
            values = _resolved([getattr(probe, name) for probe in _marked(each)])[0]
            drawn += [value for value in (*plain, *values) if math.isfinite(value)]
    # The limits follow the values: one wide interval must not flatten the curves.
    low, high = np.arcsinh([min(drawn), max(drawn)])
    bottom, top = np.sinh(
        np.clip([low - 0.08 * (high - low), high + 0.08 * (high - low)], -690, 690)
    )
    axes.set_ylim(bottom, top)
    axes.set_yticks(ticks.signed(bottom, top))
    axes.yaxis.set_major_formatter(FuncFormatter(ticks.label))
    axes.minorticks_off()


def losses(axes: Axes, subject: Subject, among: Sequence[Subject]) -> None:
    axes.set(title="Mean loss")
    probes = subject.overview.succeeded
    for name in probes[0].losses if probes else ():
        _line(axes, [p.step for p in probes], [p.losses[name] for p in probes], name)
    values = [v for each in among for p in each.overview.succeeded for v in p.losses.values()]
    axes.update_datalim([(0, value) for value in values])
    if values and min(values) > 0 and max(values) > 10 * min(values):
        axes.set_yscale("log")
        if max(values) < 1000 * min(values):
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter(FuncFormatter(ticks.label))
        axes.yaxis.set_minor_formatter(NullFormatter())


def _marked(subject: Subject) -> list[Measurement]:
    probes = subject.overview.succeeded
    return probes[:: math.ceil(len(probes) / _MOST_MARKS) or 1]


def _line(
    axes: Axes,
    steps: Sequence[float],
    values: Sequence[float],
    name: str,
    label: str | None = None,
    *,
    marks: bool | None = None,
) -> None:
    colour, dashes, mark = _LOOKS[name]
    marks = len(steps) <= 12 if marks is None else marks
    axes.plot(
        steps,
        values,
        color=colour,
        linestyle=dashes,
        linewidth=1.6 if len(steps) < 300 else 0.7,
        marker=mark if marks else "",
        markersize=3.5,
        markerfacecolor="none" if name.startswith("uddr") else colour,
        label=label or name.replace("_", "-"),
    )


def _bars(
    axes: Axes,
    steps: Sequence[float],
    values: Sequence[float] | np.ndarray,
    lows: Sequence[float],
    highs: Sequence[float],
    name: str,
) -> None:
    (colour, _, mark), shown = _LOOKS[name], ~np.isnan(values)
    x, y, low, high = (np.asarray(column)[shown] for column in (steps, values, lows, highs))
    axes.vlines(x, low, high, color=colour, linewidth=1, alpha=0.45)
    axes.plot(x, y, mark, color=colour, markersize=3)


def _resolved(estimates: Sequence[Estimate]) -> tuple[list[float], list[float], list[float]]:
    """Values, lows and highs, with NaN (which is not drawn) where not resolved."""
    values, lows, highs = (
        _finite([getattr(estimate, part) if estimate.resolved else None for estimate in estimates])
        for part in ("value", "low", "high")
    )
    return values, lows, highs


def _finite(values: Sequence[float | None]) -> list[float]:
    return [v if v is not None and math.isfinite(v) else math.nan for v in values]
