"""``check.json``: the finding that ``gradgap check`` stores beside its run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, ValidateAs
from typing_extensions import TypedDict

from gradgap._report.finding import Finding
from gradgap._results.errors import Difference, Errors
from gradgap._runs.run import Run, origin
from gradgap._schema import FloatOrInfinity, OtherFormat, read_object, reading, validate

FILE = "check.json"
NAME = "gradgap-check"
VERSION = 1


@dataclass(frozen=True)
class StoredCheck:
    """What ``show`` and ``report`` need from a check."""

    finding: Finding
    errors: Errors
    """The errors in the measure that decided the finding."""


class _DifferenceFields(TypedDict):
    value: FloatOrInfinity
    low: FloatOrInfinity
    high: FloatOrInfinity


_Difference = Annotated[Difference, ValidateAs(_DifferenceFields, lambda ends: Difference(**ends))]


class _ErrorsFields(TypedDict):
    measure: str
    control: FiniteFloat
    held_out: FiniteFloat
    excess: _Difference
    model_on_half: FiniteFloat
    twin_on_half: FiniteFloat
    gain: _Difference
    twin_on_control: FiniteFloat


class _CheckFields(TypedDict):
    finding: Literal["no_worse", "helps", "did_not_help", "too_few_rows"]
    reason: str
    advice: str
    scores: Annotated[list[Any], Field(min_length=1)]
    """Only the first is read. The others, such as a log loss, need not be finite."""


def text(summary: Mapping[str, Any], run: Run | None) -> str:
    """Return the file's contents: the check's ``summary``, and when its ``run`` began."""
    created = None
    if run is not None:
        _, created = origin(run)
    fields = {"format": NAME, "format_version": VERSION, "run_created": created, **summary}
    return json.dumps(fields, indent=2, allow_nan=False)


def stored_check(run: Run) -> StoredCheck | None:
    """Read the finding that is stored beside ``run``, or return ``None`` if no check made it."""
    folder, created = origin(run)
    if folder is None:
        return None
    file = folder / FILE
    fix = "Restore that file from a copy, or run gradgap check again."
    with reading(f"The finding in {file}", "is left out", fix=fix):
        if not file.is_file():
            return None
        try:
            stored = read_object(file, NAME, VERSION)
        except OtherFormat:  # any file in a run's folder may be the user's own
            return None
        if _as_time(stored["run_created"]) != _as_time(created):
            return None  # another run was put into the folder later
        fields = validate(_CheckFields, stored)
        errors = Errors(**validate(_ErrorsFields, fields["scores"][0]))
    return StoredCheck(Finding(fields["finding"], fields["reason"], fields["advice"]), errors)


def _as_time(stored: Any) -> Any:
    """Some JSON tools write a time again in their own way, or in the local time zone."""
    try:
        return datetime.fromisoformat(stored)
    except (TypeError, ValueError):
        return stored
