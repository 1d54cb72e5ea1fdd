"""Puts the groups and the sources, which were measured aside, into a check's stored run."""

from collections.abc import Mapping, Sized
from dataclasses import replace
from pathlib import Path

from gradgap._evidence import BLOCKS, HELD_OUT, TRAIN, Evidence, Member
from gradgap._experiments.standard.parts import Parts
from gradgap._runs import Record, encode_record
from gradgap._runs.format import LOG_FILE
from gradgap._runs.reader import read
from gradgap._stats import where
from gradgap._workflows.output import write_whole


def merge(folder: Path, aside: Path, parts: Parts) -> None:
    """Each probe gets those of its own step. Its other numbers stay as they are."""
    if not parts.groups and not parts.sources:
        return
    records = read(folder)[1]
    groups = _by_step("groups", parts.groups, records, aside)
    sources = _by_step("sources", parts.sources, records, aside)
    lines = []
    for record in records:
        if record.evidence is not None:
            step = record.measurement.step
            both = replace(
                record.evidence, groups=groups.get(step, {}), sources=sources.get(step, {})
            )
            found = where.with_drops(where.groups([both]), both)
            probe = replace(record.measurement, groups=found, sources=where.sources([both]))
            record = Record(probe, both)
        lines.append(encode_record(record).decode())
    write_whole(folder / LOG_FILE, "".join(lines))


def _by_step(
    kind: str, named: Mapping[str, Sized], records: list[Record], aside: Path
) -> dict[int, dict[str, Member]]:
    if len(named) > 1:
        records = read(aside / kind)[1]
    found = {each.measurement.step: each.evidence for each in records if each.evidence}
    if len(named) > 1:
        return {step: getattr(evidence, kind) for step, evidence in found.items()}
    return {
        step: {
            name: Member(len(rows), _all_of_its_side(each, kind)) for name, rows in named.items()
        }
        for step, each in found.items()
    }


def _all_of_its_side(whole: Evidence, kind: str) -> Evidence:
    """An only group is the held-out data. Drawn anew, it could get another verdict than the run."""
    samples = {name: whole.samples[name] for name in (TRAIN, HELD_OUT)}
    contrast = whole.contrast if kind == "groups" else None
    return Evidence(samples, whole.gram[: 2 * BLOCKS, : 2 * BLOCKS], contrast, sketch=whole.sketch)
