"""Finding the rows that can be used, and splitting them as the flags say."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gradgap import splits
from gradgap._check.duplicates import duplicate_ids
from gradgap._check.hold_out import matching_rows
from gradgap._check.options import REGRESSION, SEQUENCE, Options
from gradgap._check.readers.tables import Indices
from gradgap._check.user_data import UserData, quoted_names, tokenizer_for
from gradgap._errors import GradgapError, GradgapWarning, counted
from gradgap._files.streams import excerpt
from gradgap._results.check import PredictionTask

_SUGGESTED_LEVEL_COUNTS = range(2, 51)
_COLUMNS_TO_SUGGEST_FROM = 200


@dataclass(frozen=True, eq=False)
class UsableRows:
    """The rows that have every value that is needed, and an account of the others."""

    rows: Indices
    lacking: dict[str, int]
    """How many rows lack each column. A row counts only for the first column that it lacks."""
    duplicates: NDArray[np.intp]
    """For each of ``rows``, a number that only its duplicates share."""
    notes: tuple[str, ...]


def usable_rows(user_data: UserData, task: PredictionTask | None) -> UsableRows:
    """Find the rows that have a target, their input, and every column that the split goes by."""
    fields = user_data.fields
    usable = np.ones(len(fields), bool)
    lacking = {}
    notes = []
    for name in _needed_columns(user_data, task):
        is_regressed = task is not None and task.name == REGRESSION and name == task.target
        is_compared = name in user_data.hold_out_columns and name not in user_data.factors
        if is_regressed or is_compared:
            is_missing = np.isnan(fields.numbers(name))
        else:
            is_missing = fields.levels(name).codes < 0
        dropped = np.flatnonzero(usable & is_missing)
        if len(dropped):
            lacking[name] = len(dropped)
            notes.append(_dropped_rows_note(name, len(dropped), fields.place(int(dropped[0]))))
        usable &= ~is_missing
    if not usable.any():
        raise GradgapError(
            f"No row has a value in each of {quoted_names(list(lacking))}. Choose other columns, "
            "or say with --missing which spellings mean that a value is missing."
        )
    rows = np.flatnonzero(usable)
    duplicates = duplicate_ids(user_data, task, rows)
    copies = len(rows) - 1 - int(duplicates.max())
    if copies:
        notes.append(
            f"Found {counted(copies, 'duplicate')} of earlier rows, by text, image or features. "
            "Equal rows stay together as a cluster, so that they do not flatter the control."
        )
    return UsableRows(rows, lacking, duplicates, tuple(notes))


def cluster_ids(user_data: UserData, usable: UsableRows) -> NDArray[np.intp]:
    """Return each row's cluster: the rows that a value of ``--cluster`` or a duplicate links."""
    count = len(user_data.fields)
    rows = [usable.rows]
    groups = [count + usable.duplicates]
    if user_data.cluster is not None:
        codes = user_data.fields.levels(user_data.cluster).codes
        rows.append(np.flatnonzero(codes >= 0))
        groups.append(count + usable.duplicates.max() + 1 + codes[codes >= 0])
    # A graph that links each row to a node for each of its groups.
    ends = np.concatenate(rows), np.concatenate(groups)
    size = ends[1].max() + 1
    links = coo_array((np.ones(len(ends[0]), bool), ends), shape=(size, size))
    return np.asarray(connected_components(links, directed=False)[1][:count], np.intp)


def can_split(user_data: UserData, task: PredictionTask | None, options: Options) -> bool:
    """Whether the flags or the data say which rows to hold out."""
    if len(user_data.tables) > 1 or user_data.hold_out or options.rule == "random":
        return True
    return bool(user_data.factors or _sequence_columns(user_data, task))


def split_rows(
    user_data: UserData, task: PredictionTask | None, options: Options, usable: UsableRows
) -> splits.Split:
    """Split the usable rows.

    The result numbers all rows that were read, and its ``left_out`` includes the unusable ones.
    """
    if not can_split(user_data, task, options):
        raise _no_way_to_split(user_data)
    rows = usable.rows
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GradgapWarning)  # each is a note of the split too
        if user_data.hold_out or len(user_data.tables) > 1:
            rows, split = _split_as_given(user_data, task, usable, options.seed)
        else:
            data, settings = _data_to_split(user_data, task, rows)
            settings.update(seed=options.seed, clusters=cluster_ids(user_data, usable)[rows])
            if options.share is not None:
                settings["share"] = options.share
            split = _split_by_rule(data, user_data, options.rule, settings)

    train = rows[split.train]
    control = rows[split.control]
    held_out = rows[split.held_out]
    is_left_out = np.ones(len(user_data.fields), bool)
    is_left_out[np.concatenate([train, control, held_out])] = False
    left_out = np.flatnonzero(is_left_out)
    return replace(split, train=train, control=control, held_out=held_out, left_out=left_out)


def rows_by_part(split: splits.Split) -> dict[str, Indices]:
    """Return the four parts of a split by name."""
    return {
        "train": split.train,
        "control": split.control,
        "held_out": split.held_out,
        "left_out": split.left_out,
    }


def _needed_columns(user_data: UserData, task: PredictionTask | None) -> list[str]:
    names = [user_data.target, *user_data.factors, *user_data.hold_out_columns]
    if task is None:
        if not user_data.factors:
            names.append(user_data.source_column)
    elif task.name == SEQUENCE:
        names += task.features
    else:
        names += task.features_of_kind("image")
    return [name for name in dict.fromkeys(names) if name]


