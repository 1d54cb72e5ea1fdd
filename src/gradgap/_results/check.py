"""What ``gradgap check`` and ``gradgap split`` decide about a user's data, and what is trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._results.errors import Errors
from gradgap._results.implicit_bias import BlindSpot

PART_NAMES = ("train", "control", "held_out", "left_out")


@dataclass(frozen=True)
class FileSummary:
    """A file or a folder that was read as a table."""

    path: Path
    form: str
    """How it was understood, such as "CSV: semicolons, Windows-1252, header on line 3"."""
    rows: int
    columns: int


@dataclass(frozen=True)
class PredictionTask:
    """What the standard model predicts, and from which columns."""

    name: str
    """One of "classification", "regression" and "sequence"."""
    target: str
    features: Mapping[str, str]
    """The kind of each column that the model sees, such as "number" or "text"."""
    unused: Mapping[str, str]
    """For each other column, the reason why the model does not see it."""

    def features_of_kind(self, *kinds: str) -> list[str]:
        return [name for name, kind in self.features.items() if kind in kinds]


@dataclass(frozen=True)
class SplitSummary:
    """A ``splits.Split`` with the size of each part in place of its rows."""

    rule: str
    sizes: Mapping[str, int]
    """The number of rows for each of ``PART_NAMES``."""
    combinations: tuple[Mapping[str, str], ...]
    atom_divergence: float | None
    compound_divergence: float | None


@dataclass(frozen=True)
class CheckPlan:
    """How the data was understood and split. It is all that ``--dry-run`` shows.

    Attributes:
        files: the data, and then the ``--held-out`` file if there is one.
        matches: the name that each typed name was taken for, where the two differ.
        task: ``None`` for ``gradgap split``, and in a dry run without a target.
        classes: the target's classes. Empty unless the task is a classification.
        column_kinds: the kind of each column of a file. Empty if there is a task.
        levels: the sorted levels of each factor.
        hold_out: the conditions of each ``--hold-out``, as typed.
        cluster: the column whose values are the clusters.
        cluster_count: how many clusters that column makes.
        rows_lacking: how many rows are left out for lack of each column.
        split: ``None`` only in a dry run that names no way to split.
        notes: each decision that could be wrong, and each warning.
    """

    files: tuple[FileSummary, ...]
    columns: tuple[str, ...]
    matches: Mapping[str, str]
    target: str | None
    task: PredictionTask | None
    classes: tuple[str, ...]
    column_kinds: Mapping[str, str]
    levels: Mapping[str, tuple[str, ...]]
    hold_out: tuple[str, ...]
    cluster: str | None
    cluster_count: int | None
    rows_lacking: Mapping[str, int]
    split: SplitSummary | None
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the plan for strict JSON. What a dry run cannot know is ``None``."""
        return {
            "files": [
                {"path": str(file.path), "form": file.form, "rows": file.rows}
                for file in self.files
            ],
            "rows": sum(file.rows for file in self.files),
            "columns": list(self.columns),
            "matches": dict(self.matches),
            "target": self.target,
            **_task_dict(self.task),
            "levels": {factor: list(levels) for factor, levels in self.levels.items()},
            "hold_out": list(self.hold_out),
            "cluster": self.cluster,
            "rows_lacking": dict(self.rows_lacking),
            **_split_dict(self.split),
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        from gradgap._report.check_plan import plan_card

        return plan_card(self).text()


@dataclass(frozen=True)
class WrittenSplit:
    """The result of ``gradgap split``: the plan, and where each part that has rows was written."""

    plan: CheckPlan
    paths: Mapping[str, Path]

    def to_dict(self) -> dict[str, Any]:
        """Return the plan and the paths for strict JSON."""
        paths = {part: str(path) for part, path in self.paths.items()}
        return {**self.plan.to_dict(), "paths": paths}

    def __str__(self) -> str:
        from gradgap._report.check_plan import written_split_text

        return written_split_text(self)


@dataclass(frozen=True)
class CheckTraining:
    """How the standard model and its twin were trained, and what was measured on them.

    Attributes:
        model: the model in words, such as "a small residual network".
        steps: the optimizer steps of each training.
        repeats: how often each of the two was trained.
        added_rows: the held-out rows that the twin also trained on.
        scored_rows: the other held-out rows, on which the two are compared.
        errors: the errors in each measure. The first is the one that decided the finding.
        blind_spot: the model's blind spot, or the reason why it could not be measured.
        notes: the probes' warnings, and how the groups and the sources were formed.
    """

    model: str
    steps: int
    repeats: int
    added_rows: int
    scored_rows: int
    errors: tuple[Errors, ...]
    blind_spot: BlindSpot | str
    notes: tuple[str, ...]


def _task_dict(task: PredictionTask | None) -> dict[str, Any]:
    if task is None:
        return {"task": None, "features": None, "unused": None}
    return {"task": task.name, "features": dict(task.features), "unused": dict(task.unused)}


def _split_dict(split: SplitSummary | None) -> dict[str, Any]:
    if split is None:
        size_keys = [f"{part}_rows" for part in PART_NAMES]
        keys = ["rule", *size_keys, "combinations", "atom_divergence", "compound_divergence"]
        return dict.fromkeys(keys)
    return {
        "rule": split.rule,
        **{f"{part}_rows": size for part, size in split.sizes.items()},
        "combinations": [dict(levels) for levels in split.combinations],
        "atom_divergence": split.atom_divergence,
        "compound_divergence": split.compound_divergence,
    }
