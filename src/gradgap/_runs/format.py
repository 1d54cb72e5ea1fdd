"""The files of a stored run, and how a probe becomes one line of its log.

Stored runs open in every later release. A change that older code would misread needs a new
``VERSION``, a way to read the old one, and a sample of each under tests/runs/stored.
"""

import base64
import json
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradgap._evidence import Evidence, Floats, Member, Sample
from gradgap._results import Measurement

NAME = "gradgap-run"
VERSION = 2

HEADER_FILE = "run.json"
LOG_FILE = "probes.jsonl"
PAGE_FILE = "report.html"
DIAGNOSIS_FILE = "diagnosis.json"
"""Marks the folder of a diagnosis, which ``stored_diagnosis`` reads."""


@dataclass(frozen=True)
class Record:
    """One probe of a run: its result, and the evidence that the run is pooled from."""

    measurement: Measurement
    evidence: Evidence | None
    """``None`` if the probe failed."""


class Packed:
    """A ``Record`` for a Monitor to keep, with its evidence in a single piece of memory.

    The evidence is dozens of tiny arrays. Left between the large allocations of training, each can
    stop a freed block from being used again, and the process then grows by megabytes.
    """

    def __init__(self, record: Record) -> None:
        self.measurement = record.measurement
        # These bytes never leave the process, and no file is ever unpickled.
        self._evidence = pickle.dumps(record.evidence, protocol=5)

    @property
    def evidence(self) -> Evidence | None:
        evidence: Evidence | None = pickle.loads(self._evidence)
        return evidence


def encode_record(record: Record | Packed) -> bytes:
    """Return a probe's line of the log, with its line end."""
    fields = record.measurement.to_dict()
    fields["evidence"] = _evidence_fields(record.evidence)
    return json.dumps(fields, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def decode_record(fields: Any) -> Record:
    """Return the probe in a parsed line of the log, or raise one of ``DAMAGE``."""
    # Imported here, so that a Monitor that only writes never waits for pydantic.
    from gradgap._runs import decoding, version_1

    # A resumed run can hold lines of both versions, so the header cannot decide.
    if version_1.is_line(fields):
        return version_1.record(fields)
    return decoding.record(fields)


@cache
def upper_triangle(size: int) -> NDArray[np.bool_]:
    """Return the mask of the entries of a Gram matrix that are stored."""
    return np.triu(np.ones((size, size), dtype=bool))


def _evidence_fields(evidence: Evidence | None) -> dict[str, Any] | None:
    if evidence is None:
        return None
    return _chunk_fields(evidence) | {
        "layers": _gram_texts(evidence.layers),
        "groups": {name: _member_fields(group) for name, group in evidence.groups.items()},
        "sources": {name: _member_fields(source) for name, source in evidence.sources.items()},
    }


def _member_fields(member: Member) -> dict[str, Any]:
    own = None
    if member.evidence is not None:
        contrast = member.evidence.contrast
        own = _chunk_fields(member.evidence)
        own["tested"] = 0 if contrast is None else contrast.rows
        own["sketch"] = member.evidence.sketch
    return {"rows": member.rows, "too_small": member.too_small, "evidence": own}


def _chunk_fields(evidence: Evidence) -> dict[str, Any]:
    """The fields that the evidence of a probe and that of a group or source have in common."""
    test = None
    if evidence.contrast is not None:
        test = {
            "gram": _gram_text(evidence.contrast.gram),
            "losses": evidence.contrast.losses.tolist(),
            "layers": _gram_texts(evidence.contrast.layers),
        }
    return {
        "data_sets": [_sample_fields(name, sample) for name, sample in evidence.samples.items()],
        "gram": _gram_text(evidence.gram),
        "test": test,
    }


def _sample_fields(name: str, sample: Sample) -> dict[str, Any]:
    return {
        "name": name,
        "complete": sample.complete,
        "random": bool(sample.random),
        "reliable": bool(sample.reliable),
        "drawn": sample.drawn.astype(int).tolist(),
        "counts": sample.counts.tolist(),
        "loss_sums": sample.loss_sums.tolist(),
    }


def _gram_texts(grams: Mapping[str, Floats]) -> dict[str, str]:
    return {name: _gram_text(gram) for name, gram in grams.items()}


def _gram_text(gram: Floats) -> str:
    """The upper triangle, row by row, as little-endian float64 in base64: exact, and short."""
    upper = gram[upper_triangle(len(gram))]
    return base64.b64encode(upper.astype("<f8").tobytes()).decode()
