"""How a user's data was read and split, in words, for ``gradgap check`` and ``gradgap split``."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from gradgap._errors import counted
from gradgap._report.card import Card
from gradgap._report.numbers import data_set_label
from gradgap._report.text import printable, quoted
from gradgap._results.check import CheckPlan, Leak, SplitSummary, WrittenSplit

_MAX_LISTED = 20
_LONGEST_NAME = 60

_Lines = list[tuple[str, str]]
"""Lines of a card's table: a label and its value."""


def plan_card(plan: CheckPlan) -> Card:
    """Lay out a plan: the files, the task, the factors, the split, and then the notes."""
    lines = []
    for label, file in zip(("data", "held-out file"), plan.files, strict=False):
        size = f"{file.rows:,} rows, {file.columns:,} columns"
        lines.append((label, f"{file.path}: {size} ({file.form})"))
    for typed, name in plan.matches.items():
        lines.append(("matched", f"{typed} → {name}"))
    lines += _task_lines(plan)
    for factor, levels in plan.levels.items():
        count = counted(len(levels), "level")
        lines.append(("factor", f"{_short(factor)}, {count}: {_names(levels)}"))
    if plan.cluster is not None:
        lines.append(("clusters", f"{plan.cluster_count:,}, by {_short(plan.cluster)}"))
    if plan.hold_out:
        lines.append(("condition", _first_few(list(map(_short, plan.hold_out)), " or ")))
    if plan.each and plan.split is None:
        lines.append(("split", f"each {' × '.join(map(_short, plan.each))} in turn"))
    else:
        lines += _split_lines(plan.split)
    return Card(table=tuple(lines), remarks=plan.notes)


def written_split_text(split: WrittenSplit) -> str:
    """Return what ``gradgap split`` prints: the plan, and a line for each part that it wrote."""
    wrote = "\n".join(f"Wrote {printable(str(path))}" for path in split.paths.values())
    return f"{plan_card(split.plan).text()}\n\n{wrote}"


def many_levels_note(factor: str, levels: int) -> str:
    """Warn of a factor that has so many different numbers that it may be a measurement."""
    return (
        f"The factor {_short(factor)} has {levels:,} different numbers, and each is a level. "
        "If it is a measurement, cut it into a few ranges first."
    )


def unseen_classes_note(classes: Sequence[str], rows: int) -> str:
    """Warn of classes that only held-out rows have. ``rows`` is how many have one of them."""
    return (
        f"Training never sees the class of {counted(rows, 'held-out row')}, which the model "
        f"cannot get right: {_names(classes)}."
    )


def leak_note(leak: Leak, target: str) -> str:
    """Say which columns give the target away, and what was done about it."""
    names = " and ".join(map(quoted, leak.columns))
    relations = {
        "sum": f"{names} add up to",
        "product": f"{names} multiply to",
        "recoding": f"{names} is another form of",
        "rule": f"{names} alone gives away",
    }
    action = "If it is not known when you predict, pass it to --ignore."
    if leak.left_out:
        action = f"The model goes without {'them' if len(leak.columns) > 1 else 'it'}."
    return f"{relations[leak.kind]} the target {quoted(target)}. {action}"


def _task_lines(plan: CheckPlan) -> _Lines:
    if plan.task is None:
        return _column_lines("columns", plan.column_kinds)
    description = plan.task.name
    if plan.classes:
        description += f", {len(plan.classes):,} classes: {_names(plan.classes)}"
    return [
        ("target", f"{_short(plan.task.target)} ({description})"),
        *_column_lines("features", plan.task.features),
        *_column_lines("not used", plan.task.unused),
    ]


def _column_lines(label: str, descriptions: Mapping[str, str]) -> _Lines:
    """Give the columns that have the same description one line."""
    columns_by_description = defaultdict(list)
    for column, description in descriptions.items():
        columns_by_description[description].append(column)
    return [
        (label, f"{_names(columns)} ({description})")
        for description, columns in columns_by_description.items()
    ]


def _split_lines(split: SplitSummary | None) -> _Lines:
    if split is None:
        return [("split", "none, for lack of --factors or a --rule")]
    sizes = [f"{size:,} {data_set_label(part)}" for part, size in split.sizes.items() if size]
    lines = [("split", f"{split.rule}: {', '.join(sizes)}")]
    if split.combinations:
        combinations = [" × ".join(map(_short, levels.values())) for levels in split.combinations]
        lines.append(("held out", _first_few(combinations, "; ")))
    divergences = []
    if split.atom_divergence is not None:
        divergences.append(f"atoms {split.atom_divergence:.3f}")
    if split.compound_divergence is not None:
        divergences.append(f"compounds {split.compound_divergence:.3f}")
    if divergences:
        lines.append(("divergence", f"{', '.join(divergences)} (0: as in training; 1: all new)"))
    return lines


def _names(names: Sequence[str]) -> str:
    return _first_few([_short(name) for name in names], ", ")


def _first_few(items: list[str], separator: str) -> str:
    shown = items[:_MAX_LISTED]
    if len(items) > _MAX_LISTED:
        shown.append(f"and {len(items) - _MAX_LISTED:,} more")
    return separator.join(shown)


def _short(name: str) -> str:
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 3]}..."
