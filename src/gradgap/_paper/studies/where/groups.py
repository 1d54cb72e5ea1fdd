"""Ten held-out groups of unequal sizes. Are the shifted ones flagged, and how often any other?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from matplotlib.figure import Figure
from scipy.stats import binomtest

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.study import Findings, Numbers, Report, Study, spread
from gradgap._paper.studies.where import common, images
from gradgap._results import SYSTEMATIC

SIZES = (20, 30, 50, 75, 100, 150, 250, 400, 600, 1000)

_TRAIN, _CONTROL = 2000, 1000
_CONDITIONS = {"none": "no group shifted", "some": "three shifted"}
_SCOPES = {"probe": "last probe", "run": "whole run"}


@dataclass(frozen=True)
class Setting:
    repeats: int = 25
    """Per seed with no group shifted, and as many with three. Each draws its own rows and model."""
    steps: int = 60
    every: int = 30
    samples: int = field(default=128, metadata={"least": 8})
    width: int = 16


def run(setting: Setting, seed: int, data: images.Images, report: Report) -> Numbers:
    repeats: Numbers = {condition: [] for condition in _CONDITIONS}
    for number in range(1, setting.repeats + 1):
        repeats["none"].append(_repeat(setting, data, []))
        repeats["some"].append(_repeat(setting, data, list(images.SHIFTS)))
        report(number / setting.repeats)
    return repeats


def _repeat(setting: Setting, data: images.Images, kinds: Sequence[str]) -> Numbers:
    """A group is named by its size. Any group is as likely to be shifted as any other."""
    train, control, *dealt = images.deal(data, [_TRAIN, _CONTROL, *SIZES])
    groups = dict(zip(map(str, SIZES), dealt, strict=True))
    order = torch.randperm(len(SIZES)).tolist()
    shifted = {kind: SIZES[place] for kind, place in zip(kinds, order, strict=False)}
    for kind, size in shifted.items():
        pixels, classes = groups[str(size)]
        groups[str(size)] = images.SHIFTS[kind](pixels), classes
    sets = {"train": train, "held_out": groups, "control": control}
    options = {"samples": setting.samples, "every": setting.every, "seed": _any_seed()}
    model = images.perceptron(setting.width)
    found = images.watched(model, train, setting.steps, **sets, **options)
    return {
        "shifted": shifted,
        "probe": _flagged(found.probes[-1].groups),
        "run": _flagged(found.groups),
    }


def _any_seed() -> int:
    return int(torch.randint(2**31, ()))


def _flagged(groups: Mapping[str, Any]) -> list[int]:
    return sorted(int(name) for name, group in groups.items() if group.verdict == SYSTEMATIC)


def _false_alarm(repeat: Numbers, scope: str) -> bool:
    return bool(set(repeat[scope]) - set(repeat["shifted"].values()))


def _tally(repeats: Sequence[Numbers], scope: str) -> Numbers:
    """The interval is Clopper and Pearson's."""
    alarms = sum(_false_alarm(repeat, scope) for repeat in repeats)
    found = [size in repeat[scope] for repeat in repeats for size in repeat["shifted"].values()]
    return {
        "repeats": len(repeats),
        "false_alarms": alarms,
        "interval": [float(end) for end in binomtest(alarms, len(repeats)).proportion_ci()],
        "shifted": len(found),
        "found": sum(found),
        "exact": sum(set(each[scope]) == set(each["shifted"].values()) for each in repeats),
    }


def _tallies(seeds: Sequence[Numbers]) -> dict[str, dict[str, Numbers]]:
    return {
        condition: {
            scope: _tally([repeat for seed in seeds for repeat in seed[condition]], scope)
            for scope in _SCOPES
        }
        for condition in _CONDITIONS
    }


def findings(seeds: Sequence[Numbers]) -> Findings:
    numbers = _tallies(seeds)
    table = [("groups", "verdict of", "false alarms", "per seed", "95% interval", "found", "exact")]
    for condition, tallies in numbers.items():
        for scope, tally in tallies.items():
            own = [_tally(seed[condition], scope) for seed in seeds]
            table.append(
                (
                    _CONDITIONS[condition],
                    _SCOPES[scope],
                    f"{tally['false_alarms']} of {tally['repeats']}",
                    spread([each["false_alarms"] / each["repeats"] for each in own], ".1%"),
                    "{:.1%} to {:.1%}".format(*tally["interval"]),
                    f"{tally['found']} of {tally['shifted']}" if tally["shifted"] else "-",
                    f"{tally['exact']} of {tally['repeats']}",
                )
            )
    remarks = [
        "A false alarm is a repeat in which any group without a shift is flagged. Found: shifted "
        "groups that are flagged. Exact: repeats that flag the shifted groups and no other.",
    ]
    repeats = [repeat for seed in seeds for repeat in seed["some"]]
    for kind in repeats[0]["shifted"]:
        found = sum(repeat["shifted"][kind] in repeat["run"] for repeat in repeats)
        remarks.append(f"A run flags the group that is {kind} in {found} of {len(repeats)}.")
    return Findings(table, remarks, numbers)


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, (alarms, power) = drawing.panels(2, height=3.9)
    tallies, labels = _tallies(seeds), list[str]()
    alarms.axhline(5, color=drawing.GREY, linestyle="--", linewidth=1)
    for condition, scope in ((condition, scope) for condition in _CONDITIONS for scope in _SCOPES):
        tally, x = tallies[condition][scope], len(labels)
        alarms.plot([x, x], [100 * end for end in tally["interval"]], color="black", linewidth=1)
        alarms.plot([x], [100 * tally["false_alarms"] / tally["repeats"]], "ko")
        labels.append(f"{_CONDITIONS[condition]},\n{_SCOPES[scope]}".replace(" sh", "\nsh"))
    alarms.set_xticks(range(len(labels)), labels, fontsize=9)
    alarms.set(title="False alarms, with 95% intervals", ylabel="% of repeats", xlim=(-0.5, 3.5))
    alarms.set_ylim(bottom=0)

    repeats = [repeat for seed in seeds for repeat in seed["some"]]
    looks = [(common.PLANTED, "X-"), (common.OTHER, "o--"), (drawing.GREEN, "^:")]
    for kind, (colour, line) in zip(repeats[0]["shifted"], looks, strict=True):
        found: dict[int, list[bool]] = {}
        for repeat in sorted(repeats, key=lambda repeat: repeat["shifted"][kind]):
            size = repeat["shifted"][kind]
            found.setdefault(size, []).append(size in repeat["run"])
        shares = [100 * sum(each) / len(each) for each in found.values()]
        power.plot(list(found), shares, line, color=colour, markersize=5, label=kind)
    power.set(title="Shifted groups that a run flags", xscale="log", ylim=(-3, 103))
    power.set(xlabel="rows in the group", ylabel="% of groups")
    ticks = (20, 50, 100, 250, 1000)
    power.set_xticks(ticks, list(map(str, ticks)))
    power.minorticks_off()
    power.legend(frameon=False, loc="center right")
    return figure


STUDY = Study(
    settings={"quick": Setting(repeats=2), "paper": Setting()},
    load=images.load,
    run=run,
    findings=findings,
    draw=draw,
)
