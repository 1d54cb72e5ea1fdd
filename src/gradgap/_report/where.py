"""Where the gap is, as three tables: the layers, the groups and the sources."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, field

from gradgap._report.card import Row, Section
from gradgap._report.numbers import Unit, number, score_unit
from gradgap._report.where_sentences import (
    groups_sentence,
    how_many_differ,
    layers_sentence,
    sources_sentence,
)
from gradgap._results import SYSTEMATIC, Estimate, Measurement, Overview
from gradgap._results.where import TOO_SMALL, Group, Layer, Source, worse_groups

_MOST_ROWS = 8
"""The rows of a table in a terminal or a notebook. A page has them all."""

_ABSENT = "-"
_NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Breakdown:
    """The results per layer, group and source, with those of the whole that they compare with."""

    layers: Mapping[str, Layer]
    groups: Mapping[str, Group]
    sources: Mapping[str, Source]
    verdict: str | None
    control_cosine: Estimate | None
    control_loss: float | None
    probes: int = 1
    """How many probes are pooled. The losses and drops are those of the last."""
    measured_by: Mapping[str, int] = field(default_factory=dict)
    """For ``"groups"`` or ``"sources"``, if only some of the probes measured them: how many."""
    unit: Unit = field(default_factory=Unit)
    """The unit of the groups' drops."""

    @property
    def control_for_groups(self) -> Estimate | None:
        """The control's cosine, unless it is pooled over other probes than the groups' are."""
        if "groups" in self.measured_by:
            return None
        return self.control_cosine


def probe_breakdown(probe: Measurement) -> Breakdown:
    """Collect what the tables of one probe show."""
    return Breakdown(
        probe.layers,
        probe.groups,
        probe.sources,
        probe.verdict,
        probe.control_cosine,
        control_loss=probe.losses.get("control"),
        unit=score_unit(probe),
    )


def run_breakdown(run: Overview) -> Breakdown:
    """Collect what the tables of a run show."""
    probes = run.succeeded
    with_groups = [probe for probe in probes if probe.groups]
    with_sources = [probe for probe in probes if probe.sources]
    counts = {"groups": len(with_groups), "sources": len(with_sources)}
    return Breakdown(
        run.layers,
        run.groups,
        run.sources,
        run.outcome.verdict,
        run.control_cosine,
        control_loss=probes[-1].losses.get("control") if probes else None,
        probes=len(probes),
        measured_by={kind: count for kind, count in counts.items() if 0 < count < len(probes)},
        unit=score_unit(with_groups[-1]) if with_groups else Unit(),
    )


def sections(where: Breakdown, *, full: bool = False) -> tuple[Section, ...]:
    """Return the tables that have rows. ``full`` is for a page: every row, and more digits."""
    found = []
    if where.layers:
        found.append(_layers(where, full))
    if where.groups:
        found.append(_groups(where, full))
    if where.sources:
        found.append(_sources(where, full))
    return tuple(found)


def _layers(where: Breakdown, full: bool) -> Section:
    layers = where.layers
    columns = ["cosine, held-out"]
    advice = ""
    if where.control_cosine is not None:
        columns += ["cosine, control", "difference"]
    if any(layer.share is not None for layer in layers.values()):
        columns.append("share")
        advice = "A share is the layer's part of the disagreement. Large layers lead it by size."

    rows = [_row(name, _layer_cells(layer, full), columns) for name, layer in layers.items()]
    if not full and _is_long(rows):
        rows[_MOST_ROWS:] = [(f"... and {len(rows) - _MOST_ROWS:,} more",)]

    cosines: list[Estimate | None] = [layer.cosine for layer in layers.values()]
    cosines += [layer.control_cosine for layer in layers.values()]
    remark = _joined(advice, _samples_to_try(cosines))
    sentence = layers_sentence(layers, where.verdict)
    return Section("Layers", sentence, ("layer", *columns), tuple(rows), remark)


def _layer_cells(layer: Layer, full: bool) -> dict[str, str]:
    return {
        "cosine, held-out": _cosine(layer.cosine, full),
        "cosine, control": _cosine(layer.control_cosine, full),
        "difference": _decimals(layer.difference, full),
        "share": _ABSENT if layer.share is None else f"{round(100 * layer.share):,}%",
    }


def _groups(where: Breakdown, full: bool) -> Section:
    groups = where.groups
    if where.control_cosine is None:
        columns = ["rows", "cosine", "loss", "finding"]
    elif full:
        columns = ["rows", "drop", "cosine", "loss", "finding", "p"]
    else:  # a terminal has no room for both a drop and a loss
        columns = ["rows", "drop", "cosine", "finding"]

    left_out: set[str] = set()
    if not full and _is_long(groups):
        left_out = set(_most_important_first(groups)[_MOST_ROWS:])
    rows = [
        _row(name, _group_cells(group, where.unit, full), columns)
        for name, group in groups.items()
        if name not in left_out
    ]
    if left_out:
        rows.append(_more_groups([groups[name] for name in left_out]))
    if where.control_cosine is not None:
        cosine = _cosine(where.control_for_groups, full)
        cells = {"cosine": cosine, "loss": _loss(where.control_loss)}
        rows.append(_row("(the control)", cells, columns))

    headings = {"loss": _loss_heading(where)}
    if where.unit.rate:
        headings["drop"] = "drop, points"
    header = ("group", *(headings.get(column, column) for column in columns))

    advice = ""
    if where.unit.metric is None and any(group.worse for group in groups.values()):
        advice = "A higher loss need not mean more errors."
    cosines = [group.cosine for group in groups.values()]
    remark = _joined(advice, _fewer_probes(where, "groups") or _samples_to_try(cosines))
    sentence = groups_sentence(groups, where.unit, pooled=where.probes > 1)
    return Section("Groups", sentence, header, tuple(rows), remark)


