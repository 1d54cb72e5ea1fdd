"""A sum of two factors' values. Does the blind spot name the pairs that descent will get wrong?"""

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

from gradgap import implicit_bias as ib
from gradgap._paper.experiments import drawing
from gradgap._paper.studies.bias import no_data
from gradgap._paper.studies.study import Findings, Numbers, Report, Study, rounded
from gradgap._training.loop import train

LEVELS, SEEN, PARTS = 12, 30, (1, 2, 3, 4)
WRONG = 1e-6
"""A larger error is a failure. The targets have no noise, and a variance of 2."""

_Pair = tuple[int, int]


@dataclass(frozen=True)
class Setting:
    repeats: int = 3
    """Splits per seed and number of parts. Each draws its own pairs, values and first weights."""
    steps: int = 4000


def run(setting: Setting, seed: int, _data: None, report: Report) -> Numbers:
    rng, splits = np.random.default_rng(seed), []
    for _, parts in product(range(setting.repeats), PARTS):
        splits.append({"parts": parts, **learn(seen_pairs(parts, rng), setting.steps)})
        report(len(splits) / (setting.repeats * len(PARTS)))
    return {"splits": splits}


def seen_pairs(parts: int, rng: np.random.Generator) -> list[_Pair]:
    """The edges of a graph on both factors' levels, which falls into that many equal parts.

    A random tree holds each part together. Further pairs within parts give all splits one size.
    """
    size = LEVELS // parts
    within = [(a, b) for a, b in product(range(LEVELS), repeat=2) if a // size == b // size]
    tree: list[_Pair] = []
    others: list[_Pair] = []
    part_of = np.arange(2 * LEVELS)
    for a, b in (within[place] for place in rng.permutation(len(within))):
        (others if part_of[a] == part_of[LEVELS + b] else tree).append((a, b))
        part_of[part_of == part_of[a]] = part_of[LEVELS + b]
    others = [others[place] for place in rng.permutation(len(others))]
    return sorted((tree + others)[:SEEN])


def learn(seen: Sequence[_Pair], steps: int) -> Numbers:
    """Both kinds of blind spot are taken before the first step."""
    unseen = [pair for pair in product(range(LEVELS), repeat=2) if pair not in seen]
    values = torch.randn(2 * LEVELS, 1, dtype=torch.float64)
    x, held_x = (
        nn.functional.one_hot(torch.tensor(pairs), LEVELS).flatten(1).double()
        for pairs in (seen, unseen)
    )
    rows, held_out = (x, x @ values), (held_x, held_x @ values)
    model = nn.Linear(2 * LEVELS, 1, bias=False).double()
    shares = ib.linear_blind_spot(x, held_x)
    spot = ib.blind_spot(model, _loss, train=rows, held_out=held_out)

    # Nine tenths of the step at which descent would diverge.
    step_size = 0.9 * len(x) / float(torch.linalg.matrix_norm(x, 2)) ** 2
    optimizer = torch.optim.SGD(model.parameters(), step_size)
    train(model, _loss, optimizer, repeat(rows, steps))
    with torch.no_grad():
        fit, errors = ((model(inputs) - y).abs().flatten() for inputs, y in (rows, held_out))
    return {
        "blind_spot": rounded(spot.held_out),
        "train_error": rounded(float(fit.max())),
        "places": [a * LEVELS + b for a, b in unseen],
        "shares": [rounded(share) for share in shares.tolist()],
        "errors": [rounded(error) for error in errors.tolist()],
    }


def _loss(model: nn.Module, batch: Sequence[torch.Tensor]) -> torch.Tensor:
    return nn.functional.mse_loss(model(batch[0]), batch[1])


def tally(splits: Sequence[Numbers]) -> Numbers:
    """A pair is named if any of it lies in the blind spot."""
    pairs = [pair for s in splits for pair in zip(s["shares"], s["errors"], strict=True)]
    named = [error for share, error in pairs if share > 0]
    others = [error for share, error in pairs if share == 0]
    spots = [split["blind_spot"] for split in splits]
    return {
        "pairs": len(pairs),
        "named": len(named),
        "named_failed": sum(error > WRONG for error in named),
        "others_failed": sum(error > WRONG for error in others),
        "named_rms_error": math.sqrt(fmean(error**2 for error in named)) if named else None,
        "named_least_error": min(named, default=None),
        "others_largest_error": max(others),
        "train_error": max(split["train_error"] for split in splits),
        "blind_spot": {"mean": fmean(spots), "least": min(spots), "most": max(spots)},
    }


def findings(seeds: Sequence[Numbers]) -> Findings:
    splits = [split for seed in seeds for split in seed["splits"]]
    tallies = {parts: tally([s for s in splits if s["parts"] == parts]) for parts in PARTS}
    table = [("parts", "named: fail", "RMS error", "others: fail", "largest error", "blind_spot")]
    for parts, each in tallies.items():
        table.append(
            (
                str(parts),
                f"{each['named_failed']:,} of {each['named']:,}",
                f"{each['named_rms_error']:.2f}" if each["named"] else "-",
                f"{each['others_failed']:,} of {each['pairs'] - each['named']:,}",
                f"{each['others_largest_error']:.1e}",
                "{mean:.1%} ({least:.2%} to {most:.1%})".format(**each["blind_spot"]),
            )
        )
    whole = tally(splits)
    remarks = [
        "Named: held-out pairs with a linear_blind_spot above 0, before any training. A pair fails "
        f"if its error after descent is above {WRONG:g}. The least error of a named pair is "
        f"{whole['named_least_error']:.1e}, and the largest of a training pair is "
        f"{whole['train_error']:.1e}.",
        "blind_spot is the layer's at its start: the mean over splits, and their range.",
    ]
    numbers = {"all": whole, "parts": [{"parts": n, **each} for n, each in tallies.items()]}
    return Findings(table, remarks, numbers)


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    splits = seeds[0]["splits"][: len(PARTS)]
    most = max(max(split["shares"]) for split in splits)
    looks = [
        ("shares", "before training", "share in the blind spot", Normalize(0, most)),
        ("errors", "after descent", "error", LogNorm(WRONG, 3, clip=True)),
    ]
    for row, (key, when, label, norm) in zip(figure.subplots(2, len(PARTS)), looks, strict=True):
        for axes, split in zip(row, splits, strict=True):
            grid = np.full((LEVELS, LEVELS), np.nan)
            grid.flat[split["places"]] = np.clip(split[key], norm.vmin, None)
            image = axes.imshow(grid, cmap="Oranges", norm=norm)
            axes.plot(*np.nonzero(np.isnan(grid))[::-1], "ko", markersize=4, label="training pair")
            parts = "connected" if split["parts"] == 1 else f"{split['parts']} parts"
            axes.set_title(f"{parts}, {when}", fontsize=10)
            axes.set(xticks=[], yticks=[], xlabel="second factor", ylabel="first factor")
        figure.colorbar(image, ax=row, label=label, shrink=0.85, pad=0.02)
    drawing.legend(figure)
    return figure


STUDY = Study({"quick": Setting(repeats=1), "paper": Setting()}, no_data, run, findings, draw)
