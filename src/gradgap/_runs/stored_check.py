"""The finding that ``gradgap check`` leaves beside its run, for the commands that open the run."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from gradgap._errors import DAMAGE, GradgapError, describe
from gradgap._report.finding import HEADLINES, Finding
from gradgap._results.errors import Difference, Errors
from gradgap._runs import Run, origin
from gradgap._runs.fields import typed

FILE, NAME, VERSION = "check.json", "gradgap-check", 1
_LONGEST = 2**26


@dataclass(frozen=True)
class StoredCheck:
    finding: Finding
    errors: Errors
    """Those that decided the finding."""


def text(summary: Mapping[str, Any], run: Run | None) -> str:
    """Only the file has the time, so that what is printed depends on the seed alone."""
    created = origin(run)[1] if run else None
    stamp = {"format": NAME, "format_version": VERSION, "run_created": created}
    return json.dumps({**stamp, **summary}, indent=2, allow_nan=False)


def stored_check(run: Run) -> StoredCheck | None:
    """``None`` if no check made this run."""
    folder, created = origin(run)
    if folder is None:
        return None
    file = folder / FILE
    try:
        stored = _stored(file)
        # A run that was put into the folder later must not inherit the finding.
        return _decoded(stored) if stored and stored["run_created"] == created else None
    except (OSError, *DAMAGE) as error:
        raise GradgapError(
            f"The finding in {file} is left out: {describe(error)}. "
            "Restore that file from a copy, or run gradgap check again."
        ) from None


def _stored(file: Path) -> Mapping[str, Any] | None:
    """``None`` also if the file is the user's own, as any in a run's folder may be."""
    if not file.is_file():
        return None
    if file.stat().st_size > _LONGEST:
        raise ValueError("it is over 64 MiB")
    stored = json.loads(file.read_bytes())
    if not isinstance(stored, dict) or stored.get("format") != NAME:
        return None
    if stored["format_version"] != VERSION:
        raise ValueError(f"this gradgap reads version {VERSION} only, so a later one may open it")
    return stored


def _decoded(stored: Mapping[str, Any]) -> StoredCheck:
    if stored["finding"] not in HEADLINES or not stored["scores"]:
        raise ValueError("it names no finding, or has no scores")
    scores = stored["scores"][0]
    values: dict[str, Any] = {"measure": typed(scores["measure"], str)}
    for field in fields(Errors)[1:]:
        value = scores[field.name]
        if field.type is Difference:
            values[field.name] = Difference(*(float(value[e]) for e in ("value", "low", "high")))
        elif math.isfinite(value):
            values[field.name] = value
        else:
            raise ValueError("an error is not finite")
    words = (typed(stored[key], str) for key in ("finding", "reason", "advice"))
    return StoredCheck(Finding(*words), Errors(**values))
