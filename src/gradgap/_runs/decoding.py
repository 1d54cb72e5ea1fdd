"""The schema of a line of the log, and how such a line becomes a ``Record``.

The fields are spelled out here, and not taken from the result classes, because the stored format
must not change when one of those does.
"""

import base64
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat, ValidateAs
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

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
from gradgap._results import Estimate, Measurement
from gradgap._results.where import Group, Layer, Source
from gradgap._runs.format import Record, upper_triangle
from gradgap._schema import Count, Damaged, FloatOrInfinity, validate
from gradgap.theory import Comparison, UpdateComparison


def record(line: Any) -> Record:
    """Return the probe in a parsed line of the current format version, or raise ``Damaged``."""
    probe = Measurement(**validate(MeasurementFields, line))
    if probe.failure is not None:
        return Record(replace(probe, plain=None), None)
    if probe.plain is None:
        raise Damaged('its "plain" is null, though the probe did not fail')
    return Record(probe, _evidence(validate(_LineWithEvidence, line)["evidence"], probe))


# The results of a probe.


def as_result(result: type, fields: type) -> ValidateAs:
    """Validate by the schema ``fields``, and pass them to the class ``result``."""
    return ValidateAs(fields, lambda valid: result(**valid))


class _EstimateFields(TypedDict):
    value: FloatOrInfinity | None
    low: FloatOrInfinity
    high: FloatOrInfinity
    resolved: bool
    samples_needed: Count | None


def _estimate(fields: _EstimateFields) -> Estimate:
    if not fields["resolved"]:
        fields["value"] = None  # version 1 stored a value all the same
    elif fields["value"] is None:
        raise ValueError("it is resolved, but has no value")
    return Estimate(**fields)


StoredEstimate = Annotated[Estimate, ValidateAs(_EstimateFields, _estimate)]
_Texts = Annotated[tuple[str, ...], ValidateAs(list[str], tuple)]
_Verdict = Literal["systematic", "not_detected", "no_control", "unfit_control"]
_SketchLength = Annotated[Count, Field(gt=0)]


class _ComparisonFields(TypedDict):
    cosine: FiniteFloat | None
    uddr_train: FloatOrInfinity
    uddr_all: FloatOrInfinity
    gap: FloatOrInfinity
    case: Annotated[Count, Field(ge=1, le=5)]
    biased: bool


class _UpdateComparisonFields(TypedDict):
    uddr_train: FloatOrInfinity
    uddr_all: FloatOrInfinity
    gap: FloatOrInfinity | None
    condition: Annotated[Count, Field(ge=1, le=3)] | None


class _LayerFields(TypedDict):
    cosine: StoredEstimate
    control_cosine: StoredEstimate | None
    disagreement: FloatOrInfinity | None
    share: FloatOrInfinity | None
    lower: bool


class _GroupFields(TypedDict):
    cosine: StoredEstimate
    verdict: Literal[_Verdict, "too_small"] | None
    p_value: FiniteFloat | None
    fired: _Texts
    loss: FloatOrInfinity | None
    rows: Count
    drop: StoredEstimate | None
    worse: bool


class _SourceFields(TypedDict):
    cosine: StoredEstimate
    loss: FloatOrInfinity | None
    rows: Count
    effect: Literal["helps", "harms", "unclear", "too_small"] | None


class MeasurementFields(TypedDict):
    step: Count
    cosine: StoredEstimate
    control_cosine: StoredEstimate | None
    uddr_train: StoredEstimate
    uddr_all: StoredEstimate
    gap: StoredEstimate
    plain: Annotated[Comparison, as_result(Comparison, _ComparisonFields)] | None
    verdict: _Verdict | None
    p_value: FiniteFloat | None
    fired: _Texts
    losses: dict[str, FloatOrInfinity]
    samples: dict[str, Count]
    rows: dict[str, Count]
    tested: Count
    mode: str
    notes: _Texts
    failure: str | None
    optimizer: (
        Annotated[UpdateComparison, as_result(UpdateComparison, _UpdateComparisonFields)] | None
    )
    sketch: _SketchLength | None
    layers: dict[str, Annotated[Layer, as_result(Layer, _LayerFields)]]
    groups: dict[str, Annotated[Group, as_result(Group, _GroupFields)]]
    sources: dict[str, Annotated[Source, as_result(Source, _SourceFields)]]
    drop: StoredEstimate | None
    metric: str | None
    scores: dict[str, FiniteFloat]
    scored: dict[str, Count]
    rate: bool
    exact: bool
    control_fault: str | None


# The evidence of a probe.


def _array(length: int) -> ValidateAs:
    numbers = Annotated[list[FiniteFloat], Field(min_length=length, max_length=length)]
    return ValidateAs(numbers, np.array)


