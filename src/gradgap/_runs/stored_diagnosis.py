"""The folder of a diagnosis: ``diagnosis.json``, ``rows.csv`` and the page. docs/format.md has it.

This module imports pydantic and pandas, so import it only when it is needed.
"""

import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import FiniteFloat, ValidateAs
from typing_extensions import TypedDict

from gradgap._errors import GradgapError, warn
from gradgap._evidence import Floats
from gradgap._report.diagnosis import diagnosis_page
from gradgap._results import Measurement
from gradgap._results.diagnosis import (
    Diagnosis,
    Example,
    LossPath,
    Remedy,
    Slice,
    SourceInfluence,
    TwinTraining,
)
from gradgap._results.strict_json import encode
from gradgap._runs.decoding import MeasurementFields, StoredEstimate, as_result
from gradgap._runs.files import draft
from gradgap._runs.format import DIAGNOSIS_FILE, PAGE_FILE
from gradgap._runs.writer import holds_a_run, run_folder
from gradgap._schema import Count, Damaged, read_object, reading, validate
from gradgap._version import __version__

NAME = "gradgap-diagnosis"
VERSION = 1

ROWS_FILE = "rows.csv"

_NUMBERS = ("row", "influence", "loss", "agreement", "weight", "suspect_rank")
_LONGEST_HEADER = 10_000
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def rows_table(
    influence: Floats, losses: Floats, agreement: Floats, sources: Mapping[str, int]
) -> pd.DataFrame:
    """Return ``Diagnosis.rows``. ``sources`` has the length of each, in order, or is empty."""
    table = pd.DataFrame({"influence": influence, "loss": losses, "agreement": agreement})
    if sources:
        codes = np.repeat(np.arange(len(sources)), list(sources.values()))
        table["source"] = pd.Categorical.from_codes(codes, pd.Index(list(sources), dtype=object))
    return table


def free_folder(out: Any) -> Path:
    """Check, before any work is done, that a diagnosis can be stored in ``out``."""
    folder = run_folder(out)
    _require_free(folder)
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise _unwritable(folder, error) from error
    return folder


def save_or_warn(folder: Path, diagnosis: Diagnosis) -> Diagnosis:
    """Store a diagnosis, and return it with its ``page``. If that fails, only warn."""
    try:
        _save(folder, diagnosis)
    except GradgapError as error:
        warn(f"The diagnosis was not stored. {error}")
        return diagnosis
    return replace(diagnosis, page=folder / PAGE_FILE)


