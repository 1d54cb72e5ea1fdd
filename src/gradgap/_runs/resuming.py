"""What a resumed run takes over from the stored one."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._errors import DAMAGE, GradgapError
from gradgap._runs.format import HEADER_FILE, LOG_FILE, VERSION
from gradgap._runs.reader import read
from gradgap._runs.record import Record

# Probes are pooled block by block, and these decide what a block and its chunks are.
_BINDING = ("rows", "seed", "samples", "mode")
_MODES = ("auto", "eval", "train")


@dataclass(frozen=True)
class History:
    header: dict[str, Any]
    kept: tuple[Record, ...] = ()
    """The stored probes before the step that the run goes on from."""
    has_step: bool = False
    """Whether the stored run has a probe at that very step."""
    scored: int = 0
    """The most rows of one data set that this probe scored for its drop."""


def history(folder: Path, header: Mapping[str, Any], step: int) -> History:
    """The run in ``folder``, to go on from ``step``. ``header`` is what a new run would have.

    From step 0 nothing goes on: the new run takes the place of the stored one.
    """
    if step == 0 or not _has_begun(folder):
        return History(dict(header))
    stored, records = read(folder)
    settings = header["settings"]
    for name in _BINDING:
        before, now = stored["settings"].get(name), settings[name]
        if before != now:
            fix = "the same data sets" if name == "rows" else f"the same {name}"
            raise GradgapError(
                f"The run in {folder} has {name} {json.dumps(before)}, not {json.dumps(now)}, so "
                f"its probes cannot be pooled with new ones. Pass {fix}, or another folder as out. "
                "resume_step=0 starts over."
            )
    earlier = stored.get("resumes")
    if any(record.measurement.layers for record in records if record.measurement.step < step):
        _require_same_layers(folder, stored, settings.get("layers"))
    resume = {"step": step, "settings": settings}
    resume |= {key: header[key] for key in ("id", "created", "versions")}
    resumes = [*earlier, resume] if isinstance(earlier, list) else [resume]
    at_step = [record.measurement for record in records if record.measurement.step == step]
    return History(
        stored | {"format_version": VERSION, "resumes": resumes},
        tuple(record for record in records if record.measurement.step < step),
        bool(at_step),
        max((rows for probe in at_step for rows in probe.scored.values()), default=0),
    )


def stored_mode(folder: Path) -> str | None:
    """The mode of the run in ``folder``, if there is one."""
    if not _has_begun(folder):
        return None
    header, _ = read(folder)
    mode: str = header["settings"].get("mode")
    return mode if mode in _MODES else None


def _has_begun(folder: Path) -> bool:
    """An empty log alone is left by a job that was killed as it claimed the folder."""
    log = folder / LOG_FILE
    return os.path.lexists(folder / HEADER_FILE) or (log.is_file() and log.stat().st_size > 0)


def _require_same_layers(folder: Path, stored: Mapping[str, Any], now: Any) -> None:
    try:
        before = stored["resumes"][-1]["settings"].get("layers")
    except (*DAMAGE, IndexError):
        before = stored["settings"].get("layers")
    if before != now:
        was = "the default layers" if before is None else f"layers {json.dumps(before)}"
        raise GradgapError(
            f"The run in {folder} has {was}, so its layers cannot be pooled with others. Pass the "
            "same layers, or another folder as out."
        )
