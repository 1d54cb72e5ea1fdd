"""Does the blind spot name the held-out pairs that gradient descent will get wrong?

A linear model learns the sum of two factors' values from some pairs of their levels. Those pairs
are the edges of a graph on the levels, which falls into one or more parts. A pair that spans two
parts cannot be learned.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, repeat
from statistics import fmean

import numpy as np
import torch
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from torch import nn

from gradgap import implicit_bias
from gradgap._paper.experiments import drawing
from gradgap._paper.studies.study import (
    Findings,
    Numbers,
    OnProgress,
    Study,
    gather,
    no_data,
    pluck,
    rounded,
)
from gradgap._training.loop import train
from gradgap._training.objectives import Batch

PART_COUNTS = (1, 2, 3, 4)
MAX_ERROR = 1e-6
"""A larger error is a failure. The targets have no noise, and a variance of 2."""

_LEVELS = 12
_SEEN_PAIRS = 30

_Pair = tuple[int, int]


@dataclass(frozen=True)
class Setting:
    """The options of this study."""

    repeats: int = 3
    """The splits per seed and number of parts. Each draws its own pairs, values and weights."""
    steps: int = 4000


def run(setting: Setting, seed: int, _data: None, on_progress: OnProgress) -> Numbers:
    rng = np.random.default_rng(seed)
    part_counts = PART_COUNTS * setting.repeats
    splits = []
    for parts in part_counts:
        result = train_on_pairs(draw_seen_pairs(parts, rng), setting.steps)
        splits.append({"parts": parts, **result})
        on_progress(len(splits) / len(part_counts))
    return {"splits": splits}


def draw_seen_pairs(parts: int, rng: np.random.Generator) -> list[_Pair]:
    """Draw training pairs whose graph falls into this many equal parts.

    A random spanning tree connects each part. More pairs within parts give all splits one size.
    """
    size = _LEVELS // parts
    candidates = [(a, b) for a, b in product(range(_LEVELS), repeat=2) if a // size == b // size]
    tree: list[_Pair] = []
    others: list[_Pair] = []
    component = np.arange(2 * _LEVELS)  # the first factor's levels, and then the second's
    for index in rng.permutation(len(candidates)):
        a, b = candidates[index]
        if component[a] == component[_LEVELS + b]:
            others.append((a, b))
        else:
            tree.append((a, b))
            component[component == component[a]] = component[_LEVELS + b]
    others = [others[index] for index in rng.permutation(len(others))]
    return sorted((tree + others)[:_SEEN_PAIRS])


def train_on_pairs(seen: Sequence[_Pair], steps: int) -> Numbers:
    """Compute both kinds of blind spot, then train, and return each held-out pair's error."""
    unseen = [(a, b) for a, b in product(range(_LEVELS), repeat=2) if (a, b) not in seen]
    level_values = torch.randn(2 * _LEVELS, 1, dtype=torch.float64)
    train_x = _one_hot(seen)
    held_out_x = _one_hot(unseen)
    train_set = (train_x, train_x @ level_values)
    held_out_set = (held_out_x, held_out_x @ level_values)
    model = nn.Linear(2 * _LEVELS, 1, bias=False).double()
    shares = implicit_bias.linear_blind_spot(train_x, held_out_x)
    spot = implicit_bias.blind_spot(model, _loss, train=train_set, held_out=held_out_set)

    # This is nine tenths of the step size at which descent would diverge.
    step_size = 0.9 * len(train_x) / float(torch.linalg.matrix_norm(train_x, 2)) ** 2
    optimizer = torch.optim.SGD(model.parameters(), step_size)
    train(model, _loss, optimizer, repeat(train_set, steps))
    return {
        "blind_spot": rounded(spot.held_out),
        "train_error": rounded(max(_absolute_errors(model, train_set))),
        "places": [a * _LEVELS + b for a, b in unseen],  # indices into the flattened grid
        "shares": [rounded(share) for share in shares.tolist()],
        "errors": [rounded(error) for error in _absolute_errors(model, held_out_set)],
    }


def _one_hot(pairs: Sequence[_Pair]) -> torch.Tensor:
    return nn.functional.one_hot(torch.tensor(pairs), _LEVELS).flatten(1).double()


