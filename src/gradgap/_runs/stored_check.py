"""``check.json``: the result that ``gradgap check`` stores beside its run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from typing_extensions import TypedDict

from gradgap._report.diagnosis import open_the_page
from gradgap._report.finding import Finding
from gradgap._report.numbers import Unit
from gradgap._report.result_page import ResultPage
from gradgap._results import Estimate
from gradgap._results.strict_json import encode
from gradgap._runs.format import PAGE_FILE
from gradgap._runs.run import Run, origin
from gradgap._schema import OtherFormat, read_object, reading, validate, validate_dataclass

FILE = "check.json"
NAME = "gradgap-check"
VERSION = 2

OVERALL = "the held-out data"
"""The name of the drop on all rows."""

_FIX = "Restore that file from a copy, or run gradgap check again."
_OWN_KEYS = ("format", "format_version", "run_created", "shown")


@dataclass(frozen=True)
class _Shown:
    """What ``show`` and ``report`` need, beyond the keys that ``--json`` prints."""

    page: ResultPage
    drops: Mapping[str, Estimate]
    unit: Unit


@dataclass(frozen=True, eq=False, repr=False)
class StoredCheck:
    """The result of a check, as it is stored."""

    values: Mapping[str, Any]
    """What ``--json`` prints."""
    contents: ResultPage
    drops: Mapping[str, Estimate]
    """The drop of the held-out rows, and that of each slice or level, for ``--max-drop``."""
    unit: Unit
    page_file: Path | None

    def to_dict(self) -> dict[str, Any]:
        """Return the result for strict JSON."""
        return dict(self.values)

    def details(self) -> str:
        """Return the long form: all shifts and notes, the method, and the gradients."""
        return self.contents.details_text()

    def __getattr__(self, name: str) -> Any:
        """Give each key of ``to_dict()`` as an attribute too."""
        values = vars(self).get("values", {})
        if name not in values:
            raise AttributeError(f"A check's result has no {name!r}. See its to_dict().")
        return values[name]

    def __repr__(self) -> str:
        return f"<Check: {self.contents.summary.headline}>"

    def __str__(self) -> str:
        closing = "" if self.page_file is None else open_the_page(str(self.page_file))
        return replace(self.contents.summary, closing=closing).text()

    def _repr_html_(self) -> str:
        return self.contents.summary.card().html()


class _Version1Fields(TypedDict):
    finding: Literal["no_worse", "helps", "did_not_help", "too_few_rows"]
    reason: str
    advice: str


def text(check: StoredCheck, run: Run | None) -> str:
    """Return the file's contents: the check, and when its ``run`` began."""
    created = None
    if run is not None:
        _, created = origin(run)
    about = {"format": NAME, "format_version": VERSION, "run_created": created}
    shown = {"shown": encode(_Shown(check.contents, check.drops, check.unit))}
    return json.dumps(about | check.to_dict() | shown, indent=2, allow_nan=False)


def read(folder: Path, run: Run | None) -> StoredCheck | Finding | None:
    """Read the check in ``folder``, or return ``None`` if there is none of this ``run``.

    Version 1 holds only a finding, and leaves the rest to the run.
    """
    file = folder / FILE
    with reading(f"The finding in {file}", "is left out", fix=_FIX):
        if not file.is_file():
            return None
        try:
            stored = read_object(file, NAME, VERSION)
        except OtherFormat:  # any file in a run's folder may be the user's own
            return None
        if run is not None and _as_time(stored["run_created"]) != _as_time(origin(run)[1]):
            return None  # another run was put into the folder later
        if stored["format_version"] == 1:
            fields = validate(_Version1Fields, stored)
            return Finding(fields["finding"], fields["reason"], fields["advice"])
        shown = validate_dataclass(_Shown, stored["shown"])
    values = {key: value for key, value in stored.items() if key not in _OWN_KEYS}
    return StoredCheck(values, shown.page, shown.drops, shown.unit, folder / PAGE_FILE)


def _as_time(stored: Any) -> Any:
    """Some JSON tools write a time again in their own way, or in the local time zone."""
    try:
        return datetime.fromisoformat(stored)
    except (TypeError, ValueError):
        return stored
