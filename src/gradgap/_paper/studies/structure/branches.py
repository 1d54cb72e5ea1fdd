"""Does one branch per factor generalise to new combinations, and does the structure check see it?

Three models train on the same batches. Each is scored by its accuracy, by ``check_structure`` and
by its cosines.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter
from numpy.typing import NDArray
from torch import nn

import gradgap
from gradgap._paper.experiments import data_sets, drawing
from gradgap._paper.experiments.corpus import PRECISE_FACTORS, Corpus
from gradgap._paper.experiments.models import branches
from gradgap._paper.studies.study import Findings, Numbers, OnProgress, Study, pluck, spread
from gradgap._paper.studies.training import count_parameters
from gradgap._results import SYSTEMATIC
from gradgap._results.structure import LIMIT
from gradgap._training.loop import train
from gradgap._training.objectives import Batch

_MODELS = {
    "standard": "standard",
    "unseparated": "two branches, whole input",
    "per_factor": "one branch per factor",
}
_PRIOR_KNOWLEDGE = {
    "one_hot": "which ten inputs hold which label",
    "grey": "that an image is a colour times a grey shape, and a fixed rule that parts the two",
}
"""What the model with one branch per factor knows in advance, for each form of data."""


@dataclass(frozen=True)
class Setting:
    """The options of the study on one-hot labels."""

    steps: int
    layers: int = field(metadata={"most": 32})
    width: int = field(metadata={"most": 1024})
    """The width of one branch. The standard network is twice as wide."""
    samples: int = field(metadata={"least": 8})
    """The number of rows per data set, for the check and the cosines."""
    batch_size: int = field(default=128, metadata={"most": 8192})
    rate: float = field(default=0.001, metadata={"most": 1})


@dataclass(frozen=True)
class ImageSetting(Setting):
    """The options of the study on images, which are resized to ``side`` × ``side`` pixels."""

    side: int = field(default=14, metadata={"most": 28})


def run(setting: Setting, seed: int, corpus: Corpus, on_progress: OnProgress) -> Numbers:
    if isinstance(setting, ImageSetting):
        corpus = replace(corpus, width=setting.side)
    rows_per_part = corpus.split_rows("paper", np.random.default_rng(seed))
    parts = {name: _as_tensors(corpus, rows) for name, rows in rows_per_part.items()}
    results: Numbers = {}
    for name in _MODELS:
        torch.manual_seed(seed)
        model = _build_model(name, corpus, setting)
        optimizer = torch.optim.Adam(model.parameters(), setting.rate, fused=True)
        train(model, PRECISE_FACTORS.loss_fn, optimizer, _batches(parts["train"], setting, seed))
        results[name] = _evaluate(model.eval(), parts, setting.samples, seed)
        on_progress(len(results) / len(_MODELS))
    return {"prior": _PRIOR_KNOWLEDGE[corpus.form], "models": results}


def _as_tensors(corpus: Corpus, rows: NDArray[np.intp]) -> Batch:
    """Return all these rows as one batch. It is built in pieces, to save memory."""
    pieces = [corpus.batch(piece) for piece in np.array_split(rows, math.ceil(len(rows) / 1024))]
    return tuple(torch.cat(column) for column in zip(*pieces, strict=True))


def _build_model(name: str, corpus: Corpus, setting: Setting) -> nn.Module:
    example = corpus.batch([0])[0]
    sizes = {"layers": setting.layers, "width": setting.width, "levels": corpus.outputs}
    if name == "standard":
        return branches.SharedNetwork(example, **sizes)
    if name == "unseparated":
        return branches.Branches(example, branches.unseparated, **sizes)
    if corpus.form == "one_hot":
        return branches.Branches(example, branches.halves, **sizes)
    return branches.Branches(example, branches.shape_and_colour, **sizes)


def _batches(data: Batch, setting: Setting, seed: int) -> Iterator[Batch]:
    """Yield random batches, which are the same for every model of a seed."""
    generator = torch.Generator().manual_seed(seed)
    for _ in range(setting.steps):
        rows = torch.randint(len(data[0]), (setting.batch_size,), generator=generator)
        yield tuple(column[rows] for column in data)


def _evaluate(model: nn.Module, parts: dict[str, Batch], samples: int, seed: int) -> Numbers:
    options: Numbers = {**parts, "samples": samples, "batch_size": 256, "seed": seed}
    structure = gradgap.check_structure(model, PRECISE_FACTORS.loss_fn, **options)
    input_ratios = [structure.modules[name].ratio for name, _ in model.named_children()]
    measurement = gradgap.measure(model, PRECISE_FACTORS.loss_fn, **options).to_dict()
    return {
        "parameters": count_parameters(model),
        "accuracy": {name: _accuracy(model, parts[name]) for name in ("held_out", "control")},
        "meets": structure.meets,
        "breaking": list(structure.breaking),
        "ratio": max(ratio for ratio in input_ratios if ratio is not None),
        "cosine": measurement["cosine"],
        "control_cosine": measurement["control_cosine"],
        "verdict": measurement["verdict"],
        "fired": measurement["fired"],
        "losses": measurement["losses"],
    }


def _accuracy(model: nn.Module, data: Batch) -> float:
    batches = zip(*[column.split(4096) for column in data], strict=True)
    both_factors_right, _ = PRECISE_FACTORS.accuracy(model, batches)
    return both_factors_right


def findings(seeds: Sequence[Numbers]) -> Findings:
    table = [["model", "held-out", "control", "meets", "ratio", "cosine", "control's cosine"]]
    numbers: Numbers = {}
    verdicts = []
    for name, title in _MODELS.items():
        results = [seed["models"][name] for seed in seeds]
        held_out = [result["accuracy"]["held_out"] for result in results]
        control = [result["accuracy"]["control"] for result in results]
        ratios = pluck(results, "ratio")
        ratio_format = ",.2f" if max(ratios) < 100 else ",.0f"
        n_meeting = sum(pluck(results, "meets"))
        n_systematic = pluck(results, "verdict").count(SYSTEMATIC)
        row = [
            title,
            spread(held_out, ".1%"),
            spread(control, ".1%"),
            f"{n_meeting} of {len(results)}",
            spread(ratios, ratio_format),
            _format_cosines(pluck(results, "cosine")),
            _format_cosines(pluck(results, "control_cosine")),
        ]
        table.append(row)
        verdicts.append(f"{n_systematic} ({title})")
        numbers[name] = {
            "held_out": fmean(held_out),
            "control": fmean(control),
            "meets": n_meeting,
            "ratio": fmean(ratios),
            "systematic": n_systematic,
        }
    remarks = [
        "Accuracy counts a row if both factors are right. The ratio is the largest at the input "
        f"of a body or branch; up to {LIMIT}, that input counts as seen.",
        "The standard network is told nothing of the factors but their labels. Two branches are "
        "also told that the outputs need no common features. One branch per factor is told as "
        f"well {seeds[0]['prior']}.",
        f"Runs of {len(seeds)} in which the gradients' verdict is systematic: "
        f"{', '.join(verdicts)}.",
    ]
    return Findings(table, remarks, numbers)


def _format_cosines(estimates: Sequence[Numbers | None]) -> str:
    """Summarise the cosines that are resolved, and say how many that is unless it is all."""
    values = []
    for estimate in estimates:
        if estimate and estimate["resolved"] and estimate["value"] is not None:
            values.append(estimate["value"])
    if not values:
        return "not resolved"
    if len(values) < len(estimates):
        return f"{spread(values)} ({len(values)} resolved)"
    return spread(values)


def draw(seeds: Sequence[Numbers]) -> Figure:
    bars = [("held_out", drawing.RED, -0.19), ("control", drawing.BLUE, 0.19)]
    figure = Figure(figsize=(9, 3), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for y, name in enumerate(_MODELS):
        results = [seed["models"][name] for seed in seeds]
        for part, colour, offset in bars:
            values = [result["accuracy"][part] for result in results]
            label = part.replace("_", "-") if y == 0 else None  # each appears once in the legend
            left.barh(y + offset, fmean(values), 0.36, color=colour, label=label)
            left.plot(values, [y + offset] * len(results), "k|", markersize=6)
        right.plot(pluck(results, "ratio"), [y] * len(results), "ko", alpha=0.5)
    left.set_yticks(range(len(_MODELS)), list(_MODELS.values()))
    left.set(xlabel="both factors right (a mark per seed)", xlim=(0, 1.02))
    left.xaxis.set_major_formatter(PercentFormatter(1))
    left.invert_yaxis()

    right.axvline(LIMIT, color="#555555", linestyle=":", label=f"seen up to {LIMIT}")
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
    settings={
        "quick": Setting(steps=100, layers=2, width=32, samples=256),
        "paper": Setting(steps=500, layers=5, width=128, samples=1024),
    },
    load=partial(data_sets.load, "onehot"),
    run=run,
    findings=findings,
    draw=draw,
)
FASHION = Study(
    settings={
        "quick": ImageSetting(steps=300, layers=2, width=32, samples=2048, side=7),
        "paper": ImageSetting(steps=2000, layers=2, width=128, samples=2048),
    },
    load=partial(data_sets.load, "fashion"),
    run=run,
    findings=findings,
    draw=draw,
)
