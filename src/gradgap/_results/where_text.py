"""The results per layer, group and source as three tables. ``where_words`` has their sentences."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gradgap._report.card import Section
from gradgap._results import where_words as words
from gradgap._results.drop import Unit
from gradgap._results.estimate import Estimate, number
from gradgap._results.verdict import SYSTEMATIC
from gradgap._results.where import TOO_SMALL, Group, Layer, Source

MOST_ROWS = 8
"""In a terminal or a notebook. A page has them all."""

_Row = tuple[str, ...]
_ABSENT, _FAILED = "-", "not measured"


@dataclass(frozen=True)
class Where:
    """The ranked results of a probe or of a run, and the headline that they are read against."""

    layers: Mapping[str, Layer]
    groups: Mapping[str, Group]
    sources: Mapping[str, Source]
    verdict: str | None
    control_cosine: Estimate | None
    control_loss: float | None
    pooled: bool = False
    """True for several probes, whose losses are those of the last."""
    thinned: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """For groups or sources that only some probes measured: how many did, and of how many."""
    unit: Unit = field(default_factory=Unit)
    """Of the groups' drops."""

    @property
    def groups_control(self) -> Estimate | None:
        """The control's cosine, unless it is pooled over other probes than the groups' are."""
        return None if "groups" in self.thinned else self.control_cosine

    def listings(self, *, whole: bool = False) -> tuple[Section, ...]:
        """Those that have rows. ``whole`` is for a page: every row, and more digits."""
        kinds = (self.layers, _layers), (self.groups, _groups), (self.sources, _sources)
        return tuple(listing(self, whole) for results, listing in kinds if results)


def _layers(where: Where, whole: bool) -> Section:
    layers, compared = where.layers, where.control_cosine is not None
    shared = any(layer.share is not None for layer in layers.values())

    def row(name: str, layer: Layer) -> _Row:
        against = _cosine(layer.control_cosine, whole), _decimals(layer.difference, whole)
        share = _ABSENT if layer.share is None else f"{round(100 * layer.share):,}%"
        return name, _cosine(layer.cosine, whole), *against * compared, *(share,) * shared

    header = "layer", "cosine, held-out", *("cosine, control", "difference") * compared
    rows = [row(*each) for each in layers.items()]
    if not whole and (rest := _left_out(rows)):
        rows = [*rows[:MOST_ROWS], (f"... and {rest:,} more",)]
    remark = _remark(
        "A share is the layer's part of the disagreement. Large layers lead it by size." * shared,
        (cosine for each in layers.values() for cosine in (each.cosine, each.control_cosine)),
    )
    sentence = words.layers(layers, where.verdict)
    return Section("Layers", sentence, (*header, *("share",) * shared), tuple(rows), remark)


def _groups(where: Where, whole: bool) -> Section:
    groups, unit = where.groups, where.unit
    columns = ["rows", "cosine", "loss", "finding"]
    if where.control_cosine is not None:  # a terminal has no room for both a drop and a loss
        columns = ["rows", "drop", "cosine", "finding"]
        if whole:
            columns = ["rows", "drop", "cosine", "loss", "finding", "p"]

    def row(name: str, cells: Mapping[str, str]) -> _Row:
        return name, *(cells.get(column, "") for column in columns)

    shown, rest = list(groups), []
    if not whole and _left_out(shown):
        # The rank is by cosine, which alone would hide a group of very hard rows.
        worse = words.worst_first(groups)
        others = [name for name in groups if name not in worse]
        others.sort(key=lambda name: groups[name].verdict != SYSTEMATIC)
        rest = [*worse, *others][MOST_ROWS:]
    rows = [row(n, _group_cells(groups[n], unit, whole)) for n in shown if n not in rest]
    if rest:
        flagged = sum(groups[name].verdict == SYSTEMATIC for name in rest)
        of_which = f", of which {words.differ(flagged)}" if flagged else ""
        rows.append((f"... and {len(rest):,} more{of_which}",))
    if where.control_cosine is not None:
        control = _cosine(where.groups_control, whole), _loss(where.control_loss)
        rows.append(row("(the control)", dict(zip(("cosine", "loss"), control, strict=True))))
    headings = {"loss": _loss_heading(where), "drop": "drop, points" if unit.rate else "drop"}
    header = "group", *(headings.get(column, column) for column in columns)
    advice = ""
    if unit.metric is None and any(group.worse for group in groups.values()):
        advice = "A higher loss need not mean more errors."
    cosines = (group.cosine for group in groups.values())
    remark = _remark(advice, cosines, where.thinned.get("groups"))
    sentence = words.groups(groups, unit, pooled=where.pooled)
    return Section("Groups", sentence, header, tuple(rows), remark)


