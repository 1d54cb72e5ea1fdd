"""One branch per factor beside its standard twin: accuracy, the structure check and the cosines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter
from torch import nn

import gradgap
from gradgap._paper.experiments import data_sets, drawing
from gradgap._paper.experiments.corpus import PRECISE_FACTORS, Corpus
from gradgap._paper.experiments.models import branches
from gradgap._paper.studies.structure import SEEN_UP_TO
from gradgap._paper.studies.study import Findings, Numbers, Report, Study, spread
from gradgap._training.loop import train
from gradgap._training.objectives import Batch

_MODELS = {
    "standard": "standard",
    "unseparated": "two branches, whole input",
    "per_factor": "one branch per factor",
}
_PRIORS = {
    "one_hot": "which ten inputs hold which label",
    "grey": "that an image is a colour times a grey shape, and a fixed rule that parts the two",
}
_HELD_OUT, _CONTROL = drawing.RED, drawing.BLUE


@dataclass(frozen=True)
class Setting:
    steps: int
    layers: int = field(metadata={"most": 32})
    width: int = field(metadata={"most": 1024})
    """Of one branch. The standard network is twice as wide."""
    samples: int = field(metadata={"least": 8})
    """Rows per data set, for the check and the cosines."""
    batch_size: int = field(default=128, metadata={"most": 8192})
    rate: float = field(default=0.001, metadata={"most": 1})


@dataclass(frozen=True)
class ImageSetting(Setting):
    side: int = field(default=14, metadata={"most": 28})


def run(setting: Setting, seed: int, corpus: Corpus, report: Report) -> Numbers:
    if isinstance(setting, ImageSetting):
        corpus = replace(corpus, width=setting.side)
    rows = corpus.split_rows("paper", np.random.default_rng(seed))
    data = {name: _columns(corpus, chosen) for name, chosen in rows.items()}
    found: Numbers = {}
    for done, name in enumerate(_MODELS, start=1):
        torch.manual_seed(seed)
        model = _model(name, corpus, setting)
        optimizer = torch.optim.Adam(model.parameters(), setting.rate, fused=True)
        batches = _batches(data["train"], setting, seed)
        train(model, PRECISE_FACTORS.loss_fn, optimizer, batches)
        found[name] = _examined(model.eval(), data, setting.samples, seed)
        report(done / len(_MODELS))
    return {"prior": _PRIORS[corpus.form], "models": found}


def _columns(corpus: Corpus, rows: np.ndarray) -> Batch:
    pieces = [corpus.batch(piece) for piece in np.array_split(rows, -(-len(rows) // 1024))]
    return tuple(torch.cat(column) for column in zip(*pieces, strict=True))


def _model(name: str, corpus: Corpus, setting: Setting) -> nn.Module:
    example = corpus.batch([0])[0]
    shape = {"layers": setting.layers, "width": setting.width, "levels": corpus.outputs}
    if name == "standard":
        return branches.SharedNetwork(example, **shape)
    rule = branches.halves if corpus.form == "one_hot" else branches.shape_and_colour
    separate = rule if name == "per_factor" else branches.unseparated
    return branches.Branches(example, separate, **shape)


def _batches(columns: Batch, setting: Setting, seed: int) -> Iterator[Batch]:
    """The same for every model of a seed."""
    generator = torch.Generator().manual_seed(seed)
    for _ in range(setting.steps):
        rows = torch.randint(len(columns[0]), (setting.batch_size,), generator=generator)
        yield tuple(column[rows] for column in columns)


def _examined(model: nn.Module, data: dict[str, Batch], samples: int, seed: int) -> Numbers:
    loss_fn = PRECISE_FACTORS.loss_fn
    options: Numbers = {**data, "samples": samples, "batch_size": 256, "seed": seed}
    structure = gradgap.check_structure(model, loss_fn, **options)
    ratios = {name: module.ratio for name, module in structure.modules.items()}
    entries = [ratios[name] for name, _ in model.named_children()]
    measured = gradgap.measure(model, loss_fn, **options).to_dict()
    accuracy = {
        name: PRECISE_FACTORS.accuracy(
            model, zip(*(c.split(4096) for c in data[name]), strict=True)
        )[0]
        for name in ("held_out", "control")
    }
    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "accuracy": accuracy,
        "meets": structure.meets,
        "breaking": list(structure.breaking),
        "ratio": max(ratio for ratio in entries if ratio is not None),
        **{
            key: measured[key] for key in ("cosine", "control_cosine", "verdict", "fired", "losses")
        },
    }


def findings(seeds: Sequence[Numbers]) -> Findings:
    table = [["model", "held-out", "control", "meets", "ratio", "cosine", "control's cosine"]]
    numbers: Numbers = {}
    for name, title in _MODELS.items():
        runs = [seed["models"][name] for seed in seeds]
        held_out, control = (
            [r["accuracy"][part] for r in runs] for part in ("held_out", "control")
        )
        ratios, meeting = [r["ratio"] for r in runs], sum(r["meets"] for r in runs)
        table.append(
            [
                title,
                spread(held_out, ".1%"),
                spread(control, ".1%"),
                f"{meeting} of {len(runs)}",
                spread(ratios, ",.2f" if max(ratios) < 100 else ",.0f"),
                *(_cosines([r[key] for r in runs]) for key in ("cosine", "control_cosine")),
            ]
        )
        numbers[name] = {
            "held_out": fmean(held_out),
            "control": fmean(control),
            "meets": meeting,
            "ratio": fmean(ratios),
            "systematic": sum(r["verdict"] == "systematic" for r in runs),
        }
    verdicts = ", ".join(f"{numbers[n]['systematic']} ({title})" for n, title in _MODELS.items())
    remarks = [
        "Accuracy counts a row if both factors are right. The ratio is the largest at the input "
        f"of a body or branch; up to {SEEN_UP_TO}, that input counts as seen.",
        "The standard network is told nothing of the factors but their labels. Two branches are "
        "also told that the outputs need no common features. One branch per factor is told as "
        f"well {seeds[0]['prior']}.",
        f"Runs of {len(seeds)} in which the gradients' verdict is systematic: {verdicts}.",
    ]
    return Findings(table, remarks, numbers)


def _cosines(estimates: Sequence[Numbers | None]) -> str:
    values = [e["value"] for e in estimates if e and e["resolved"] and e["value"] is not None]
    if not values:
        return "not resolved"
    return spread(values) + f" ({len(values)} resolved)" * (len(values) < len(estimates))


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure = Figure(figsize=(9, 3), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for place, name in enumerate(_MODELS):
        runs = [seed["models"][name] for seed in seeds]
        for part, colour, shift in (("held_out", _HELD_OUT, -0.19), ("control", _CONTROL, 0.19)):
            values = [run["accuracy"][part] for run in runs]
            label = None if place else part.replace("_", "-")
            left.barh(place + shift, fmean(values), 0.36, color=colour, label=label)
            left.plot(values, [place + shift] * len(runs), "k|", markersize=6)
        right.plot([run["ratio"] for run in runs], [place] * len(runs), "ko", alpha=0.5)
    left.set_yticks(range(len(_MODELS)), list(_MODELS.values()))
    left.set(xlabel="both factors right (a mark per seed)", xlim=(0, 1.02))
    left.xaxis.set_major_formatter(PercentFormatter(1))
    left.invert_yaxis()
    right.axvline(SEEN_UP_TO, color="#555555", linestyle=":", label=f"seen up to {SEEN_UP_TO}")
    right.set_xlabel("ratio at the body's or branches' input")
    if right.get_xlim()[1] > 20:
        right.set_xscale("log")
        right.xaxis.set_major_formatter("{x:,g}")
        right.xaxis.set_minor_formatter(NullFormatter())
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


ONE_HOT = Study(
    {"quick": Setting(100, 2, 32, 256), "paper": Setting(500, 5, 128, 1024)},
    partial(data_sets.load, "onehot"),
    run,
    findings,
    draw,
)
FASHION = Study(
    {"quick": ImageSetting(300, 2, 32, 2048, side=7), "paper": ImageSetting(2000, 2, 128, 2048)},
    partial(data_sets.load, "fashion"),
    run,
    findings,
    draw,
)
