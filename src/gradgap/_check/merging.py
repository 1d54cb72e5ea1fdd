"""Merging the runs that measured a check's groups and sources into its main run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradgap._check.readers.tables import Indices
from gradgap._check.splitting import Partition
from gradgap._evidence import BLOCKS, HELD_OUT, TRAIN, Evidence, Member
from gradgap._files.output import write_whole
from gradgap._results.measurement import has_clear_drop
from gradgap._runs import Record, encode_record
from gradgap._runs.format import LOG_FILE
from gradgap._runs.reader import read
from gradgap._stats import where


def merge_extra_runs(folder: Path, extra_dir: Path, partition: Partition) -> None:
    """Rewrite the run in ``folder``, giving each probe the groups and sources of its own step.

    Several groups come from the run in ``extra_dir / "groups"``, and several sources likewise. A
    single group is all of the held-out data, and a single source all of the training data. Their
    results come from the main probe itself, since a new sample could give another verdict.
    """
    if not partition.groups and not partition.sources:
        return
    records = _read_records(folder)
    if len(partition.groups) == 1:
        records = [_with_single_group(record, partition.groups) for record in records]
    elif partition.groups:
        records = _copy_field("groups", _read_records(extra_dir / "groups"), into=records)
    if len(partition.sources) == 1:
        records = [_with_single_source(record, partition.sources) for record in records]
    elif partition.sources:
        records = _copy_field("sources", _read_records(extra_dir / "sources"), into=records)
    write_whole(folder / LOG_FILE, b"".join(encode_record(record) for record in records))


def _read_records(folder: Path) -> list[Record]:
    return read(folder)[1]


def _copy_field(field: str, extras: list[Record], into: list[Record]) -> list[Record]:
    """Copy a field of the measurement and of the evidence, at each step where both succeeded."""
    extra_by_step = {extra.measurement.step: extra for extra in extras}
    merged = []
    for record in into:
        extra = extra_by_step.get(record.measurement.step)
        if record.evidence is None or extra is None or extra.evidence is None:
            merged.append(record)
            continue
        results: dict[str, Any] = {field: getattr(extra.measurement, field)}
        members: dict[str, Any] = {field: getattr(extra.evidence, field)}
        measurement = replace(record.measurement, **results)
        merged.append(Record(measurement, replace(record.evidence, **members)))
    return merged


def _with_single_group(record: Record, groups: Mapping[str, Indices]) -> Record:
    if record.evidence is None:
        return record
    [(name, rows)] = groups.items()
    own_evidence = replace(_train_and_held_out(record.evidence), contrast=record.evidence.contrast)
    evidence = replace(record.evidence, groups={name: Member(len(rows), own_evidence)})
    probe = record.measurement
    is_worse = has_clear_drop(probe) and probe.control_fault is None
    group = replace(where.groups([evidence])[name], drop=probe.drop, worse=is_worse)
    return Record(replace(probe, groups={name: group}), evidence)


def _with_single_source(record: Record, sources: Mapping[str, Indices]) -> Record:
    if record.evidence is None:
        return record
    [(name, rows)] = sources.items()
    own_evidence = _train_and_held_out(record.evidence)
    evidence = replace(record.evidence, sources={name: Member(len(rows), own_evidence)})
    return Record(replace(record.measurement, sources=where.sources([evidence])), evidence)


def _train_and_held_out(evidence: Evidence) -> Evidence:
    """Cut the evidence down to the training and the held-out chunks, which come first."""
    samples = {name: evidence.samples[name] for name in (TRAIN, HELD_OUT)}
    gram = evidence.gram[: 2 * BLOCKS, : 2 * BLOCKS]
    return Evidence(samples, gram, contrast=None, sketch=evidence.sketch)
