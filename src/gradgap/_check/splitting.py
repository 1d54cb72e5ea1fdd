"""Which rows can be used, and the rule that splits them."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gradgap import splits
from gradgap._check.options import REGRESSION, SEQUENCE, Options
from gradgap._check.reading import Reading, cutter, some
from gradgap._check.task import Task
from gradgap._errors import GradgapError, GradgapWarning
from gradgap._files.streams import excerpt

Rows = NDArray[np.intp]

_SUGGESTED_LEVELS = range(2, 51)


@dataclass(frozen=True, eq=False)
class Usable:
    rows: Rows
    lacking: dict[str, int]
    """Column → the rows without it, of those that no earlier column has ruled out."""
    notes: tuple[str, ...]


def usable(reading: Reading, task: Task | None) -> Usable:
    """The rows that have a target, every factor, and their source or image."""
    fields, needed = reading.fields, [reading.target, *reading.factors]
    if task is not None:
        needed += task.features if task.name == SEQUENCE else task.of_kind("image")
    elif not reading.factors:
        needed.append(reading.source)
    kept, lacking, notes = np.ones(len(fields), bool), {}, []
    for name in dict.fromkeys(filter(None, needed)):
        numeric = task is not None and (task.name, task.target) == (REGRESSION, name)
        absent = kept & (
            np.isnan(fields.numbers(name)) if numeric else fields.levels(name).codes < 0
        )
        if count := int(absent.sum()):
            lacking[name] = count
            rows = "1 row has" if count == 1 else f"{count:,} rows have"
            notes.append(
                f"{rows} no {excerpt(name)}, and {'is' if count == 1 else 'are'} left out "
                f"({'' if count == 1 else 'the first: '}{fields.place(int(absent.argmax()))})."
            )
        kept &= ~absent
    if not kept.any():
        raise GradgapError(
            f"No row has a value in each of {some(list(lacking))}. Choose other columns, or say "
            "with --missing which spellings mean that a value is missing."
        )
    return Usable(np.flatnonzero(kept), lacking, tuple(notes))


def clusters(reading: Reading) -> Rows:
    """An id per row. A row without one is related to no other."""
    own = np.arange(len(reading.fields))
    if reading.cluster is None:
        return own
    codes = reading.fields.levels(reading.cluster).codes
    return np.where(codes < 0, len(own) + own, codes)


def can_split(reading: Reading, task: Task | None, options: Options) -> bool:
    given = options.held_out or options.rule == "random"
    return bool(given or reading.factors or _sequences(reading, task))


def split(reading: Reading, task: Task | None, options: Options, rows: Rows) -> splits.Split:
    """Its row numbers count all rows that were read, and ``left_out`` has the unusable ones too."""
    if not can_split(reading, task, options):
        raise _no_factors(reading)
    data = _labels(reading, task, rows)
    settings: dict[str, Any] = {"seed": options.seed}
    if isinstance(data, pd.DataFrame):
        settings["factors"] = reading.factors
    if reading.cluster is not None:
        settings["clusters"] = clusters(reading)[rows]
    if options.share is not None:
        settings["share"] = options.share
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GradgapWarning)  # each is a note of the split too
        if options.held_out:
            found = splits.given(data, _given(reading, rows), **settings)
        elif reading.hold_out:
            found = splits.named(data, list(reading.hold_out), **settings)
        else:
            found = _by_rule(data, reading, options.rule, settings)
    parts = {name: rows[getattr(found, name)] for name in ("train", "control", "held_out")}
    left_out = np.ones(len(reading.fields), bool)
    left_out[np.concatenate(list(parts.values()))] = False
    return replace(found, **parts, left_out=np.flatnonzero(left_out))


def _by_rule(
    data: Any, reading: Reading, rule: str | None, settings: dict[str, Any]
) -> splits.Split:
    rule = rule or ("automatic" if reading.factors else "mcd")
    if rule in ("automatic", "cyclic") and not reading.factors:
        raise GradgapError(f"--rule {rule} needs --factors. Sequences are split by --rule mcd.")
    if rule != "random" and len(reading.factors) == 1:
        (name,) = reading.factors
        example = f"{name}={reading.fields.levels(name).names[0]}"
        raise GradgapError(
            f"{excerpt(name)} is the only factor, so there are no combinations to hold out. Add a "
            f"factor, hold out a level (--hold-out {excerpt(example)}), or pass --rule random."
        )
    if rule == "mcd":
        return splits.max_divergence(data, **settings)
    found: splits.Split = getattr(splits, rule)(data, **settings)
    return found


def _given(reading: Reading, rows: Rows) -> NDArray[np.bool_]:
    held_out = rows >= len(reading.tables[0])
    if held_out.all() or not held_out.any():
        raise GradgapError(
            f"No row of {reading.tables[0 if held_out.all() else 1].path} has its target and "
            "every factor. A check needs them in both files."
        )
    return held_out


def _sequences(reading: Reading, task: Task | None) -> list[str]:
    """The columns whose tokens are the atoms, where no factor is named."""
    if task is None:
        return list(filter(None, [reading.source, reading.target])) if reading.source else []
    if task.name == SEQUENCE:
        return [*task.features, task.target]
    return texts if len(texts := task.of_kind("text")) == len(task.features) == 1 else []


def _labels(reading: Reading, task: Task | None, rows: Rows) -> "pd.DataFrame | splits.Sequences":
    fields = reading.fields
    if not reading.factors and (sides := _sequences(reading, task)):
        texts = [fields.texts(name) for name in sides]
        cuts = zip(texts, map(cutter, texts), strict=True)
        return splits.Sequences(*([cut(side[row] or "") for row in rows] for side, cut in cuts))
    labels = {}
    for name in reading.factors:
        levels = fields.levels(name)
        every = pd.Categorical.from_codes(levels.codes[rows], pd.Index(levels.names))
        labels[name] = every.remove_unused_categories()
    return pd.DataFrame(labels, index=range(len(rows)))


def _no_factors(reading: Reading) -> GradgapError:
    fields = reading.fields
    names = [name for name in fields.names[:200] if fields.kind(name).name == "category"]
    names = [name for name in names if len(fields.levels(name).names) in _SUGGESTED_LEVELS]
    return GradgapError(
        "Nothing says which rows to hold out. Name the columns whose combinations matter with "
        f"--factors{f' (these have few levels: {some(names)})' if names else ''}, or pass "
        "--rule random. A check also takes --held-out FILE."
    )
