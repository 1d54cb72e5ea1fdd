"""The page's bars and dot charts, as positions for the templates to draw.

They are rows of an HTML table and not Matplotlib figures, since a browser can set a name in any
script. Each row has its label and its numbers, so colour only repeats them.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass

from gradgap._report.card import Section
from gradgap._report.gauge import CONTROL_COLOUR, HELD_OUT_COLOUR
from gradgap._report.numbers import score_unit
from gradgap._report.text import quoted
from gradgap._report.where import Breakdown, sections
from gradgap._results import Estimate, Overview
from gradgap._results.measurement import group_score
from gradgap._results.where import HARMS, HELPS

_BAR_COLOUR = "#777777"
_MOST_GROUP_BARS = 5
_SOURCE_COLOUR = "#333333"


@dataclass(frozen=True)
class Bar:
    """One labelled bar. Its start and length are in percent of the axis."""

    label: str
    text: str
    start: float
    length: float
    colour: str


@dataclass(frozen=True)
class BarChart:
    """A few amounts as bars on one axis."""

    title: str
    bars: tuple[Bar, ...]


@dataclass(frozen=True)
class Dot:
    """A cosine with its interval. Positions are in percent of the way from −1 to 1."""

    at: float
    low: float
    high: float
    colour: str
    filled: bool
    square: bool
    """The control's shape, so that colour alone need not tell it apart."""


@dataclass(frozen=True)
class DotChart:
    """A table of layers, groups or sources, with each row's cosines drawn beside its numbers."""

    section: Section
    dots: Sequence[tuple[Dot, ...]]
    """For each row. What is not resolved has none, since a dot would be read as a finding."""
    caption: str
    band: Dot | None = None
    """The control's interval, which is drawn behind every row."""

    @property
    def has_dots(self) -> bool:
        return any(self.dots)

    @property
    def has_intervals(self) -> bool:
        return any(dot.low < dot.high for row in self.dots for dot in row)


def bar_chart(
    title: str,
    amounts: Mapping[str, float],
    show: Callable[[float], str],
    *,
    reach: Sequence[float] = (),
    failing: Container[str] = (),
) -> BarChart:
    """Place a bar from 0 to each amount.

    ``show`` formats an amount. The axis also holds the values in ``reach``, so that several charts
    can share it. The labels in ``failing`` get the colour of an alarm.
    """
    ends = [0.0, *amounts.values(), *reach]
    low = min(ends)
    span = (max(ends) - low) or 1.0
    bars = []
    for label, amount in amounts.items():
        start = _percent((min(amount, 0) - low) / span)
        length = _percent(abs(amount) / span)
        colour = HELD_OUT_COLOUR if label in failing else _BAR_COLOUR
        bars.append(Bar(label, show(amount), start, length, colour))
    return BarChart(title, tuple(bars))


def score_chart(run: Overview, among: Sequence[Overview]) -> BarChart | None:
    """Return the latest scores as bars, on an axis that the runs in ``among`` share."""
    scores = _latest_scores(run)
    if not any(scores.values()):
        return None
    last = run.probes[-1]
    unit = score_unit(last)
    reach = [1.0] if unit.rate else []
    for other in among:
        if other.probes and other.probes[-1].metric == last.metric:
            reach += _latest_scores(other).values()
    failing = set(scores) - {"control", "held-out"}
    if run.is_worse and run.has_clear_drop:
        failing.add("held-out")
    better = "Higher" if last.metric else "Lower"
    title = f"The mean {unit.name}. {better} is better."
    return bar_chart(title, scores, unit.score, reach=reach, failing=failing)


def _latest_scores(run: Overview) -> dict[str, float]:
    """Those of the control, the held-out data and the worst groups. Empty without a fit control."""
    if not run.probes or run.outcome.control_fault is not None:
        return {}
    last = run.probes[-1]
    if not {"control", "held_out"} <= last.scores.keys():
        return {}
    scores = {"control": last.scores["control"], "held-out": last.scores["held_out"]}
    for name in run.failing_groups[:_MOST_GROUP_BARS]:
        score = group_score(last, last.groups[name])
        assert score is not None
        scores[quoted(name)] = score
    return scores


def dot_charts(where: Breakdown) -> list[DotChart]:
    """Return a chart each for the layers, the groups and the sources, if there are any."""
    makers = {"Layers": _layers, "Groups": _groups, "Sources": _sources}
    return [makers[section.title](where, section) for section in sections(where, full=True)]


def pooled_cosines(run: Overview) -> list[tuple[str, Estimate, tuple[Dot, ...]]]:
    """Return the label, the estimate and the dot of each resolved cosine of the whole model."""
    rows = [("held-out", run.cosine, _dot(run.cosine, HELD_OUT_COLOUR))]
    if run.control_cosine is not None:
        rows.append(("control", run.control_cosine, _control_dot(run.control_cosine)))
    return [(label, cosine, dots) for label, cosine, dots in rows if dots]


def _layers(where: Breakdown, section: Section) -> DotChart:
    dots = [
        _dot(layer.cosine, HELD_OUT_COLOUR) + _control_dot(layer.control_cosine)
        for layer in where.layers.values()
    ]
    caption = "Each layer's cosine with the training gradient: orange dots for the held-out data"
    if where.control_cosine is None:
        caption += ", the lowest first."
    else:
        caption += ", blue squares for the control. The order is by their difference."
    return DotChart(section, dots, caption)


def _groups(where: Breakdown, section: Section) -> DotChart:
    dots = [
        _dot(group.cosine, HELD_OUT_COLOUR, filled=group.worse) for group in where.groups.values()
    ]
    caption = "Each held-out group's cosine with the training gradient, the lowest first."
    if where.control_cosine is None:
        return DotChart(section, dots, caption)
    control = _control_dot(where.control_for_groups)
    band = None
    if control:
        band = control[0]
        caption += " Blue is the control's."
    caption += " A filled dot has a clear drop, after a correction for many groups."
    return DotChart(section, [*dots, control], caption, band)


def _sources(where: Breakdown, section: Section) -> DotChart:
    dots = [
        _dot(source.cosine, _SOURCE_COLOUR, filled=source.effect in (HELPS, HARMS))
        for source in where.sources.values()
    ]
    caption = (
        "Each training source's cosine with the held-out gradient. Right of 0, a small step on it "
        "lowers the held-out loss. A filled dot clearly helps, or harms more than random "
        "training rows would."
    )
    return DotChart(section, dots, caption)


def _control_dot(cosine: Estimate | None) -> tuple[Dot, ...]:
    return _dot(cosine, CONTROL_COLOUR, square=True)


def _dot(
    cosine: Estimate | None, colour: str, *, filled: bool = True, square: bool = False
) -> tuple[Dot, ...]:
    """One dot, or none if the cosine is not resolved."""
    if cosine is None or cosine.value is None or not cosine.resolved:
        return ()
    at, low, high = (_percent((end + 1) / 2) for end in (cosine.value, cosine.low, cosine.high))
    return (Dot(at, low, high, colour, filled, square),)


def _percent(share: float) -> float:
    return round(100 * share, 2)
