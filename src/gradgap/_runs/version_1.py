"""The migration of a line of format version 1.

Such a line holds all the evidence of its probe, so its claims are made again by today's rules. It
has no scores, so its drop is in the loss of the probe's own sample.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gradgap import _stats
from gradgap._runs.record import Record

_NO_MEMBERS: dict[str, Any] = {"layers": {}, "groups": {}, "sources": {}}
_ABSENT: dict[str, Any] = _NO_MEMBERS | {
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


def is_line(fields: Mapping[str, Any]) -> bool:
    return "drop" not in fields


def filled(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The line with every key of version 2."""
    line = _ABSENT | dict(fields)
    line["layers"] = {name: each | {"lower": False} for name, each in line["layers"].items()}
    line["groups"] = {
        name: each | {"drop": None, "worse": False} for name, each in line["groups"].items()
    }
    if line["failure"] is None:
        line["evidence"] = _evidence(_NO_MEMBERS | line["evidence"], line["mode"] == "train")
    return line


def judged_again(record: Record) -> Record:
    old = record.measurement
    about: dict[str, Any] = {"step": old.step, "mode": old.mode, "notes": old.notes}
    if record.evidence is None:
        failed = _stats.failed_measurement(old.failure or "", rows=old.rows, **about)
        return Record(failed, None)
    new = _stats.measurement(record.evidence, **about)
    return Record(replace(new, optimizer=old.optimizer), record.evidence)


def _evidence(fields: dict[str, Any], random: bool) -> dict[str, Any]:
    """Dropout and batch statistics made the gradients of train mode ``random``."""
    flags = {"random": random, "reliable": True}
    changed = {
        "data_sets": [entry | flags for entry in fields["data_sets"]],
        "test": fields["test"] and fields["test"] | {"layers": {}},
    }
    for kind in fields.keys() & {"groups", "sources"}:
        changed[kind] = {
            name: member | {"evidence": (own := member["evidence"]) and _evidence(own, random)}
            for name, member in fields[kind].items()
        }
    return fields | changed
