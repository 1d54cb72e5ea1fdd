"""Print the tables of docs/research/paper.md, and redraw its figures, from results/paper/.

    python benchmarks/paper.py [FOLDER]

FOLDER may be any --out of `gradgap reproduce`. Nothing is trained.
"""

import sys
from pathlib import Path

from gradgap._paper.reproduce.folder import OutputFolder
from gradgap._paper.reproduce.result import percent
from gradgap._report.numbers import number

STORED = Path(__file__).parents[1] / "results" / "paper"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def pair(values, form):
    return " / ".join("?" if value is None else format(value, form) for value in values.values())


def share(value):
    return "?" if value is None else percent(value)


def learning(found):
    header = ["experiment", "split", "steps", "accuracy", "labels or tokens right", "cosine"]
    rows = [
        [
            f"`{experiment['name']}`" if place == 0 else "",
            split,
            f"{runs['steps']:,}",
            pair(runs["accuracy"], ".1%"),
            pair(runs["label_accuracy"], ".1%"),
            pair(runs["cosine"], ".2f"),
            f"{runs['systematic']} of {len(runs['seeds'])}",
        ]
        for experiment in found
        for place, (split, runs) in enumerate(experiment["splits"].items())
    ]
    return table([*header, "seeds `systematic`"], rows)


def against_random(found):
    header = ["experiment", "up to step", "probes", "median gap", "on a random split", "share"]
    rows = [
        [
            f"`{experiment['name']}`",
            f"{against['steps']:,}",
            against["probes"],
            number(against["whole"]["paper"]),
            number(against["whole"]["random"]),
            *(share(against[when]["share"]) for when in ("whole", "late")),
        ]
        for experiment in found
        if (against := experiment["against_random"])
    ]
    return table([*header, "share, last quarter"], rows)


def probes(found):
    """Counts over all runs of the paper's figures, by split."""
    counts = {
        "probes": lambda runs: runs["probes"],
        "failed": lambda runs: runs["failed_probes"],
        "case 1": lambda runs: runs["cases"]["1"],
        "case 2": lambda runs: runs["cases"]["2"],
        "cases 3 to 5": lambda runs: sum(runs["cases"][case] for case in "345"),
        "condition 1": lambda runs: runs["optimizer"]["conditions"]["1"],
        "condition 2": lambda runs: runs["optimizer"]["conditions"]["2"],
        "negative gap": lambda runs: runs["optimizer"]["negative_gap"],
        "no gap": lambda runs: runs["optimizer"]["no_gap"],
    }
    rows = []
    for split in ("paper", "random"):
        runs = [
            each["splits"][split] for each in found if each["figure"] and split in each["splits"]
        ]
        rows.append([split, *(f"{sum(map(count, runs)):,}" for count in counts.values())])
    return table(["split", *counts], rows)


def tables(experiments):
    found = [experiment.to_dict() for experiment in experiments]
    return [learning(found), against_random(found), probes(found)]


if __name__ == "__main__":
    folder = OutputFolder(Path(sys.argv[1]) if sys.argv[1:] else STORED, "")
    print(*tables(folder.experiments()), sep="\n\n")
    folder.draw(folder.experiments())
