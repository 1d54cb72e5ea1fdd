"""What a resumed run takes over from the stored one."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._errors import DAMAGE, GradgapError
from gradgap._runs.format import HEADER_FILE, LOG_FILE
from gradgap._runs.reader import read
from gradgap._runs.record import Record

# Probes are pooled block by block, and these decide what a block and its chunks are.
_BINDING = ("rows", "seed", "samples", "mode")


@dataclass(frozen=True)
class History:
    header: dict[str, Any]
    kept: tuple[Record, ...] = ()
    """The stored probes before the step that the run goes on from."""
    superseded: tuple[Record, ...] = ()


def history(folder: Path, header: Mapping[str, Any], step: int) -> History:
    """The run in ``folder``, to go on from ``step``. ``header`` is what a new run would have."""
    log = folder / LOG_FILE
    begun = os.path.lexists(folder / HEADER_FILE) or (log.is_file() and log.stat().st_size)
    if not begun:
        return History(dict(header))
    stored, records = read(folder)
    for name in _BINDING:
        before, now = stored["settings"].get(name), header["settings"][name]
        if before != now:
            fix = "the same data sets" if name == "rows" else f"the same {name}"
            raise GradgapError(
                f"The run in {folder} has {name} {json.dumps(before)}, not {json.dumps(now)}, so "
                f"its probes cannot be pooled with new ones. Pass {fix}, or another folder as out."
            )
    earlier = stored.get("resumes")
    if any(record.measurement.layers for record in records if record.measurement.step < step):
        _require_same_layers(folder, stored, header["settings"].get("layers"))
    resume = {"step": step} | {key: header[key] for key in ("created", "settings", "versions")}
    return History(
        stored | {"resumes": [*(earlier if isinstance(earlier, list) else ()), resume]},
        tuple(record for record in records if record.measurement.step < step),
        tuple(record for record in records if record.measurement.step >= step),
    )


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