def _most_important_first(groups: Mapping[str, Group]) -> list[str]:
    """The table is in order of cosine, which alone would hide a group of very hard rows."""
    worse = worse_groups(groups)
    others = [name for name in groups if name not in worse]
    others.sort(key=lambda name: groups[name].verdict != SYSTEMATIC)
    return worse + others


def _more_groups(left_out: list[Group]) -> Row:
    more = f"... and {len(left_out):,} more"
    differing = sum(group.verdict == SYSTEMATIC for group in left_out)
    if differing:
        more += f", of which {how_many_differ(differing)}"
    return (more,)


def _group_cells(group: Group, unit: Unit, full: bool) -> dict[str, str]:
    cells = {
        "rows": f"{group.rows:,}",
        "drop": _ABSENT,
        "cosine": _ABSENT,
        "loss": _loss(group.loss),
        "finding": _group_finding(group, unit),
        "p": _p_value(group.p_value),
    }
    if group.drop is not None:
        cells["drop"] = unit.interval(group.drop).replace(" points", "")
    if _is_measured(group.verdict):
        cells["cosine"] = _cosine(group.cosine, full)
    return cells


def _group_finding(group: Group, unit: Unit) -> str:
    if group.worse:
        # A higher loss alone need not mean worse answers.
        return "higher loss" if unit.metric is None else "worse"
    if group.verdict == SYSTEMATIC:
        return "differs"
    return _spelled_out(group.verdict)


def _sources(where: Breakdown, full: bool) -> Section:
    sources = where.sources
    rows = [_source_row(name, source, full) for name, source in sources.items()]
    if not full and _is_long(rows):
        measured = sum(_is_measured(source.effect) for source in sources.values())
        rows = _both_ends(rows, measured)

    header = ("source", "rows", "cosine", _loss_heading(where), "effect")
    advice = "An effect is first-order and local: retraining without a source may disagree."
    cosines = [source.cosine for source in sources.values()]
    remark = _joined(advice, _fewer_probes(where, "sources") or _samples_to_try(cosines))
    return Section("Sources", sources_sentence(sources), header, tuple(rows), remark)


def _source_row(name: str, source: Source, full: bool) -> Row:
    cosine = _cosine(source.cosine, full) if _is_measured(source.effect) else _ABSENT
    return name, f"{source.rows:,}", cosine, _loss(source.loss), _spelled_out(source.effect)


def _both_ends(rows: list[Row], measured: int) -> list[Row]:
    """The most helpful and the most harmful sources. Those not measured come after the ranking."""
    half = _MOST_ROWS // 2
    end = max(measured, _MOST_ROWS)
    kept = rows[:half]
    if end > _MOST_ROWS:
        kept.append((f"... {end - _MOST_ROWS:,} more",))
    kept += rows[end - half : end]
    if end < len(rows):
        kept.append((f"... and {len(rows) - end:,} more, not measured",))
    return kept


def _row(name: str, cells: Mapping[str, str], columns: list[str]) -> Row:
    return name, *(cells.get(column, "") for column in columns)


def _is_long(rows: Sized) -> bool:
    """A line that counts the rows left out must save more than two."""
    return len(rows) > _MOST_ROWS + 2


def _is_measured(outcome: str | None) -> bool:
    return outcome not in (TOO_SMALL, None)


def _spelled_out(outcome: str | None) -> str:
    return (outcome or _NOT_MEASURED).replace("_", " ")


def _joined(*sentences: str) -> str:
    return " ".join(sentence for sentence in sentences if sentence)


def _fewer_probes(where: Breakdown, kind: str) -> str:
    if kind not in where.measured_by:
        return ""
    return (
        f"From {where.measured_by[kind]:,} of the {where.probes:,} probes, so not comparable with "
        "the whole run's cosines."
    )


def _samples_to_try(cosines: Iterable[Estimate | None]) -> str:
    needed = [cosine.samples_needed for cosine in cosines if cosine and cosine.samples_needed]
    if not needed:
        return ""
    return f"For what is not resolved, try samples={max(needed)}."


def _cosine(cosine: Estimate | None, full: bool) -> str:
    if cosine is None:
        return _ABSENT
    if not cosine.resolved:
        return "not resolved"
    value = _decimals(cosine.value, full)
    if cosine.low == cosine.high:
        return value
    return f"{value} [{_decimals(cosine.low, full)}, {_decimals(cosine.high, full)}]"


def _decimals(value: float | None, full: bool) -> str:
    if value is None:
        return _ABSENT
    decimals = 3 if full else 2
    return f"{value + 0.0:.{decimals}f}"  # the sum turns -0.0 into 0.0


def _loss(loss: float | None) -> str:
    return _ABSENT if loss is None else number(loss)


def _loss_heading(where: Breakdown) -> str:
    return "last loss" if where.probes > 1 else "loss"


def _p_value(p_value: float | None) -> str:
    if p_value is None:
        return _ABSENT
    if p_value < 0.001:
        return "< 0.001"
    return f"{p_value:.2g}"
