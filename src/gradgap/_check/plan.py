"""Summing up how the data was understood and split."""

import re

import numpy as np

from gradgap import splits
from gradgap._check.options import CLASSIFICATION
from gradgap._check.readers.fields import Levels
from gradgap._check.splitting import UsableRows, cluster_ids, rows_by_part
from gradgap._check.user_data import UserData
from gradgap._report.check_plan import many_levels_note, unseen_classes_note
from gradgap._results.check import CheckPlan, FileSummary, PredictionTask, SplitSummary

_MANY_LEVELS = 50
_BY_DESIGN = re.compile("Training never sees .* of the factor ")


def make_plan(
    user_data: UserData, task: PredictionTask | None, usable: UsableRows, split: splits.Split | None
) -> CheckPlan:
    """Collect the decisions as plain values.

    Call this after the columns have been loaded, since loading one can add a note on it.
    """
    fields = user_data.fields
    levels = {factor: fields.levels(factor).names for factor in user_data.factors}
    warnings = _many_levels_notes(user_data)

    classes: tuple[str, ...] = ()
    if task is not None and task.name == CLASSIFICATION:
        classes = fields.levels(task.target).names
        if split is not None:
            warnings += _unseen_classes_notes(fields.levels(task.target), split)
    column_kinds: dict[str, str] = {}
    if task is None and not user_data.is_folder:
        column_kinds = {name: fields.kind(name).name for name in fields.names}
    cluster_count = None
    if user_data.cluster is not None:
        cluster_count = len(np.unique(cluster_ids(user_data, usable)))
    split_summary = None
    if split is not None:
        split_summary = _summarize(split)
        warnings += split.notes

    files = []
    notes: list[str] = []
    for table in user_data.tables:
        files.append(FileSummary(table.path, table.form, len(table), len(table.names)))
        notes += table.notes
    notes += [*fields.notes, *usable.notes, *warnings]

    is_named = bool(user_data.hold_out)
    return CheckPlan(
        files=tuple(files),
        columns=fields.names,
        matches=user_data.matches,
        target=user_data.target,
        task=task,
        classes=classes,
        column_kinds=column_kinds,
        levels=levels,
        hold_out=tuple(flag.typed for flag in user_data.hold_out),
        cluster=user_data.cluster,
        cluster_count=cluster_count,
        rows_lacking=usable.lacking,
        split=split_summary,
        each=user_data.each,
        notes=tuple(dict.fromkeys(notes)),
        split_notes=tuple(note for note in warnings if _BY_DESIGN.match(note) and is_named),
    )


def _summarize(split: splits.Split) -> SplitSummary:
    return SplitSummary(
        rule=split.rule,
        sizes={part: len(rows) for part, rows in rows_by_part(split).items()},
        combinations=split.combinations,
        atom_divergence=split.atom_divergence,
        compound_divergence=split.compound_divergence,
    )


def _many_levels_notes(user_data: UserData) -> list[str]:
    if user_data.is_folder:
        return []
    notes = []
    for factor in user_data.factors:
        count = len(user_data.fields.levels(factor).names)
        if user_data.fields.kind(factor).name == "number" and count > _MANY_LEVELS:
            notes.append(many_levels_note(factor, count))
    return notes


def _unseen_classes_notes(classes: Levels, split: splits.Split) -> list[str]:
    held_out = classes.codes[split.held_out]
    unseen = held_out[~np.isin(held_out, classes.codes[split.train])]
    if len(unseen) == 0:
        return []
    names = [classes.names[code] for code in np.unique(unseen)]
    return [unseen_classes_note(names, rows=len(unseen))]
