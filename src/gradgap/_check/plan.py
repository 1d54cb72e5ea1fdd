"""How the data was understood and split. It is all that ``--dry-run`` shows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gradgap import splits
from gradgap._check import splitting
from gradgap._check.options import CLASSIFICATION
from gradgap._check.reading import Reading
from gradgap._check.task import Task
from gradgap._errors import counted
from gradgap._report.card import Card
from gradgap._report.grid import Grid, grid

PARTS = ("train", "control", "held_out", "left_out")

_MANY_NUMBERS = 50
_MOST_LISTED, _LONGEST_NAME = 20, 60


@dataclass(frozen=True, eq=False)
class Plan:
    reading: Reading
    task: Task | None
    usable: splitting.Usable
    split: splits.Split | None
    """``None`` only in a dry run that names no way to split."""

    @property
    def notes(self) -> tuple[str, ...]:
        reading = self.reading
        notes = [note for table in reading.tables for note in table.notes]
        notes += [*reading.fields.notes, *self.usable.notes]
        notes += [*self._factor_notes(), *self._class_notes()]
        return tuple(dict.fromkeys([*notes, *(self.split.notes if self.split else ())]))

    @cached_property
    def grid(self) -> Grid | None:
        if self.split is None or not self.reading.factors:
            return None
        levels = {name: self.reading.fields.levels(name) for name in self.reading.factors}
        seen = np.concatenate([self.split.train, self.split.control])
        labels = {name: (each.names, each.codes) for name, each in levels.items()}
        return grid(labels, seen, self.split.held_out)

    def card(self) -> Card:
        reading, fields = self.reading, self.reading.fields
        table = [
            (label, f"{each.path}: {len(each):,} rows, {len(each.names):,} columns ({each.form})")
            for label, each in zip(("data", "held-out file"), reading.tables, strict=False)
        ]
        table += [("matched", f"{typed} → {name}") for typed, name in reading.matches.items()]
        table += self._task_rows()
        for name in reading.factors:
            levels = fields.levels(name).names
            table.append(
                ("factor", f"{_short(name)}, {counted(len(levels), 'level')}: {_list(levels)}")
            )
        if reading.cluster is not None:
            count = len(np.unique(splitting.clusters(reading)))
            table.append(("clusters", f"{count:,}, by {_short(reading.cluster)}"))
        return Card("", (*table, *self._split_rows()), self.notes)

    def to_dict(self) -> dict[str, Any]:
        reading, fields, task, split = self.reading, self.reading.fields, self.task, self.split
        return {
            "files": [
                {"path": str(t.path), "form": t.form, "rows": len(t)} for t in reading.tables
            ],
            "rows": len(fields),
            "columns": list(fields.names),
            "matches": reading.matches,
            "target": reading.target,
            "task": task and task.name,
            "features": task and task.features,
            "unused": task and task.unused,
            "levels": {name: list(fields.levels(name).names) for name in reading.factors},
            "cluster": reading.cluster,
            "rows_lacking": self.usable.lacking,
            "rule": split and split.rule,
            **{f"{part}_rows": split and len(getattr(split, part)) for part in PARTS},
            "combinations": split and [dict(each) for each in split.combinations],
            "atom_divergence": split and split.atom_divergence,
            "compound_divergence": split and split.compound_divergence,
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        return self.card().text()

    def _task_rows(self) -> list[tuple[str, str]]:
        fields, task = self.reading.fields, self.task
        if task is None:
            kinds = {name: fields.kind(name).name for name in fields.names}
            return [] if self.reading.is_folder else _grouped("columns", kinds)
        what = task.name
        if task.name == CLASSIFICATION:
            classes = fields.levels(task.target).names
            what += f", {len(classes):,} classes: {_list(classes)}"
        return [
            ("target", f"{_short(task.target)} ({what})"),
            *_grouped("features", task.features),
            *_grouped("not used", task.unused),
        ]

    def _split_rows(self) -> list[tuple[str, str]]:
        if (split := self.split) is None:
            return [("split", "none, for lack of --factors or a --rule")]
        sizes = {part.replace("_", "-"): len(getattr(split, part)) for part in PARTS}
        counts = ", ".join(f"{size:,} {part}" for part, size in sizes.items() if size)
        table = [("split", f"{split.rule}: {counts}")]
        if split.combinations:
            named = (" × ".join(map(_short, each.values())) for each in split.combinations)
            table.append(("held out", _list(list(named), "; ", longest=None)))
        found = {"atoms": split.atom_divergence, "compounds": split.compound_divergence}
        if known := [f"{name} {value:.3f}" for name, value in found.items() if value is not None]:
            table.append(("divergence", f"{', '.join(known)} (0: as in training; 1: all new)"))
        return table

    def _factor_notes(self) -> list[str]:
        fields = self.reading.fields
        return [
            f"The factor {_short(name)} has {count:,} different numbers, and each is a level. "
            "If it is a measurement, cut it into a few ranges first."
            for name in self.reading.factors
            if fields.kind(name).name == "number" and not self.reading.is_folder
            if (count := len(fields.levels(name).names)) > _MANY_NUMBERS
        ]

    def _class_notes(self) -> list[str]:
        task, split = self.task, self.split
        if not (task and split and task.name == CLASSIFICATION):
            return []
        classes = self.reading.fields.levels(task.target)
        held_out = classes.codes[split.held_out]
        if not len(new := held_out[~np.isin(held_out, classes.codes[split.train])]):
            return []
        return [
            f"Training never sees the class of {counted(len(new), 'held-out row')}, which the "
            f"model cannot get right: {_list([classes.names[code] for code in np.unique(new)])}."
        ]


def _grouped(label: str, columns: Mapping[str, str]) -> list[tuple[str, str]]:
    """A row for each thing that is said of the columns."""
    groups = defaultdict(list)
    for name, said in columns.items():
        groups[said].append(name)
    return [(label, f"{_list(names)} ({said})") for said, names in groups.items()]


def _list(names: Iterable[str], between: str = ", ", longest: int | None = _LONGEST_NAME) -> str:
    every = list(names)
    more = [f"and {len(every) - _MOST_LISTED:,} more"] if len(every) > _MOST_LISTED else []
    return between.join([*(_short(n) if longest else n for n in every[:_MOST_LISTED]), *more])


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
