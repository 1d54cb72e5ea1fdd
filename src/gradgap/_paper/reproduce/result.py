"""What the command prints when it ends."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradgap._paper.experiments.changes import spelled
from gradgap._paper.experiments.findings import Experiment
from gradgap._paper.reproduce.table import table
from gradgap._paper.studies.stored import Stored
from gradgap._report.card import Card
from gradgap._report.numbers import number
from gradgap._report.sentences import CAVEAT
from gradgap._report.text import printable
from gradgap._results.strict_json import encode


@dataclass(frozen=True)
class Result:
    folder: Path
    experiments: list[Experiment]
    """All that the folder holds, also from earlier commands."""
    studies: list[Stored]
    """Likewise."""
    figures: list[Path]
    ran: list[str]
    skipped: list[str]
    stand_ins: dict[str, str]
    """The name that was asked for → the one that was run."""
    without_data: dict[str, str]
    """An experiment → why its data could not be read."""
    failed: dict[str, str]
    """A run → the cause."""

    @property
    def status(self) -> int:
        return 1 if self.failed else 2 if self.without_data else 0

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self) | {
            "folder": str(self.folder),
            "experiments": [experiment.to_dict() for experiment in self.experiments],
            "studies": [study.to_dict() for study in self.studies],
            "figures": [str(figure) for figure in self.figures],
        }
        return dict(encode(fields))

    def __str__(self) -> str:
        found = [experiment.to_dict() for experiment in self.experiments]
        drawn = ", ".join(figure.name for figure in self.figures)
        parts = [
            *([_table(found), Card("", (), _remarks(found)).text()] if found else []),
            *(_study(study.to_dict()) for study in self.studies),
            Card("", (), self._problems()).text(),
            f"Runs: {len(self.ran)} made now, {len(self.skipped)} finished before. They are in "
            f"{printable(str(self.folder))}{f', with {drawn}' if drawn else ''}.",
        ]
        return "\n\n".join(part for part in parts if part)

    def _problems(self) -> tuple[str, ...]:
        by_cause: dict[str, list[str]] = {}
        for name, cause in (self.without_data | self.failed).items():
            by_cause.setdefault(cause, []).append(name)
        lines = [f"No result for {', '.join(names)}: {cause}" for cause, names in by_cause.items()]
        if self.stand_ins:
            missing = ", ".join(self.stand_ins)
            lines.insert(0, f"Their data is missing, so stand-ins were run in place of {missing}.")
        return tuple(lines)


def _table(found: list[dict[str, Any]]) -> str:
    pair = ("held-out", "control")
    rows: list[tuple[str, ...]] = [
        ("", "", "", *["accuracy"] * 2, *["cosine"] * 2, "seeds", "median", ""),
        ("experiment", "split", "steps", *pair, *pair, "systematic", "gap", "Prop. 4"),
    ]
    for experiment in found:
        rows += [
            (
                f"{experiment['name']}{' (!)' * bool(runs['failed_probes'])}",
                split,
                f"{runs['steps']:,}",
                *("-" if share is None else f"{share:.1%}" for share in runs["accuracy"].values()),
                *("?" if value is None else f"{value:.2f}" for value in runs["cosine"].values()),
                f"{runs['systematic']} of {len(runs['seeds'])}",
                "-" if runs["median_gap"] is None else number(runs["median_gap"]),
                f"{sum(runs['optimizer']['conditions'].values()) / (runs['probes'] or 1):.0%}",
            )
            for split, runs in experiment["splits"].items()
        ]
    return table(rows, right=range(2, 10))


def _remarks(found: list[dict[str, Any]]) -> tuple[str, ...]:
    remarks = [
        "Accuracy counts rows that are wholly right. Cosines are with the training gradient, "
        "pooled over a run; ? is not resolved. Systematic: the held-out data differs from the "
        "control by more than chance. The gap is the paper's own measurement. Prop. 4: the share "
        f"of probes in which a condition for a bias along the optimizer's update holds. {CAVEAT}"
    ]
    if any(each["departures"] for each in found):
        remarks.append("Not all of these runs have the paper's setting. The figures say which.")
    for experiment in found:
        if (against := experiment["against_random"]) and against["whole"]["share"] is not None:
            remarks.append(
                f"{experiment['name']}: up to step {against['steps']:,}, a random split shows "
                f"{percent(against['whole']['share'])} of the median gap."
            )
        notes = (note for runs in experiment["splits"].values() for note in runs["notes"])
        remarks += [f"{experiment['name']}: {note}" for note in dict.fromkeys(notes)]
    return tuple(remarks)


def _study(found: dict[str, Any]) -> str:
    seeds, remarks = len(found["seeds"]), [*found["remarks"], *found["notes"]]
    if found["departures"]:
        remarks.append(f"Not the setting of --preset paper: {spelled(found['departures'])}.")
    parts = [
        f"{found['name']}, {seeds} seed{'s' * (seeds > 1)}: {found['title']}",
        table([[printable(str(cell)) for cell in row] for row in found["table"]]),
        Card("", (), tuple(remarks)).text(),
    ]
    return "\n\n".join(part for part in parts if part)


def percent(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"{share:,.{int(share < 0.1)}%}"