def _loss(model: nn.Module, batch: Batch) -> torch.Tensor:
    inputs, targets = batch
    return nn.functional.mse_loss(model(inputs), targets)


@torch.no_grad()
def _absolute_errors(model: nn.Module, batch: Batch) -> list[float]:
    inputs, targets = batch
    errors: list[float] = (model(inputs) - targets).abs().flatten().tolist()
    return errors


def _count_failures(splits: Sequence[Numbers]) -> Numbers:
    """Count the failures among the named pairs, which reach into the blind spot, and the others."""
    pairs = list(zip(gather(splits, "shares"), gather(splits, "errors"), strict=True))
    named = [error for share, error in pairs if share > 0]
    others = [error for share, error in pairs if share == 0]
    rms_error = None
    if named:
        rms_error = math.sqrt(fmean(error**2 for error in named))
    spots = pluck(splits, "blind_spot")
    return {
        "pairs": len(pairs),
        "named": len(named),
        "named_failed": sum(error > MAX_ERROR for error in named),
        "others_failed": sum(error > MAX_ERROR for error in others),
        "named_rms_error": rms_error,
        "named_least_error": min(named, default=None),
        "others_largest_error": max(others),
        "train_error": max(pluck(splits, "train_error")),
        "blind_spot": {"mean": fmean(spots), "least": min(spots), "most": max(spots)},
    }


def findings(seeds: Sequence[Numbers]) -> Findings:
    splits = gather(seeds, "splits")
    table = [("parts", "named: fail", "RMS error", "others: fail", "largest error", "blind_spot")]
    per_part_count = []
    for parts in PART_COUNTS:
        counts = _count_failures([split for split in splits if split["parts"] == parts])
        per_part_count.append({"parts": parts, **counts})
        spot = counts["blind_spot"]
        row = (
            str(parts),
            f"{counts['named_failed']:,} of {counts['named']:,}",
            f"{counts['named_rms_error']:.2f}" if counts["named"] else "-",
            f"{counts['others_failed']:,} of {counts['pairs'] - counts['named']:,}",
            f"{counts['others_largest_error']:.1e}",
            f"{spot['mean']:.1%} ({spot['least']:.2%} to {spot['most']:.1%})",
        )
        table.append(row)
    total = _count_failures(splits)
    remarks = [
        "Named: held-out pairs with a linear_blind_spot above 0, before any training. A pair fails "
        f"if its error after descent is above {MAX_ERROR:g}. The least error of a named pair is "
        f"{total['named_least_error']:.1e}, and the largest of a training pair is "
        f"{total['train_error']:.1e}.",
        "blind_spot is the layer's at its start: the mean over splits, and their range.",
    ]
    return Findings(table, remarks, {"all": total, "parts": per_part_count})


def draw(seeds: Sequence[Numbers]) -> Figure:
    splits = seeds[0]["splits"][: len(PART_COUNTS)]
    largest_share = max(gather(splits, "shares"))
    quantities = [
        ("shares", "before training", "share in the blind spot", Normalize(0, largest_share)),
        ("errors", "after descent", "error", LogNorm(MAX_ERROR, 3, clip=True)),
    ]
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    panels = figure.subplots(2, len(PART_COUNTS))
    for row, (key, when, label, norm) in zip(panels, quantities, strict=True):
        for axes, split in zip(row, splits, strict=True):
            grid = np.full((_LEVELS, _LEVELS), np.nan)
            grid.flat[split["places"]] = np.clip(split[key], norm.vmin, None)
            image = axes.imshow(grid, cmap="Oranges", norm=norm)
            first, second = np.nonzero(np.isnan(grid))
            axes.plot(second, first, "ko", markersize=4, label="training pair")
            parts = "connected" if split["parts"] == 1 else f"{split['parts']} parts"
            axes.set_title(f"{parts}, {when}", fontsize=10)
            axes.set(xticks=[], yticks=[], xlabel="second factor", ylabel="first factor")
        figure.colorbar(image, ax=row, label=label, shrink=0.85, pad=0.02)
    drawing.legend(figure)
    return figure


STUDY = Study(
    settings={"quick": Setting(repeats=1), "paper": Setting()},
    load=no_data,
    run=run,
    findings=findings,
    draw=draw,
)
