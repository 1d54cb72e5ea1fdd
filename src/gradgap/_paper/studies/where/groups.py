"""Are only the shifted groups flagged? There are ten held-out groups of unequal sizes.

Each repeat is run under two conditions: with no group shifted, and with three. Its verdicts are
read at two scopes: from the last probe alone, and from the whole run.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binomtest

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.study import Findings, Numbers, OnProgress, Study, gather, spread
from gradgap._paper.studies.training import Labelled
from gradgap._paper.studies.where import images
from gradgap._results import SYSTEMATIC

_GROUP_SIZES = (20, 30, 50, 75, 100, 150, 250, 400, 600, 1000)
"""No two are equal, so a group's size also serves as its name."""

_TRAIN_ROWS = 2000
_CONTROL_ROWS = 1000
_CONDITIONS = {"none": "no group shifted", "some": "three shifted"}
_SCOPES = {"probe": "last probe", "run": "whole run"}


@dataclass(frozen=True)
class Setting:
    """The options of this study. ``every`` and ``samples`` are the ``Monitor``'s."""

    repeats: int = 25
    """The number of repeats per seed and condition. Each draws its own rows and model."""
    steps: int = 60
    every: int = 30
    samples: int = field(default=128, metadata={"least": 8})
    width: int = 16


def run(setting: Setting, _seed: int, data: Labelled, on_progress: OnProgress) -> Numbers:
    repeats: Numbers = {"none": [], "some": []}
    for number in range(1, setting.repeats + 1):
        repeats["none"].append(_run_repeat(setting, data, shifts=[]))
        repeats["some"].append(_run_repeat(setting, data, shifts=list(images.SHIFTS)))
        on_progress(number / setting.repeats)
    return repeats


def _run_repeat(setting: Setting, data: Labelled, shifts: Sequence[str]) -> Numbers:
    """Apply each shift to a random group, train a model, and record which groups are flagged."""
    sizes = [_TRAIN_ROWS, _CONTROL_ROWS, *_GROUP_SIZES]
    train, control, *parts = images.disjoint_samples(data, sizes)
    groups = {str(len(part.labels)): part for part in parts}
    order = torch.randperm(len(_GROUP_SIZES)).tolist()
    shifted = {shift: _GROUP_SIZES[index] for shift, index in zip(shifts, order, strict=False)}
    for shift, size in shifted.items():
        inputs, labels = groups[str(size)]
        groups[str(size)] = Labelled(images.SHIFTS[shift](inputs), labels)

    monitor_seed = int(torch.randint(2**31, ()))
    result = images.fit(
        images.perceptron(setting.width),
        train,
        setting.steps,
        train=train,
        held_out=groups,
        control=control,
        samples=setting.samples,
        every=setting.every,
        seed=monitor_seed,
    )
    return {
        "shifted": shifted,
        "probe": _flagged(result.probes[-1].groups),
        "run": _flagged(result.groups),
    }


def _flagged(groups: Mapping[str, Any]) -> list[int]:
    return sorted(int(name) for name, group in groups.items() if group.verdict == SYSTEMATIC)


def _count_outcomes(repeats: Sequence[Numbers], scope: str) -> Numbers:
    """Count false alarms and detections. The false-alarm rate gets a Clopper-Pearson interval."""
    false_alarms = n_shifted = n_found = exact = 0
    for repeat in repeats:
        shifted = set(repeat["shifted"].values())
        flagged = set(repeat[scope])
        false_alarms += bool(flagged - shifted)
        n_shifted += len(shifted)
        n_found += len(flagged & shifted)
        exact += flagged == shifted
    interval = binomtest(false_alarms, len(repeats)).proportion_ci()
    return {
        "repeats": len(repeats),
        "false_alarms": false_alarms,
        "interval": [float(interval.low), float(interval.high)],
        "shifted": n_shifted,
        "found": n_found,
        "exact": exact,
    }


def findings(seeds: Sequence[Numbers]) -> Findings:
    numbers: Numbers = {condition: {} for condition in _CONDITIONS}
    table = [("groups", "verdict of", "false alarms", "per seed", "95% interval", "found", "exact")]
    for condition, scope in product(_CONDITIONS, _SCOPES):
        counts = _count_outcomes(gather(seeds, condition), scope)
        numbers[condition][scope] = counts
        per_seed = [_count_outcomes(seed[condition], scope) for seed in seeds]
        low, high = counts["interval"]
        found = f"{counts['found']} of {counts['shifted']}" if counts["shifted"] else "-"
        row = (
            _CONDITIONS[condition],
            _SCOPES[scope],
            f"{counts['false_alarms']} of {counts['repeats']}",
            spread([each["false_alarms"] / each["repeats"] for each in per_seed], ".1%"),
            f"{low:.1%} to {high:.1%}",
            found,
            f"{counts['exact']} of {counts['repeats']}",
        )
        table.append(row)

    remarks = [
        "A false alarm is a repeat in which any group without a shift is flagged. Found: shifted "
        "groups that are flagged. Exact: repeats that flag the shifted groups and no other.",
    ]
    repeats = gather(seeds, "some")
    for shift in repeats[0]["shifted"]:
        n_found = sum(repeat["shifted"][shift] in repeat["run"] for repeat in repeats)
        remarks.append(f"A run flags the group that is {shift} in {n_found} of {len(repeats)}.")
    return Findings(table, remarks, numbers)


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, (left, right) = drawing.panels(2, height=3.9)
    _draw_false_alarms(left, seeds)
    _draw_detections(right, gather(seeds, "some"))
    return figure


def _draw_false_alarms(axes: Axes, seeds: Sequence[Numbers]) -> None:
    axes.axhline(5, color=drawing.GREY, linestyle="--", linewidth=1)  # the test's level
    labels = []
    for x, (condition, scope) in enumerate(product(_CONDITIONS, _SCOPES)):
        counts = _count_outcomes(gather(seeds, condition), scope)
        axes.plot([x, x], [100 * end for end in counts["interval"]], color="black", linewidth=1)
        axes.plot([x], [100 * counts["false_alarms"] / counts["repeats"]], "ko")
        wrapped = _CONDITIONS[condition].replace(" shifted", "\nshifted")
        labels.append(f"{wrapped},\n{_SCOPES[scope]}")
    axes.set_xticks(range(len(labels)), labels, fontsize=9)
    axes.set(title="False alarms, with 95% intervals", ylabel="% of repeats", xlim=(-0.5, 3.5))
    axes.set_ylim(bottom=0)


def _draw_detections(axes: Axes, repeats: Sequence[Numbers]) -> None:
    styles = [(drawing.RED, "X-"), (drawing.BLUE, "o--"), (drawing.GREEN, "^:")]
    for shift, (colour, line) in zip(repeats[0]["shifted"], styles, strict=True):
        was_flagged = defaultdict(list)
        for repeat in repeats:
            size = repeat["shifted"][shift]
            was_flagged[size].append(size in repeat["run"])
        sizes = sorted(was_flagged)
        percents = [100 * sum(was_flagged[size]) / len(was_flagged[size]) for size in sizes]
        axes.plot(sizes, percents, line, color=colour, markersize=5, label=shift)
    axes.set(title="Shifted groups that a run flags", xscale="log", ylim=(-3, 103))
    axes.set(xlabel="rows in the group", ylabel="% of groups")
    ticks = (20, 50, 100, 250, 1000)
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.minorticks_off()
    axes.legend(frameon=False, loc="center right")


STUDY = Study(
    settings={"quick": Setting(repeats=2), "paper": Setting()},
    load=images.load,
    run=run,
    findings=findings,
    draw=draw,
)