def _gram(text: str) -> Floats:
    """Decode the Gram matrix of the chunks of two or three data sets."""
    upper = np.frombuffer(base64.b64decode(text, validate=True), "<f8")
    for size in (2 * BLOCKS, 3 * BLOCKS):
        if len(upper) == size * (size + 1) // 2:
            gram: Floats = upper[_places(size)]
            if not np.isfinite(upper).all() or gram.diagonal().min() < 0:
                raise ValueError("no Gram matrix has these values")
            return gram
    raise ValueError("the Gram matrix has the wrong size")


@cache
def _places(size: int) -> NDArray[np.intp]:
    """Per entry of a symmetric matrix, its place in the stored upper triangle."""
    places = np.zeros((size, size), dtype=np.intp)
    places[upper_triangle(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(places, places.T)


_Gram = Annotated[Floats, ValidateAs(str, _gram)]


class _SampleFields(TypedDict):
    name: str
    complete: bool
    random: bool
    reliable: bool
    drawn: Annotated[Floats, _array(BLOCKS)]
    counts: Annotated[Floats, _array(BLOCKS)]
    loss_sums: Annotated[Floats, _array(BLOCKS)]


class _TestFields(TypedDict):
    gram: _Gram
    losses: Annotated[Floats, _array(2 * BLOCKS)]
    layers: dict[str, _Gram]


class _ChunkFields(TypedDict):
    data_sets: list[_SampleFields]
    gram: _Gram
    test: _TestFields | None


class _MemberEvidenceFields(_ChunkFields):
    tested: Count
    sketch: _SketchLength | None


class _MemberFields(TypedDict):
    rows: Count
    too_small: bool
    evidence: _MemberEvidenceFields | None


class _EvidenceFields(_ChunkFields):
    layers: dict[str, _Gram]
    groups: dict[str, _MemberFields]
    sources: dict[str, _MemberFields]


class _LineWithEvidence(TypedDict):
    evidence: _EvidenceFields


def _evidence(fields: _EvidenceFields, probe: Measurement) -> Evidence:
    """The ``probe`` supplies what is stored only once, such as the sizes of the data sets."""
    names = [TRAIN, HELD_OUT]
    if fields["test"] is not None:
        names.append(CONTROL)
    for by_data_set in (probe.rows, probe.samples, probe.losses):
        if set(by_data_set) != set(names):
            raise Damaged(f'its "rows", "samples" and "losses" are not of {", ".join(names)}')
    rows = {name: probe.rows[name] for name in names}
    _require_data_sets(len(names), *fields["layers"].values())
    return replace(
        _chunks(fields, rows, tested=probe.tested, sketch=probe.sketch),
        control_fault=probe.control_fault,
        layers=fields["layers"],
        groups={name: _member(each, HELD_OUT, rows) for name, each in fields["groups"].items()},
        sources={name: _member(each, TRAIN, rows) for name, each in fields["sources"].items()},
    )


def _member(fields: _MemberFields, part_of: str, all_rows: Mapping[str, int]) -> Member:
    own = fields["evidence"]
    if own is None:
        return Member(fields["rows"], None, fields["too_small"])
    rows = {TRAIN: all_rows[TRAIN], HELD_OUT: all_rows[HELD_OUT]}
    rows[part_of] = fields["rows"]
    evidence = _chunks(own, rows, tested=own["tested"], sketch=own["sketch"])
    return Member(fields["rows"], evidence, fields["too_small"])


def _chunks(
    fields: _ChunkFields, rows: Mapping[str, int], *, tested: int, sketch: int | None
) -> Evidence:
    if [each["name"] for each in fields["data_sets"]] != list(rows):
        raise Damaged(f'its "data_sets" are not {", ".join(rows)}')
    samples = {each["name"]: _sample(each, rows[each["name"]]) for each in fields["data_sets"]}
    _require_data_sets(len(samples), fields["gram"])
    contrast = None
    test = fields["test"]
    if test is not None:
        _require_data_sets(2, test["gram"], *test["layers"].values())
        contrast = Contrast(test["gram"], test["losses"], tested, test["layers"])
    return Evidence(samples, fields["gram"], contrast, sketch=sketch)


def _sample(fields: _SampleFields, rows: int) -> Sample:
    drawn = fields["drawn"].tolist()
    counts = fields["counts"].tolist()
    too_many = sum(drawn) > rows and not fields["random"]  # draws by weight can repeat rows
    if rows < 1 or min(drawn) < 1 or too_many or min(counts) < 0 or not any(counts):
        raise Damaged(f'the "drawn" or the "counts" of {fields["name"]} are impossible')
    return Sample(
        rows=rows,
        drawn=fields["drawn"],
        counts=fields["counts"],
        loss_sums=fields["loss_sums"],
        complete=fields["complete"],
        random=fields["random"],
        reliable=fields["reliable"],
    )


def _require_data_sets(count: int, *grams: Floats) -> None:
    if any(len(gram) != count * BLOCKS for gram in grams):
        raise Damaged('a "gram" has the wrong size for its data sets')
