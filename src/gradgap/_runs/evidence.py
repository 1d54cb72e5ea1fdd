"""The stored form of a probe's evidence, from which a run is pooled."""

import base64
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from gradgap._evidence import (
    BLOCKS,
    CONTROL,
    HELD_OUT,
    TRAIN,
    Contrast,
    Evidence,
    Floats,
    Member,
    Sample,
)
from gradgap._results import Measurement
from gradgap._runs.fields import sketch, typed

_WRONG_DATA_SETS = "the data sets are not train, held_out and control"


def encode_evidence(evidence: Evidence) -> dict[str, Any]:
    return _encode_products(evidence) | {
        "layers": _pack_all(evidence.layers),
        "groups": {name: _encode_member(member) for name, member in evidence.groups.items()},
        "sources": {name: _encode_member(member) for name, member in evidence.sources.items()},
    }


def decode_evidence(fields: Mapping[str, Any], probe: Measurement) -> Evidence:
    """The probe's own fields hold what is not stored twice."""
    names = [TRAIN, HELD_OUT] if fields["test"] is None else [TRAIN, HELD_OUT, CONTROL]
    if any(set(listing) != set(names) for listing in (probe.rows, probe.samples, probe.losses)):
        raise ValueError(_WRONG_DATA_SETS)
    rows = {name: probe.rows[name] for name in names}
    whole = _decode_products(fields, rows, probe.tested, probe.sketch)
    layers, groups, sources = (fields[key] for key in ("layers", "groups", "sources"))
    return replace(
        whole,
        control_fault=probe.control_fault,
        layers={name: _unpack(text, len(whole.gram)) for name, text in layers.items()},
        groups={name: _decode_member(one, HELD_OUT, rows) for name, one in groups.items()},
        sources={name: _decode_member(one, TRAIN, rows) for name, one in sources.items()},
    )


def _encode_member(member: Member) -> dict[str, Any]:
    products = None
    if (own := member.evidence) is not None:
        tested = own.contrast.rows if own.contrast else 0
        products = _encode_products(own) | {"tested": tested, "sketch": own.sketch}
    return {"rows": member.rows, "too_small": member.too_small, "evidence": products}


def _decode_member(fields: Mapping[str, Any], side: str, whole: Mapping[str, int]) -> Member:
    size, evidence = typed(fields["rows"], int), None
    if (own := fields["evidence"]) is not None:
        rows = {TRAIN: whole[TRAIN], HELD_OUT: whole[HELD_OUT]} | {side: size}
        evidence = _decode_products(own, rows, typed(own["tested"], int), sketch(own["sketch"]))
    return Member(size, evidence, typed(fields["too_small"], bool))


def _encode_products(evidence: Evidence) -> dict[str, Any]:
    contrast = evidence.contrast
    return {
        "data_sets": [
            {
                "name": name,
                "complete": sample.complete,
                "random": bool(sample.random),
                "reliable": bool(sample.reliable),
                "drawn": [int(rows) for rows in sample.drawn],
                "counts": sample.counts.tolist(),
                "loss_sums": sample.loss_sums.tolist(),
            }
            for name, sample in evidence.samples.items()
        ],
        "gram": _pack(evidence.gram),
        "test": contrast and _encode_contrast(contrast),
    }


def _encode_contrast(contrast: Contrast) -> dict[str, Any]:
    return {
        "gram": _pack(contrast.gram),
        "losses": contrast.losses.tolist(),
        "layers": _pack_all(contrast.layers),
    }


def _decode_products(
    fields: Mapping[str, Any], rows: Mapping[str, int], tested: int, length: int | None
) -> Evidence:
    if [entry["name"] for entry in fields["data_sets"]] != list(rows):
        raise ValueError(_WRONG_DATA_SETS)
    samples = {
        entry["name"]: Sample(
            rows=rows[entry["name"]],
            drawn=_floats(entry["drawn"], BLOCKS),
            counts=_floats(entry["counts"], BLOCKS),
            loss_sums=_floats(entry["loss_sums"], BLOCKS),
            complete=typed(entry["complete"], bool),
            random=typed(entry["random"], bool),
            reliable=typed(entry["reliable"], bool),
        )
        for entry in fields["data_sets"]
    }
    for sample in samples.values():
        drawn, counts = sample.drawn.tolist(), sample.counts.tolist()
        too_many = sum(drawn) > sample.rows and not sample.random  # draws by weight can repeat rows
        if min(drawn) < 1 or sample.rows < 1 or too_many or min(counts) < 0 or not any(counts):
            raise ValueError("impossible chunk sizes")
    contrast = None
    if (test := fields["test"]) is not None:
        gram, losses = _unpack(test["gram"], 2 * BLOCKS), _floats(test["losses"], 2 * BLOCKS)
        layers = {name: _unpack(text, 2 * BLOCKS) for name, text in test["layers"].items()}
        contrast = Contrast(gram, losses, tested, layers)
    gram = _unpack(fields["gram"], BLOCKS * len(samples))
    return Evidence(samples, gram, contrast, sketch=length)


def _pack(gram: Floats) -> str:
    """The upper triangle, row by row, as little-endian float64 in base64: exact, and short."""
    return base64.b64encode(gram[_upper(len(gram))].astype("<f8").tobytes()).decode()


def _pack_all(grams: Mapping[str, Floats]) -> dict[str, str]:
    return {name: _pack(gram) for name, gram in grams.items()}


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
