"""What ``gradgap check`` and ``gradgap split`` decide about a user's data, and what is trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._results.diagnosis import LossPath, Remedy, TwinTraining
from gradgap._results.errors import Difference, Errors, as_estimate
from gradgap._results.estimate import Estimate
from gradgap._results.implicit_bias import BlindSpot
from gradgap._results.strict_json import encode

PART_NAMES = ("train", "control", "held_out", "left_out")

LEAVE_OUT = "leave_out:"
"""The start of a remedy's name. The columns' names follow, with ``AND`` between them."""
AND = " & "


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
        leaks: the columns that give the target away.
        split_notes: those notes that only say what follows from holding these rows out.
        each: the columns whose levels are held out in turn.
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
    leaks: tuple["Leak", ...] = ()
    split_notes: tuple[str, ...] = ()
    each: tuple[str, ...] = ()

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
            "leaks": encode(self.leaks),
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
class Shift:
    """The main way in which one column's held-out values differ from the other rows'.

    Attributes:
        kind: ``"outside_range"``, ``"unseen_levels"``, ``"missing"``, ``"constant"``, ``"values"``
            or ``"shares"``; for the target, ``"mean"`` or ``"class_shares"``.
        size: about the share of the held-out rows that would have to change to undo it.
        p_value: with Bonferroni's correction for all columns.
    """

    column: str
    kind: str
    size: float
    p_value: float
    description: str


@dataclass(frozen=True)
class Leak:
    """Columns that give the target away."""

    columns: tuple[str, ...]
    kind: str
    """``"sum"``, ``"product"``, ``"recoding"`` or ``"rule"``."""
    left_out: bool
    """Whether the model goes without them."""


@dataclass(frozen=True)
class CheckSlice:
    """A failing part of the held-out rows. Its error is in the plainest measure of the task."""

    description: str
    lines: tuple[int, ...]
    """The number that the user knows each of its rows by."""
    measure: str
    error: float
    drop: Estimate


@dataclass(frozen=True)
class Boosting:
    """What histogram gradient boosting gives on the same parts."""

    finding: str
    errors: Errors
    agrees: bool
    """False if it clearly contradicts the network on the drop, or on the gain from such rows."""


@dataclass(frozen=True)
class CheckTraining:
    """How the standard model was trained, and what was found on it.

    Attributes:
        model: the model in words, such as "a small residual network".
        steps: the optimizer steps of its training.
        repeats: how many networks it averages.
        errors: the errors in each measure. The first is the one that decided the finding.
        guessing, held_out_guessing: the errors of the best answer that ignores the inputs.
        signed_error: the mean prediction minus the mean target, on the held-out rows.
        left_out: the columns that the model goes without, since they only cause a gap.
        suspects: the lines of the training rows whose targets are likeliest to be wrong.
        blind_spot: the model's blind spot, or the reason why it could not be measured.
        notes: the caveats that bear on the finding.
        gradient_notes: the probe's warnings, and how the groups and the sources were formed.
    """

    model: str
    steps: int
    repeats: int
    twins: TwinTraining
    added_rows: int
    scored_rows: int
    errors: tuple[Errors, ...]
    guessing: float
    held_out_guessing: float
    signed_error: Difference | None
    left_out: tuple[str, ...]
    slices: tuple[CheckSlice, ...]
    suspects: tuple[int, ...]
    remedies: Mapping[str, Remedy]
    best: str | None
    paths: Mapping[str, LossPath]
    boosting: Boosting | None
    blind_spot: BlindSpot | str
    notes: tuple[str, ...]
    gradient_notes: tuple[str, ...]

    @property
    def drop(self) -> Estimate:
        """The held-out error minus the control's, in the measure that decided."""
        return as_estimate(self.errors[0].excess)

    @property
    def worse_than_guess(self) -> bool:
        return self.errors[0].held_out > self.held_out_guessing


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
