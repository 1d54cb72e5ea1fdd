"""Puts the groups and the sources, which were measured aside, into a check's stored run."""

from collections.abc import Mapping, Sized
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gradgap._check.models.parts import Parts
from gradgap._evidence import BLOCKS, HELD_OUT, TRAIN, Evidence, Member
from gradgap._files.output import write_whole
from gradgap._results.measurement import Measurement, has_clear_drop
from gradgap._runs import Record, encode_record
from gradgap._runs.format import LOG_FILE
from gradgap._runs.reader import read
from gradgap._stats import where


def merge(folder: Path, aside: Path, parts: Parts) -> None:
    """Each probe gets those of its own step. Its other numbers stay as they are."""
    if not parts.groups and not parts.sources:
        return
    records = read(folder)[1]
    groups = _by_step("groups", parts.groups, records, aside)
    sources = _by_step("sources", parts.sources, records, aside)
    lines = []
    for record in records:
        if (evidence := record.evidence) is not None:
            probe = record.measurement
            if found := groups.get(probe.step):
                evidence = replace(evidence, groups=found.members)
                probe = replace(probe, groups=found.probe.groups)
            if found := sources.get(probe.step):
                evidence = replace(evidence, sources=found.members)
                probe = replace(probe, sources=found.probe.sources)
            record = Record(probe, evidence)
        lines.append(encode_record(record).decode())
    write_whole(folder / LOG_FILE, "".join(lines))


class _Found(NamedTuple):
    """The groups or the sources of one step: their evidence, and a probe with their results."""

    members: dict[str, Member]
    probe: Measurement


def _by_step(
    kind: str, named: Mapping[str, Sized], records: list[Record], aside: Path
) -> dict[int, _Found]:
    if len(named) > 1:
        records = read(aside / kind)[1]
    found = {}
    for record in records:
        probe, evidence = record.measurement, record.evidence
        if evidence is None:
            continue
        if len(named) > 1:
            found[probe.step] = _Found(getattr(evidence, kind), probe)
        elif named:
            [(name, rows)] = named.items()
            only = {name: Member(len(rows), _all_of_its_side(evidence, kind))}
            found[probe.step] = _Found(only, _with_results(probe, evidence, kind, only))
    return found


def _with_results(
    probe: Measurement, whole: Evidence, kind: str, only: dict[str, Member]
) -> Measurement:
    """For an only group or source. The group's drop is that of the held-out data."""
    if kind == "sources":
        return replace(probe, sources=where.sources([replace(whole, sources=only)]))
    [(name, group)] = where.groups([replace(whole, groups=only)]).items()
    worse = has_clear_drop(probe) and probe.control_fault is None
    return replace(probe, groups={name: replace(group, drop=probe.drop, worse=worse)})


def _all_of_its_side(whole: Evidence, kind: str) -> Evidence:
    """An only group is the held-out data. Drawn anew, it could get another verdict than the run."""
    samples = {name: whole.samples[name] for name in (TRAIN, HELD_OUT)}
    contrast = whole.contrast if kind == "groups" else None
    return Evidence(samples, whole.gram[: 2 * BLOCKS, : 2 * BLOCKS], contrast, sketch=whole.sketch)