def _save(folder: Path, diagnosis: Diagnosis) -> None:
    about = {"format": NAME, "format_version": VERSION, "gradgap": __version__}
    sizes = {"train_rows": len(diagnosis.rows), "source_rows": _source_lengths(diagnosis)}
    examples = {"examples": encode(diagnosis.examples)}
    summary = json.dumps(about | sizes | diagnosis.to_dict() | examples, allow_nan=False)
    texts = {
        ROWS_FILE: _rows_text(diagnosis),
        PAGE_FILE: diagnosis_page(diagnosis, folder.resolve().name).html(),
        DIAGNOSIS_FILE: summary,  # last, so that a folder that has it is complete
    }
    _require_free(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            with draft(folder / name, [text.encode(errors="backslashreplace")]) as written:
                written.replace(folder / name)
    except OSError as error:
        raise _unwritable(folder, error) from error


def _require_free(folder: Path) -> None:
    fix = "Pass another folder as out, or move that away."
    if holds_a_run(folder):
        raise GradgapError(f"{folder} already holds a run. {fix}")
    for name in (DIAGNOSIS_FILE, ROWS_FILE, PAGE_FILE):
        if os.path.lexists(folder / name):
            raise GradgapError(f"{folder} already holds {name}. {fix}")


def _unwritable(folder: Path, error: OSError) -> GradgapError:
    return GradgapError(
        f"Cannot write to {folder}: {error.strerror or error}. "
        "Pass a folder that you can write to as out."
    )


def _source_lengths(diagnosis: Diagnosis) -> list[tuple[str, int]]:
    """As pairs, since a JSON tool may sort the keys of an object."""
    if "source" not in diagnosis.rows:
        return []
    counts = diagnosis.rows["source"].value_counts(sort=False)
    return [(str(name), int(count)) for name, count in counts.items()]


def _rows_text(diagnosis: Diagnosis) -> str:
    table = diagnosis.rows.assign(weight=diagnosis.weights)
    ranks = pd.Series(np.arange(1, len(diagnosis.suspects) + 1), diagnosis.suspects, dtype="Int64")
    table["suspect_rank"] = ranks
    if "source" in table:
        table["source"] = table["source"].astype(object).map(_as_spreadsheet_text)
    return table.to_csv(index_label="row", lineterminator="\n")


def _as_spreadsheet_text(name: str) -> str:
    return f"'{name}" if name.lstrip(" ").startswith(_STARTS_A_FORMULA) else name


class _SliceFields(TypedDict):
    rows: list[Count]
    description: str
    drop: StoredEstimate
    score: FiniteFloat
    scored: Count
    typical: list[Count]


class _SourceFields(TypedDict):
    influence: FiniteFloat | None
    effect: Literal["helps", "harms", "unclear"]
    loss: FiniteFloat | None
    rows: Count


class _RemedyFields(TypedDict):
    gain: StoredEstimate
    control_change: StoredEstimate
    helps: bool
    rows: Count
    strength: FiniteFloat | None
    failure: str | None


class _TrainingFields(TypedDict):
    optimizer: str
    learning_rate: FiniteFloat
    steps: Count
    longest: Count
    batch_size: Count
    plain_gain: StoredEstimate


class _ScoresFields(TypedDict):
    held_out: FiniteFloat
    control: FiniteFloat


class _PathFields(TypedDict):
    train: Annotated[tuple[float, ...], ValidateAs(list[FiniteFloat], tuple)]
    held_out: Annotated[tuple[float, ...], ValidateAs(list[FiniteFloat], tuple)]


class _ExampleFields(TypedDict):
    data_set: str
    row: Count
    label: str
    text: str
    image: str


_Example = Annotated[Example, as_result(Example, _ExampleFields)]
_Slice = Annotated[Slice, as_result(Slice, _SliceFields)]


class _DiagnosisFields(TypedDict):
    drop: StoredEstimate
    finding: Literal["no_worse", "helps", "did_not_help", "too_few_rows"]
    slices: Annotated[tuple[Slice, ...], ValidateAs(list[_Slice], tuple)]
    sources: dict[str, Annotated[SourceInfluence, as_result(SourceInfluence, _SourceFields)]]
    remedies: dict[str, Annotated[Remedy, as_result(Remedy, _RemedyFields)]]
    best: str | None
    measurement: Annotated[Measurement, as_result(Measurement, MeasurementFields)]
    scores: _ScoresFields
    training: Annotated[TwinTraining, as_result(TwinTraining, _TrainingFields)]
    notes: Annotated[tuple[str, ...], ValidateAs(list[str], tuple)]
    paths: dict[str, Annotated[LossPath, as_result(LossPath, _PathFields)]]
    examples: Annotated[tuple[Example, ...], ValidateAs(list[_Example], tuple)]


class _SizeFields(TypedDict):
    train_rows: Count
    source_rows: list[list[str | Count]]


def read(folder: Path) -> Diagnosis:
    """Open the diagnosis in ``folder``."""
    file = folder / DIAGNOSIS_FILE
    fix = "Restore that file from a copy, or run diagnose again."
    with reading(file, "is not a gradgap diagnosis", fix=fix):
        stored = read_object(file, NAME, VERSION)
        fields: dict[str, Any] = dict(validate(_DiagnosisFields, stored))
        sizes = validate(_SizeFields, stored)
        sources = {str(name): int(length) for name, length in sizes["source_rows"]}
        if fields["best"] is not None and fields["best"] not in fields["remedies"]:
            raise Damaged('its "best" is none of its remedies')
        if sources and sum(sources.values()) != sizes["train_rows"]:
            raise Damaged('its "source_rows" do not add up to its "train_rows"')

    with reading(folder / ROWS_FILE, "is not the rows of this diagnosis", fix=fix):
        table = _read_rows(folder / ROWS_FILE, sizes["train_rows"])
    influence, losses, agreement = table[["influence", "loss", "agreement"]].to_numpy().T
    return Diagnosis(
        rows=rows_table(influence, losses, agreement, sources),
        weights=table["weight"].to_numpy(copy=True),
        suspects=table["suspect_rank"].dropna().sort_values().index.to_numpy(np.intp, copy=True),
        page=folder / PAGE_FILE,
        **fields,
    )


def _read_rows(file: Path, length: int) -> pd.DataFrame:
    """Read the numbers. A spreadsheet may have sorted the rows, or added columns."""
    with file.open(encoding="utf-8", errors="replace") as text:
        header = text.readline(_LONGEST_HEADER)
    cells = pd.read_csv(
        file,
        sep=max(",;\t", key=header.count),
        usecols=lambda name: str(name).strip().lower() in _NUMBERS,
        dtype=object,
        skipinitialspace=True,
        encoding_errors="replace",
    ).rename(columns=lambda name: name.strip().lower())
    if absent := [name for name in _NUMBERS if name not in cells]:
        raise Damaged(f'its first line names no column "{absent[0]}"')
    table = cells.astype(float)  # exact, where the parser of pandas 2 may miss the last digit
    table = table.dropna(how="all").sort_values("row", ignore_index=True)
    if len(table) != length or not (table["row"] == table.index).all():
        raise Damaged(f"it does not have each row from 0 to {length - 1:,} once")
    if not (np.isfinite(table["weight"]).all() and (table["weight"] >= 0).all()):
        raise Damaged("a weight is missing, negative or not finite")
    return table
