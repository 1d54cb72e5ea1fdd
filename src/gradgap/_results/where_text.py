"""The results per layer, group and source as three tables. ``where_words`` has their sentences."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gradgap._results import where_words as words
from gradgap._results.card import Listing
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

    @property
    def groups_control(self) -> Estimate | None:
        """The control's cosine, unless it is pooled over other probes than the groups' are."""
        return None if "groups" in self.thinned else self.control_cosine

    def listings(self, *, whole: bool = False) -> tuple[Listing, ...]:
        """Those that have rows. ``whole`` is for a page: every row, and more digits."""
        kinds = (self.layers, _layers), (self.groups, _groups), (self.sources, _sources)
        return tuple(listing(self, whole) for results, listing in kinds if results)


def _layers(where: Where, whole: bool) -> Listing:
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
    return Listing("Layers", sentence, (*header, *("share",) * shared), tuple(rows), remark)


def _groups(where: Where, whole: bool) -> Listing:
    groups, compared = where.groups, where.control_cosine is not None

    def row(name: str, group: Group) -> _Row:
        verdict = ", ".join(group.fired) if group.verdict == SYSTEMATIC else ""
        verdict = verdict or (group.verdict or _FAILED).replace("_", " ")
        numbers = f"{group.rows:,}", _cosine(group.cosine, whole), _loss(group.loss)
        return name, *numbers, verdict, *(_p(group.p_value),) * (whole and compared)

    header = "group", "rows", "cosine", _loss_heading(where), "shift"
    shown, rest = list(groups), []
    if not whole and _left_out(shown):
        # The rank is by cosine, which alone would hide a group of very hard rows.
        higher = words.with_higher_loss(groups)
        others = [name for name in groups if name not in higher]
        others.sort(key=lambda name: groups[name].verdict != SYSTEMATIC)
        rest = [*higher, *others][MOST_ROWS:]
    rows = [row(name, groups[name]) for name in shown if name not in rest]
    if rest:
        flagged = sum(groups[name].verdict == SYSTEMATIC for name in rest)
        of_which = f", of which {words.differ(flagged)}" if flagged else ""
        rows.append((f"... and {len(rest):,} more{of_which}",))
    if compared:
        control = _cosine(where.groups_control, whole), _loss(where.control_loss)
        rows.append(("(the control)", "", *control, "", *("",) * whole))
    sentence = words.groups(groups, where.control_loss, pooled=where.pooled)
    remark = _remark(
        "A shift need not be a failure: read each loss beside the control's."
        * any(group.verdict == SYSTEMATIC for group in groups.values()),
        (group.cosine for group in groups.values()),
        where.thinned.get("groups"),
    )
    return Listing("Groups", sentence, (*header, *("p",) * (whole and compared)), (*rows,), remark)


def _sources(where: Where, whole: bool) -> Listing:
    sources = where.sources

    def row(name: str, source: Source) -> _Row:
        effect = (source.effect or _FAILED).replace("_", " ")
        return name, f"{source.rows:,}", _cosine(source.cosine, whole), _loss(source.loss), effect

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
    return Listing("Sources", words.sources(sources), header, tuple(rows), remark)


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
    if cosine is None or (cosine.value is None and cosine.samples_needed is None):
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
