"""Works out what a resumed run takes over from the stored one, and refuses what cannot go on."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._errors import DAMAGE, GradgapError
from gradgap._runs.format import HEADER_FILE, LOG_FILE, VERSION, Record

# Probes are pooled block by block, and these settings decide what a block and its chunks are.
_MUST_MATCH = ("rows", "seed", "samples", "mode")
_MODES = ("auto", "eval", "train")


@dataclass(frozen=True)
class History:
    """What a run starts from: its header and, if it is resumed, its earlier probes."""

    header: dict[str, Any]
    kept: tuple[Record, ...] = ()
    """The stored probes before the step that the run goes on from."""
    has_step: bool = False
    """Whether the stored run has a probe at that very step."""
    scored: int = 0
    """The most rows of one data set that this probe scored for its drop."""


def history(folder: Path, header: Mapping[str, Any], step: int) -> History:
    """Read the run in ``folder``, to go on from ``step``. ``header`` is that of a new run.

    At step 0 nothing is taken over: the new run takes the place of the stored one.
    """
    if step == 0 or not _has_begun(folder):
        return History(dict(header))
    stored_header, records = _read(folder)
    settings = header["settings"]
    kept = tuple(record for record in records if record.measurement.step < step)
    _require_same_settings(folder, stored_header["settings"], settings)
    if any(record.measurement.layers for record in kept):
        _require_same_layers(folder, _latest_layers(stored_header), settings.get("layers"))

    resumes = stored_header.get("resumes")
    if not isinstance(resumes, list):
        resumes = []
    resume = {"step": step, "settings": settings}
    resume |= {key: header[key] for key in ("id", "created", "versions")}
    new_header = stored_header | {"format_version": VERSION, "resumes": [*resumes, resume]}

    for record in records:
        if record.measurement.step == step:
            scored = max(record.measurement.scored.values(), default=0)
            return History(new_header, kept, has_step=True, scored=scored)
    return History(new_header, kept)


def stored_mode(folder: Path) -> str | None:
    """Return the mode of the run in ``folder``, or ``None`` if there is no run."""
    if not _has_begun(folder):
        return None
    header, _ = _read(folder)
    mode: str = header["settings"].get("mode")
    return mode if mode in _MODES else None


def _read(folder: Path) -> tuple[dict[str, Any], list[Record]]:
    from gradgap._runs.reader import read

    return read(folder)


def _has_begun(folder: Path) -> bool:
    """Return whether the folder holds a run.

    An empty log alone is no run: a job leaves that if it is killed as it claims the folder.
    """
    log = folder / LOG_FILE
    return os.path.lexists(folder / HEADER_FILE) or (log.is_file() and log.stat().st_size > 0)


def _require_same_settings(folder: Path, stored: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    for name in _MUST_MATCH:
        if stored.get(name) != new[name]:
            same = "data sets" if name == "rows" else name
            raise GradgapError(
                f"The run in {folder} has {name} {json.dumps(stored.get(name))}, not "
                f"{json.dumps(new[name])}, so its probes cannot be pooled with new ones. Pass the "
                f"same {same}, or another folder as out. resume_step=0 starts over."
            )


def _latest_layers(header: Mapping[str, Any]) -> Any:
    """The ``layers`` option of the last job that wrote the run."""
    try:
        return header["resumes"][-1]["settings"].get("layers")
    except (*DAMAGE, IndexError):
        return header["settings"].get("layers")


def _require_same_layers(folder: Path, stored: Any, new: Any) -> None:
    if stored != new:
        layers = "the default layers" if stored is None else f"layers {json.dumps(stored)}"
        raise GradgapError(
            f"The run in {folder} has {layers}, so its layers cannot be pooled with others. Pass "
            "the same layers, or another folder as out."
        )
