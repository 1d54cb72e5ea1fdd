"""The stored form of a run, which docs/format.md describes.

Stored runs open in every later release. A change that older code would misread needs a new
``VERSION``, a way to read the old one, and a sample of each under tests/.
"""

import json
import platform
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from gradgap._results import (
    NO_CONTROL,
    NOT_DETECTED,
    SYSTEMATIC,
    UNFIT_CONTROL,
    Estimate,
    Measurement,
)
from gradgap._results.where import HARMS, HELPS, TOO_SMALL, UNCLEAR, Group, Layer, Source
from gradgap._runs import version_1
from gradgap._runs.evidence import decode_evidence, encode_evidence
from gradgap._runs.fields import optional, sketch, typed
from gradgap._runs.record import Record
from gradgap._version import __version__
from gradgap.theory import Comparison, UpdateComparison

NAME, VERSION = "gradgap-run", 2
HEADER_FILE, LOG_FILE, SUPERSEDED_FILE = "run.json", "probes.jsonl", "superseded.jsonl"

_VERDICTS = (SYSTEMATIC, NOT_DETECTED, NO_CONTROL, UNFIT_CONTROL, None)


def new_header(settings: Mapping[str, Any]) -> dict[str, Any]:
    libraries = {name: str(sys.modules[name].__version__) for name in ("torch", "numpy")}
    return {
        "format": NAME,
        "format_version": VERSION,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "settings": dict(settings),
        "versions": {"gradgap": __version__, "python": platform.python_version(), **libraries},
    }


def encode_record(record: Record) -> bytes:
    """One line of the log."""
    evidence = None if record.evidence is None else encode_evidence(record.evidence)
    fields = record.measurement.to_dict() | {"evidence": evidence}
    return json.dumps(fields, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def decode_record(fields: Mapping[str, Any]) -> Record:
    """Raises ``KeyError``, ``ValueError`` and their like if the fields are not a record's."""
    # A resumed run can hold lines of both versions, so each line tells its own.
    if version_1.is_line(fields):
        return version_1.judged_again(_record(version_1.filled(fields)))
    return _record(fields)


def _record(fields: Mapping[str, Any]) -> Record:
    measurement = Measurement(
        step=typed(fields["step"], int),
        cosine=_estimate(fields["cosine"]),
        control_cosine=_optional_estimate(fields["control_cosine"]),
        uddr_train=_estimate(fields["uddr_train"]),
        uddr_all=_estimate(fields["uddr_all"]),
        gap=_estimate(fields["gap"]),
        plain=None if fields["failure"] is not None else _comparison(fields["plain"]),
        verdict=fields["verdict"],
        p_value=optional(fields["p_value"]),
        fired=tuple(typed(name, str) for name in fields["fired"]),
        losses={name: float(loss) for name, loss in fields["losses"].items()},
        samples={name: typed(rows, int) for name, rows in fields["samples"].items()},
        rows={name: typed(rows, int) for name, rows in fields["rows"].items()},
        tested=typed(fields["tested"], int),
        mode=typed(fields["mode"], str),
        notes=tuple(typed(note, str) for note in fields["notes"]),
        failure=typed(fields["failure"], str | None),
        optimizer=_update_comparison(fields["optimizer"]),
        sketch=sketch(fields["sketch"]),
        layers={name: _layer(entry) for name, entry in fields["layers"].items()},
        groups={name: _group(entry) for name, entry in fields["groups"].items()},
        sources={name: _source(entry) for name, entry in fields["sources"].items()},
        drop=_optional_estimate(fields["drop"]),
        metric=typed(fields["metric"], str | None),
        scores={name: float(mean) for name, mean in fields["scores"].items()},
        scored={name: typed(rows, int) for name, rows in fields["scored"].items()},
        rate=typed(fields["rate"], bool),
        exact=typed(fields["exact"], bool),
        control_fault=typed(fields["control_fault"], str | None),
    )
    if measurement.verdict not in _VERDICTS:
        raise ValueError("unknown verdict")
    if measurement.failure is not None:
        return Record(measurement, None)
    return Record(measurement, decode_evidence(fields["evidence"], measurement))


def _estimate(fields: Mapping[str, Any]) -> Estimate:
    resolved = typed(fields["resolved"], bool)
    return Estimate(
        value=float(fields["value"]) if resolved else None,
        low=float(fields["low"]),
        high=float(fields["high"]),
        resolved=resolved,
        samples_needed=typed(fields["samples_needed"], int | None),
    )


def _optional_estimate(fields: Mapping[str, Any] | None) -> Estimate | None:
    return None if fields is None else _estimate(fields)


def _layer(fields: Mapping[str, Any]) -> Layer:
    return Layer(
        cosine=_estimate(fields["cosine"]),
        control_cosine=_optional_estimate(fields["control_cosine"]),
        disagreement=optional(fields["disagreement"]),
        share=optional(fields["share"]),
        lower=typed(fields["lower"], bool),
    )


def _group(fields: Mapping[str, Any]) -> Group:
    if fields["verdict"] not in (*_VERDICTS, TOO_SMALL):
        raise ValueError("unknown verdict")
    return Group(
        cosine=_estimate(fields["cosine"]),
        verdict=fields["verdict"],
        p_value=optional(fields["p_value"]),
        fired=tuple(typed(name, str) for name in fields["fired"]),
        loss=optional(fields["loss"]),
        rows=typed(fields["rows"], int),
        drop=_optional_estimate(fields["drop"]),
        worse=typed(fields["worse"], bool),
    )


def _source(fields: Mapping[str, Any]) -> Source:
    if fields["effect"] not in (HELPS, HARMS, UNCLEAR, TOO_SMALL, None):
        raise ValueError("unknown effect")
    return Source(
        cosine=_estimate(fields["cosine"]),
        loss=optional(fields["loss"]),
        rows=typed(fields["rows"], int),
        effect=fields["effect"],
    )


def _comparison(fields: Mapping[str, Any]) -> Comparison:
    return Comparison(
        cosine=optional(fields["cosine"]),
        uddr_train=float(fields["uddr_train"]),
        uddr_all=float(fields["uddr_all"]),
        gap=float(fields["gap"]),
        case=typed(fields["case"], int),
        biased=typed(fields["biased"], bool),
    )


def _update_comparison(fields: Mapping[str, Any] | None) -> UpdateComparison | None:
    if fields is None:
        return None
    if typed(fields["condition"], int | None) not in (1, 2, 3, None):
        raise ValueError("unknown condition")
    return UpdateComparison(
        uddr_train=float(fields["uddr_train"]),
        uddr_all=float(fields["uddr_all"]),
        gap=optional(fields["gap"]),
        condition=fields["condition"],
    )