def _dropped_rows_note(column: str, count: int, first_place: str) -> str:
    if count == 1:
        return f"1 row has no {excerpt(column)}, and is left out ({first_place})."
    return f"{count:,} rows have no {excerpt(column)}, and are left out (the first: {first_place})."


def _sequence_columns(user_data: UserData, task: PredictionTask | None) -> list[str]:
    """List the columns whose tokens a split goes by if no factor is named. There may be none."""
    if task is None:
        if user_data.source_column is None:
            return []
        return [name for name in (user_data.source_column, user_data.target) if name]
    if task.name == SEQUENCE:
        return [*task.features, task.target]
    if len(task.features) == 1:
        return task.features_of_kind("text")
    return []


def _data_to_split(
    user_data: UserData, task: PredictionTask | None, rows: Indices
) -> tuple[Any, dict[str, Any]]:
    """Return the rows' factors, or else their tokens, and what else a rule needs for them."""
    sequence_columns = _sequence_columns(user_data, task)
    if sequence_columns and not user_data.factors:
        sides = []
        for name in sequence_columns:
            texts = user_data.fields.texts(name)
            tokenize = tokenizer_for(texts)
            sides.append([tokenize(texts[row] or "") for row in rows])
        return splits.Sequences(*sides), {}
    columns = {}
    for name in user_data.factors:
        levels = user_data.fields.levels(name)
        column = pd.Categorical.from_codes(levels.codes[rows], pd.Index(levels.names))
        columns[name] = column.remove_unused_categories()
    return pd.DataFrame(columns, index=range(len(rows))), {"factors": user_data.factors}


def _split_as_given(
    user_data: UserData, task: PredictionTask | None, usable: UsableRows, seed: int
) -> tuple[Indices, splits.Split]:
    """Hold out the rows of ``--hold-out`` or ``--held-out``. Return the rows split, and how."""
    rows = usable.rows
    if user_data.hold_out:
        is_held_out = matching_rows(user_data.hold_out, rows)
    else:
        is_held_out = _in_held_out_file(user_data, rows)
    # The user's choice stands, so duplicates stay together only within each side.
    within_sides = replace(usable, duplicates=2 * usable.duplicates + is_held_out)
    clusters = cluster_ids(user_data, within_sides)[rows]

    notes: tuple[str, ...] = ()
    kept = np.arange(len(rows))
    if user_data.hold_out and user_data.cluster is not None:
        # This rule leaves out one side of each cluster that has rows on both.
        sides = splits.named([is_held_out], {0: True}, clusters=clusters, seed=seed)
        kept = np.setdiff1d(kept, sides.left_out)
        if len(sides.left_out):
            notes = sides.notes[:1]  # the others are about our made-up factor
    data, settings = _data_to_split(user_data, task, rows[kept])
    split = splits.given(data, is_held_out[kept], clusters=clusters[kept], seed=seed, **settings)

    duplicates = usable.duplicates[kept]
    seen = int(np.isin(duplicates[split.held_out], duplicates[split.train]).sum())
    if seen:
        notes += (
            f"Training has a duplicate of {counted(seen, 'held-out row')}. Such rows stay held "
            "out, as you asked, and may look easier than new data would.",
        )
    rule = "named" if user_data.hold_out else split.rule
    return rows[kept], replace(split, rule=rule, notes=(*notes, *split.notes))


def _in_held_out_file(user_data: UserData, rows: Indices) -> NDArray[np.bool_]:
    data_file, held_out_file = user_data.tables
    is_held_out = rows >= len(data_file)
    for table, is_in_table in [(data_file, ~is_held_out), (held_out_file, is_held_out)]:
        if not is_in_table.any():
            raise GradgapError(
                f"No row of {table.path} has its target and every factor. "
                "A check needs them in both files."
            )
    return is_held_out


def _split_by_rule(
    data: Any, user_data: UserData, rule: str | None, settings: dict[str, Any]
) -> splits.Split:
    if rule is None:
        rule = "automatic" if user_data.factors else "mcd"
    if rule == "random":
        return splits.random(data, **settings)
    if len(user_data.factors) == 1:
        (name,) = user_data.factors
        example = f"{name}={user_data.fields.levels(name).names[0]}"
        raise GradgapError(
            f"{excerpt(name)} is the only factor, so there are no combinations to hold out. Add a "
            f"factor, hold out a level (--hold-out {excerpt(example)}), or pass --rule random."
        )
    if rule == "mcd":
        return splits.max_divergence(data, **settings)
    if not user_data.factors:
        raise GradgapError(f"--rule {rule} needs --factors. Sequences are split by --rule mcd.")
    if rule == "cyclic":
        return splits.cyclic(data, **settings)
    return splits.automatic(data, **settings)


def _no_way_to_split(user_data: UserData) -> GradgapError:
    fields = user_data.fields
    candidates = [
        name
        for name in fields.names[:_COLUMNS_TO_SUGGEST_FROM]
        if fields.kind(name).name == "category"
        and len(fields.levels(name).names) in _SUGGESTED_LEVEL_COUNTS
    ]
    suggestion = ""
    if candidates:
        suggestion = f" (these have few levels: {quoted_names(candidates)})"
    return GradgapError(
        "Nothing says which rows to hold out. Name the columns whose combinations matter with "
        f"--factors{suggestion}, or pass --rule random. A check also takes --held-out FILE."
    )
