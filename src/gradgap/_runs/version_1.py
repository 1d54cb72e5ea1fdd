"""Reads a line of format version 1.

Such a line holds all the evidence of its probe, so its results are computed again by today's rules.
It has no scores, so its drop is in the loss of the probe's own sample.
"""

import copy
from dataclasses import replace
from typing import Any

from gradgap import _stats
from gradgap._runs import decoding
from gradgap._runs.format import Record

_NO_PARTS: dict[str, Any] = {"layers": {}, "groups": {}, "sources": {}}
_ABSENT: dict[str, Any] = _NO_PARTS | {
    "optimizer": None,
    "sketch": None,
    "drop": None,
    "metric": None,
    "scores": {},
    "scored": {},
    "rate": False,
    "exact": False,
    "control_fault": None,
}


def is_line(line: Any) -> bool:
    """Return whether a parsed line of the log is of version 1."""
    return isinstance(line, dict) and "drop" not in line


def record(line: dict[str, Any]) -> Record:
    """Return the probe in a parsed line of version 1."""
    stored = decoding.record(_as_version_2(line))
    old = stored.measurement
    about: dict[str, Any] = {"step": old.step, "mode": old.mode, "notes": old.notes}
    if stored.evidence is None:
        return Record(_stats.failed_measurement(old.failure or "", rows=old.rows, **about), None)
    new = _stats.measurement(stored.evidence, **about)
    return Record(replace(new, optimizer=old.optimizer), stored.evidence)


def _as_version_2(line: dict[str, Any]) -> dict[str, Any]:
    """Add the fields that version 1 lacks. What is damaged stays so, for the schema to name."""
    line = _ABSENT | copy.deepcopy(line)
    for layer in _objects_in(line["layers"]):
        layer["lower"] = False
    for group in _objects_in(line["groups"]):
        group.update(drop=None, worse=False)
    if not isinstance(line.get("evidence"), dict):
        return line

    whole = line["evidence"] = _NO_PARTS | line["evidence"]
    members = _objects_in(whole["groups"]) + _objects_in(whole["sources"])
    random = line.get("mode") == "train"  # by dropout and batch statistics
    for evidence in _objects_in([whole, *(member.get("evidence") for member in members)]):
        for data_set in _objects_in(evidence.get("data_sets")):
            data_set.update(random=random, reliable=True)
        if isinstance(evidence.get("test"), dict):
            evidence["test"]["layers"] = {}
    return line


def _objects_in(container: Any) -> list[dict[str, Any]]:
    """The JSON objects among a list's items or an object's values."""
    if isinstance(container, dict):
        container = list(container.values())
    if not isinstance(container, list):
        return []
    return [item for item in container if isinstance(item, dict)]