def _group_cells(group: Group, unit: Unit, whole: bool) -> dict[str, str]:
    finding = (group.verdict or _FAILED).replace("_", " ")
    if group.worse:
        finding = unit.worse
    elif group.verdict == SYSTEMATIC:
        finding = "differs"
    return {
        "rows": f"{group.rows:,}",
        "drop": unit.interval(group.drop).replace(" points", "") if group.drop else _ABSENT,
        "cosine": _ABSENT if group.verdict in (TOO_SMALL, None) else _cosine(group.cosine, whole),
        "loss": _loss(group.loss),
        "finding": finding,
        "p": _p(group.p_value),
    }


def _sources(where: Where, whole: bool) -> Section:
    sources = where.sources

    def row(name: str, source: Source) -> _Row:
        effect = (source.effect or _FAILED).replace("_", " ")
        cosine = _ABSENT if source.effect in (TOO_SMALL, None) else _cosine(source.cosine, whole)
        return name, f"{source.rows:,}", cosine, _loss(source.loss), effect

    rows = [row(*each) for each in sources.items()]
    if not whole and (rest := _left_out(rows)):
        # Both ends of the ranking matter, and those that were not measured come after it.
        measured = sum(source.effect not in (TOO_SMALL, None) for source in sources.values())
        half, end = MOST_ROWS // 2, max(measured, MOST_ROWS)
        between, after = end - MOST_ROWS, rest - (end - MOST_ROWS)
        rows = [
            *rows[:half],
            *[(f"... {between:,} more",)] * (between > 0),
            *rows[end - half : end],
            *[(f"... and {after:,} more, not measured",)] * (after > 0),
        ]
    header = "source", "rows", "cosine", _loss_heading(where), "effect"
    remark = _remark(
        "An effect is first-order and local: retraining without a source may disagree.",
        (source.cosine for source in sources.values()),
        where.thinned.get("sources"),
    )
    return Section("Sources", words.sources(sources), header, tuple(rows), remark)


def _remark(
    text: str, cosines: Iterable[Estimate | None], thinned: tuple[int, int] | None = None
) -> str:
    if thinned:
        few = "From {:,} of the {:,} probes, so not comparable with the whole run's cosines."
        return f"{text} {few.format(*thinned)}".lstrip()
    needed = max((cosine.samples_needed or 0 for cosine in cosines if cosine), default=0)
    return f"{text} For what is not resolved, try samples={needed}.".lstrip() if needed else text


def _left_out(rows: Sequence[object]) -> int:
    """0, if a line that counts them would save next to nothing."""
    return len(rows) - MOST_ROWS if len(rows) > MOST_ROWS + 2 else 0


def _cosine(cosine: Estimate | None, whole: bool) -> str:
    if cosine is None:
        return _ABSENT
    if not cosine.resolved:
        return "not resolved"
    value, low, high = (_decimals(each, whole) for each in (cosine.value, cosine.low, cosine.high))
    return value if cosine.low == cosine.high else f"{value} [{low}, {high}]"


def _decimals(value: float | None, whole: bool) -> str:
    return _ABSENT if value is None else f"{value + 0.0:.{3 if whole else 2}f}"


def _loss(loss: float | None) -> str:
    return _ABSENT if loss is None else number(loss)


def _loss_heading(where: Where) -> str:
    return "last loss" if where.pooled else "loss"


def _p(p_value: float | None) -> str:
    return _ABSENT if p_value is None else "< 0.001" if p_value < 0.001 else f"{p_value:.2g}"
