"""What ``gradgap reproduce`` prints when it ends, as text or as JSON."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._errors import counted
from gradgap._paper.experiments.aggregate import ExperimentRuns
from gradgap._paper.experiments.overrides import format_assignments
from gradgap._paper.studies.stored import Stored
from gradgap._report.card import Card
from gradgap._report.numbers import number
from gradgap._report.sentences import CAVEAT
from gradgap._report.terminal import plain_table
from gradgap._report.text import printable
from gradgap._results.strict_json import encode

_COLUMN_HEADINGS = (
    ("", "experiment"),
    ("", "split"),
    ("", "steps"),
    ("accuracy", "held-out"),
    ("accuracy", "control"),
    ("cosine", "held-out"),
    ("cosine", "control"),
    ("seeds", "systematic"),
    ("median", "gap"),
    ("", "Prop. 4"),
)

_LEGEND = (
    "Accuracy counts rows that are wholly right. Cosines are with the training gradient, "
    "pooled over a run; ? is not resolved. Systematic: the held-out data differs from the "
    "control by more than chance. The gap is the paper's own measurement. Prop. 4: the share "
    f"of probes in which a condition for a bias along the optimizer's update holds. {CAVEAT}"
)


@dataclass(frozen=True)
class ReproduceResult:
    """All that the output folder holds, also from earlier commands, and what this one did."""

    folder: Path
    experiments: list[ExperimentRuns]
    studies: list[Stored]
    figures: list[Path]
    ran: list[str]
    """The keys of the jobs that this command finished."""
    skipped: list[str]
    """The keys of the jobs that were finished before."""
    stand_ins: dict[str, str]
    """For each recipe whose data is missing, the name of the one that was run in its place."""
    without_data: dict[str, str]
    """For each recipe or study that could not run, why its data could not be read."""
    failed: dict[str, str]
    """For each job that failed, the cause."""

    @property
    def status(self) -> int:
        """The command's exit status."""
        if self.failed:
            return 1
        if self.without_data:
            return 2
        return 0

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self) | {
            "folder": str(self.folder),
            "experiments": [experiment.to_dict() for experiment in self.experiments],
            "studies": [study.to_dict() for study in self.studies],
            "figures": [str(figure) for figure in self.figures],
        }
        return dict(encode(fields))

    def __str__(self) -> str:
        parts = []
        if self.experiments:
            experiments = [experiment.to_dict() for experiment in self.experiments]
            parts += [_table(experiments), _paragraphs(_remarks(experiments))]
        for study in self.studies:
            parts += _study_parts(study.to_dict())
        parts += [_paragraphs(self._problems()), self._closing_line()]
        return "\n\n".join(part for part in parts if part)

    def _problems(self) -> list[str]:
        problems = []
        if self.stand_ins:
            missing = ", ".join(self.stand_ins)
            problems.append(f"Their data is missing, so stand-ins were run in place of {missing}.")
        names_by_cause = defaultdict(list)
        for name, cause in (self.without_data | self.failed).items():
            names_by_cause[cause].append(name)
        for cause, names in names_by_cause.items():
            problems.append(f"No result for {', '.join(names)}: {cause}")
        return problems

    def _closing_line(self) -> str:
        where = printable(str(self.folder))
        if self.figures:
            where += f", with {', '.join(figure.name for figure in self.figures)}"
        counts = f"{len(self.ran)} made now, {len(self.skipped)} finished before"
        return f"Runs: {counts}. They are in {where}."


def percent(share: float) -> str:
    """Write a share as a percentage, with a decimal if it is under 10%."""
    if share < 0.001:
        return "under 0.1%"
    if share < 0.1:
        return f"{share:.1%}"
    return f"{share:,.0%}"


def _table(experiments: list[dict[str, Any]]) -> str:
    rows = [[upper for upper, _ in _COLUMN_HEADINGS], [lower for _, lower in _COLUMN_HEADINGS]]
    for experiment in experiments:
        for split, runs in experiment["splits"].items():
            rows.append(_row(experiment["name"], split, runs))
    return plain_table(rows, right=range(2, len(_COLUMN_HEADINGS)))


def _row(name: str, split: str, runs: dict[str, Any]) -> list[str]:
    if runs["failed_probes"]:
        name += " (!)"
    median_gap = "-" if runs["median_gap"] is None else number(runs["median_gap"])
    with_condition = sum(runs["optimizer"]["conditions"].values())
    return [
        name,
        split,
        f"{runs['steps']:,}",
        _cell(runs["accuracy"]["held_out"], ".1%", missing="-"),
        _cell(runs["accuracy"]["control"], ".1%", missing="-"),
        _cell(runs["cosine"]["held_out"], ".2f", missing="?"),
        _cell(runs["cosine"]["control"], ".2f", missing="?"),
        f"{runs['systematic']} of {len(runs['seeds'])}",
        median_gap,
        f"{with_condition / max(runs['probes'], 1):.0%}",
    ]


def _cell(value: float | None, form: str, *, missing: str) -> str:
    if value is None:
        return missing
    return format(value, form)


def _remarks(experiments: list[dict[str, Any]]) -> list[str]:
    remarks = [_LEGEND]
    if any(experiment["departures"] for experiment in experiments):
        remarks.append("Not all of these runs have the paper's setting. The figures say which.")
    for experiment in experiments:
        name = experiment["name"]
        against = experiment["against_random"]
        if against is not None and against["whole"]["share"] is not None:
            remarks.append(
                f"{name}: up to step {against['steps']:,}, a random split shows "
                f"{percent(against['whole']['share'])} of the median gap."
            )
        notes = [note for runs in experiment["splits"].values() for note in runs["notes"]]
        remarks += [f"{name}: {note}" for note in dict.fromkeys(notes)]
    return remarks


def _study_parts(study: dict[str, Any]) -> list[str]:
    heading = f"{study['name']}, {counted(len(study['seeds']), 'seed')}: {study['title']}"
    remarks = study["remarks"] + study["notes"]
    if study["departures"]:
        departures = format_assignments(study["departures"])
        remarks.append(f"Not the setting of --preset paper: {departures}.")
    return [heading, plain_table(study["table"]), _paragraphs(remarks)]


def _paragraphs(texts: list[str]) -> str:
    return Card(remarks=tuple(texts)).text()
