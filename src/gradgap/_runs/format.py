"""The stored form of a run, which docs/format.md describes.

Stored runs open in every later release. A change that older code would misread needs a new
``VERSION``, a way to read the old one, and a sample of each under tests/.
"""

import base64
import json
import math
import pickle
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any

import numpy as np

from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN, Contrast, Evidence, Floats, Sample
from gradgap._results import NO_CONTROL, NOT_DETECTED, SYSTEMATIC, Estimate, Measurement
from gradgap._version import __version__
from gradgap.theory import Comparison, UpdateComparison

NAME, VERSION = "gradgap-run", 1
HEADER_FILE, LOG_FILE, SUPERSEDED_FILE = "run.json", "probes.jsonl", "superseded.jsonl"


@dataclass(frozen=True)
class Record:
    """One probe: its result, and the evidence that pooling needs (``None`` if it failed)."""

    measurement: Measurement
    evidence: Evidence | None


class Packed:
    """A record for a Monitor to keep, with the evidence in one piece of memory.

    Its arrays would be dozens of tiny allocations. Left between the large ones of training, each
    can stop a freed block from being used again, and the process then grows by megabytes.
    """

    def __init__(self, record: Record) -> None:
        self.measurement = record.measurement
        self._evidence = pickle.dumps(record.evidence, protocol=4)  # never stored, or read in

    @property
    def evidence(self) -> Evidence | None:
        evidence: Evidence | None = pickle.loads(self._evidence)
        return evidence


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
    evidence = None if record.evidence is None else _encode_evidence(record.evidence)
    fields = record.measurement.to_dict() | {"evidence": evidence}
    return json.dumps(fields, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def decode_record(fields: Mapping[str, Any]) -> Record:
    """Raises ``KeyError``, ``ValueError`` and their like if the fields are not a record's."""
    control = fields["control_cosine"]
    measurement = Measurement(
        step=_typed(fields["step"], int),
        cosine=_estimate(fields["cosine"]),
        control_cosine=None if control is None else _estimate(control),
        uddr_train=_estimate(fields["uddr_train"]),
        uddr_all=_estimate(fields["uddr_all"]),
        gap=_estimate(fields["gap"]),
        plain=None if fields["failure"] is not None else _comparison(fields["plain"]),
        verdict=fields["verdict"],
        p_value=_optional(fields["p_value"]),
        fired=tuple(_typed(name, str) for name in fields["fired"]),
        losses={name: float(loss) for name, loss in fields["losses"].items()},
        samples={name: _typed(rows, int) for name, rows in fields["samples"].items()},
        rows={name: _typed(rows, int) for name, rows in fields["rows"].items()},
        tested=_typed(fields["tested"], int),
        mode=_typed(fields["mode"], str),
        notes=tuple(_typed(note, str) for note in fields["notes"]),
        failure=_typed(fields["failure"], str | None),
        optimizer=_update_comparison(fields.get("optimizer")),
        sketch=_typed(fields.get("sketch"), int | None),
    )
    if measurement.sketch is not None and not 0 < measurement.sketch < 2**63:
        raise ValueError("a sketch has an impossible length")
    if measurement.verdict not in (SYSTEMATIC, NOT_DETECTED, NO_CONTROL, None):
        raise ValueError("unknown verdict")
    if measurement.failure is not None:
        return Record(measurement, None)
    return Record(measurement, _decode_evidence(fields["evidence"], measurement))


def _encode_evidence(evidence: Evidence) -> dict[str, Any]:
    contrast = evidence.contrast
    return {
        "data_sets": [
            {
                "name": name,
                "complete": sample.complete,
                "drawn": [int(rows) for rows in sample.drawn],
                "counts": sample.counts.tolist(),
                "loss_sums": sample.loss_sums.tolist(),
            }
            for name, sample in evidence.samples.items()
        ],
        "gram": _pack(evidence.gram),
        "test": contrast and {"gram": _pack(contrast.gram), "losses": contrast.losses.tolist()},
    }


def _decode_evidence(fields: Mapping[str, Any], measurement: Measurement) -> Evidence:
    samples = {
        entry["name"]: Sample(
            rows=measurement.rows[entry["name"]],
            drawn=_floats(entry["drawn"], BLOCKS),
            counts=_floats(entry["counts"], BLOCKS),
            loss_sums=_floats(entry["loss_sums"], BLOCKS),
            complete=_typed(entry["complete"], bool),
        )
        for entry in fields["data_sets"]
    }
    test = fields["test"]
    names = [TRAIN, HELD_OUT] if test is None else [TRAIN, HELD_OUT, CONTROL]
    listings = (measurement.rows, measurement.samples, measurement.losses)
    if list(samples) != names or any(set(listing) != set(names) for listing in listings):
        raise ValueError("the data sets are not train, held_out and control")
    for sample in samples.values():
        drawn, counts = sample.drawn.tolist(), sample.counts.tolist()
        if min(drawn) < 1 or sum(drawn) > sample.rows or min(counts) < 0 or not any(counts):
            raise ValueError("impossible chunk sizes")
    contrast = None
    if test is not None:
        gram, losses = _unpack(test["gram"], 2 * BLOCKS), _floats(test["losses"], 2 * BLOCKS)
        contrast = Contrast(gram, losses, measurement.tested)
    gram = _unpack(fields["gram"], BLOCKS * len(samples))
    return Evidence(samples, gram, contrast, sketch=measurement.sketch)


def _pack(gram: Floats) -> str:
    """The upper triangle, row by row, as little-endian float64 in base64: exact, and short."""
    return base64.b64encode(gram[_upper(len(gram))].astype("<f8").tobytes()).decode()


def _unpack(text: str, size: int) -> Floats:
    upper = np.frombuffer(base64.b64decode(text, validate=True), "<f8")
    if len(upper) != size * (size + 1) // 2:
        raise ValueError("a Gram matrix has the wrong size")
    gram: Floats = upper[_places(size)]
    if not np.isfinite(upper).all() or gram.diagonal().min() < 0:
        raise ValueError("a Gram matrix holds impossible values")
    return gram


@cache
def _upper(size: int) -> Any:
    return np.triu_indices(size)


@cache
def _places(size: int) -> Any:
    """Per entry of a symmetric matrix, its place in the upper triangle."""
    places = np.zeros((size, size), dtype=np.intp)
    places[_upper(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(places, places.T)


def _floats(values: list[float], length: int) -> Floats:
    if len(values) != length or not all(map(math.isfinite, values)):
        raise ValueError(f"a list does not hold {length} finite numbers")
    return np.array(values, dtype=float)


def _estimate(fields: Mapping[str, Any]) -> Estimate:
    return Estimate(
        value=_optional(fields["value"]),
        low=float(fields["low"]),
        high=float(fields["high"]),
        resolved=_typed(fields["resolved"], bool),
        samples_needed=_typed(fields["samples_needed"], int | None),
    )


def _comparison(fields: Mapping[str, Any]) -> Comparison:
    return Comparison(
        cosine=_optional(fields["cosine"]),
        uddr_train=float(fields["uddr_train"]),
        uddr_all=float(fields["uddr_all"]),
        gap=float(fields["gap"]),
        case=_typed(fields["case"], int),
        biased=_typed(fields["biased"], bool),
    )


def _update_comparison(fields: Mapping[str, Any] | None) -> UpdateComparison | None:
    if fields is None:
        return None
    if _typed(fields["condition"], int | None) not in (1, 2, 3, None):
        raise ValueError("unknown condition")
    return UpdateComparison(
        uddr_train=float(fields["uddr_train"]),
        uddr_all=float(fields["uddr_all"]),
        gap=_optional(fields["gap"]),
        condition=fields["condition"],
    )


def _optional(value: float | str | None) -> float | None:
    return None if value is None else float(value)


def _typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"a field holds a {type(value).__name__}")
    return value
