"""Are gradgap's verdicts, claims and intervals honest?

    python benchmarks/calibration.py [--runs 50] [--only PATTERN] [--jobs 2] [--sketch LENGTH]

A run trains a two-layer network on 20,000 images of Fashion-MNIST × 10 colours at 7×7, with the
paper's optimizer and length. One Monitor per setting watches it, with default options. Exact values
come from float64 autograd over the whole data sets, and the true drop from all 40,000 other images.
A setting is a row of the tables, and `--only` picks rows by name. docs/research/measurements.md has
the results.
"""

import argparse
import copy
import math
import re
import sys
import zlib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import gradgap
from gradgap._paper.data import fashion
from gradgap._session.consumers import gram as gram_module
from gradgap._stats import conclusions, estimates, pooling
from gradgap._training.colours import draw_colours, paint

TRAIN_ROWS = 20_000
WINDOW = conclusions.WINDOW

SOURCES, GROUPS = [15_000, 4000, 900, 84, 16], [500, 300, 150, 34, 16]
"""Their rows. The small ones are drawn whole."""
MISLEADING = "1"

RARER = 3
"""Settings whose cosines are not compared with exact ones probe this many times less often."""


@dataclass(frozen=True)
class Setting:
    held_out: int
    control: int
    shifted: float = 0.0
    """The share of held-out rows that have an unseen pair."""
    cluster: tuple[int, int] = (1, 1)
    """The least and the most rows made from one source image."""
    declared: bool = True
    """Whether gradgap is told of the clusters."""
    network: str = "plain"
    """Or "BatchNorm", or "misled", whose second source has shuffled labels."""
    parts: bool = False
    """Whether there are sources, groups and layers."""
    metric: bool = False


SIZES = [(1000, 1000), (5000, 300), (2000, 64)]
SETTINGS = {
    **{f"no shift, {h} / {c}": Setting(h, c) for h, c in SIZES},
    "no shift, clusters of 10, 1000 / 1000": Setting(1000, 1000, cluster=(10, 10)),
    "no shift, clusters of 1 to 20, 3000 / 500": Setting(3000, 500, cluster=(1, 20)),
    "no shift, clusters of 10 left undeclared": Setting(1000, 1000, 0, (10, 10), declared=False),
    **{f"full shift, {h} / {c}": Setting(h, c, 1.0) for h, c in SIZES},
    **{f"a tenth shifted, {h} / {c}": Setting(h, c, 0.1) for h, c in SIZES},
    "no shift, accuracy, 1000 / 1000": Setting(1000, 1000, metric=True),
    "no shift, accuracy, clusters of 10": Setting(1000, 1000, cluster=(10, 10), metric=True),
    "a tenth shifted, accuracy, 1000 / 1000": Setting(1000, 1000, 0.1, metric=True),
    "no shift, BatchNorm, 1000 / 1000": Setting(1000, 1000, network="BatchNorm"),
    "no shift, BatchNorm, 2000 / 64": Setting(2000, 64, network="BatchNorm"),
    "full shift, BatchNorm, 1000 / 1000": Setting(1000, 1000, 1.0, network="BatchNorm"),
    "no shift, parts": Setting(1000, 1000, parts=True),
    "no shift, parts, accuracy, BatchNorm": Setting(
        1000, 1000, network="BatchNorm", parts=True, metric=True
    ),
    "a misleading source, parts": Setting(1000, 1000, network="misled", parts=True),
}


@cache
def small_fashion(folder):
    """The 60,000 training images at 7×7 in [−0.5, 0.5], and their classes."""
    images, classes = (array[:60_000] for array in fashion.read(folder))
    blocks = images.reshape(-1, 7, 4, 7, 4)
    return blocks.mean((2, 4), dtype=np.float32).reshape(-1, 49) / 255 - 0.5, classes


def make_rows(folder, sources, rows, rng, shifted=0.0, cluster=(1, 1)):
    """Coloured images, and the source of each. A cluster's rows differ in colour and noise."""
    grey, classes = small_fashion(folder)
    ids = np.repeat(sources, rng.integers(cluster[0], cluster[1] + 1, len(sources)))[:rows]
    colours = draw_colours(classes[ids], rng.permutation(rows) < shifted * rows, rng)
    pixels = grey[ids]
    if cluster != (1, 1):
        pixels = pixels + 0.05 * rng.standard_normal(pixels.shape, dtype=np.float32)
    columns = paint(pixels, colours).reshape(rows, -1), classes[ids], colours
    return tuple(map(torch.from_numpy, columns)), ids


def loss_fn(model, batch):
    x, item, colour = batch
    logits = model(x)
    return F.cross_entropy(logits[:, :10], item) + F.cross_entropy(logits[:, 10:], colour)


def correct(model, batch):
    x, item, colour = batch
    logits = model(x)
    return (logits[:, :10].argmax(1) == item) & (logits[:, 10:].argmax(1) == colour)


def exact_gradient(model, data):
    model = copy.deepcopy(model).double()
    loss = loss_fn(model, (data[0].double(), *data[1:]))
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])


def full_drops(model, folder, images, rng):
    """The true drop of a full shift in the loss and in accuracy, by whether it is the metric."""
    model = copy.deepcopy(model).eval()
    seen, unseen = (make_rows(folder, images, len(images), rng, share)[0] for share in (0, 1))
    with torch.no_grad():
        loss = loss_fn(model, unseen) - loss_fn(model, seen)
        accuracy = correct(model, seen).float().mean() - correct(model, unseen).float().mean()
    return {False: loss.item(), True: accuracy.item()}


def in_parts(data, sizes):
    parts = zip(*(column.split(sizes) for column in data), strict=True)
    return {str(number): part for number, part in enumerate(parts)}


class Watched(NamedTuple):
    run: gradgap.Run
    exact: list
    """At each probe, the exact Gram matrix of g, h and c. Empty where it is not compared."""
    drop: float
    """The true drop at the end."""
    look: gradgap.Measurement | None
    """With parts, what `measure` says at the end."""


def watch(seed, names, steps, every, folder=None):
    """Train once, for settings that share their network."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    sources = rng.permutation(60_000)
    train, _ = make_rows(folder, sources[:TRAIN_ROWS], TRAIN_ROWS, rng)
    network = SETTINGS[names[0]].network
    if network == "misled":
        _, items, _ = in_parts(train, SOURCES)[MISLEADING]
        items.copy_(items[torch.randperm(len(items))])
    norm = nn.BatchNorm1d(64) if network == "BatchNorm" else nn.Identity()
    model = nn.Sequential(nn.Linear(147, 64), norm, nn.ReLU(), nn.Linear(64, 20))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    monitors, options, columns, exact = {}, {}, {}, defaultdict(list)
    for name in names:
        # A generator of its own, so that a row is the same whichever others run beside it.
        own = np.random.default_rng([seed, zlib.crc32(name.encode())])
        setting = SETTINGS[name]
        first, second = np.array_split(own.permutation(sources[TRAIN_ROWS:]), 2)
        made = [
            make_rows(folder, first, setting.held_out, own, setting.shifted, setting.cluster),
            make_rows(folder, second, setting.control, own, 0.0, setting.cluster),
        ]
        held_out, control = [data for data, _ in made]
        if network == "plain" and not setting.parts and not setting.metric:
            columns[name] = held_out, control
        if setting.cluster != (1, 1) and setting.declared:
            held_out, control = (gradgap.Clustered(data, ids) for data, ids in made)
        options[name] = {"control": control, "seed": int(own.integers(2**31))}
        if setting.parts:
            options[name]["train"] = in_parts(train, SOURCES)
            options[name]["held_out"] = in_parts(held_out, GROUPS)
        else:  # a short layer would not be sketched
            options[name] |= {"train": train, "held_out": held_out, "layers": 0}
        if setting.metric:
            options[name]["metric"] = correct
        rarity = 1 if name in columns else RARER
        monitors[name] = gradgap.Monitor(model, loss_fn, every=rarity * every, **options[name])

    for step in range(steps + 1):
        if step:
            rows = torch.randint(TRAIN_ROWS, (256,))
            optimizer.zero_grad()
            loss_fn(model, [column[rows] for column in train]).backward()
            optimizer.step()
            for monitor in monitors.values():
                monitor.step()
        if columns and (step % every == 0 or step == steps):
            g = exact_gradient(model, train)
            for name, others in columns.items():
                vectors = torch.stack([g, *(exact_gradient(model, d) for d in others)])
                exact[name].append((vectors @ vectors.T).numpy())

    drops, watched = full_drops(model, folder, sources[TRAIN_ROWS:], rng), {}
    for name, monitor in monitors.items():
        monitor.close()
        setting = SETTINGS[name]
        look = gradgap.measure(model, loss_fn, **options[name]) if setting.parts else None
        drop = setting.shifted * drops[setting.metric]
        watched[name] = Watched(monitor.run, exact[name], drop, look)
    return watched


def score(watched, setting):
    """Per figure, a list of yes-or-no outcomes from one run."""
    run, outcomes = watched.run, defaultdict(list)

    def judge(figure, estimate, truth):
        outcomes[f"{figure}: resolved"].append(estimate.resolved)
        if estimate.resolved:
            outcomes[f"{figure}: covered"].append(estimate.low <= truth <= estimate.high)

    looks = [watched.look] if watched.look else []
    for scope, results in {"probe": run.probes, "run": [run], "measure": looks}.items():
        for result in results:
            for claim, made in claims(result, setting).items():
                outcomes[f"{scope}: {claim}"].append(made)
    outcomes["probe: plain says biased"] = [probe.plain.biased for probe in run.probes]
    judge("run drop", run.drop, watched.drop)
    if not setting.shifted:
        for probe in run.probes:
            judge("probe drop", probe.drop, 0.0)
    if watched.exact:
        judge_gradients(judge, run, watched.exact)
    return dict(outcomes)


def claims(result, setting):
    """Whether a probe or a run makes each claim. With no shift, all are false."""
    made = {"systematic": result.verdict == "systematic", "a drop": result.drop.low > 0}
    if not setting.parts:
        return made
    harming = {name for name, source in result.sources.items() if source.effect == "harms"}
    if setting.network == "misled":
        made["the misleading source harms"] = MISLEADING in harming
        harming.discard(MISLEADING)
    return made | {
        "a sound source harms": bool(harming),
        "a layer is lower": any(layer.lower for layer in result.layers.values()),
        "a group is worse": any(group.worse for group in result.groups.values()),
        "a group differs": any(group.verdict == "systematic" for group in result.groups.values()),
    }


def judge_gradients(judge, run, exact):
    evidences = run._evidence
    exact_of = dict(zip(evidences, exact, strict=True))

    def judge_cosines(scope, cosines, gram):
        for other, name in [(1, "cosine"), (2, "control cosine")]:
            truth = gram[0, other] / math.sqrt(gram[0, 0] * gram[other, other])
            judge(f"{scope} {name}", cosines[other - 1], truth)

    def pooled(span):
        # The target of a pooled cosine weighs the exact gradients as pooling weighs the sampled.
        scales = {each: pooling.scales(each) for each in pooling.usable(evidences[span])}
        return sum(exact_of[each] * np.outer(scale, scale) for each, scale in scales.items())

    for probe, gram in zip(run.probes, exact, strict=True):
        judge_cosines("probe", (probe.cosine, probe.control_cosine), gram)
        (gg, gh), hh = gram[0, :2], gram[1, 1]
        n, m = probe.rows["train"], probe.rows["held_out"]
        uddr_all = (n * gh + m * hh) / abs(n * gg + m * gh)
        judge("probe uddr_train", probe.uddr_train, gh / gg)
        judge("probe uddr_all", probe.uddr_all, uddr_all)
        judge("probe gap", probe.gap, uddr_all - gh / gg)
    # Windows that do not overlap, counted back from the end: late ones are the hardest.
    for stop in range(len(exact), WINDOW - 1, -WINDOW):
        span = slice(stop - WINDOW, stop)
        judge_cosines("window", estimates.cosines(pooling.pool(evidences[span])), pooled(span))
    judge_cosines("run", (run.cosine, run.control_cosine), pooled(slice(1, None)))


def one_run(seed, names, sketch=None, **options):
    """``sketch`` treats the network as a large one, with sketches of that length."""
    large = {"MOST_WHOLE_BYTES": 0, "sketch_length": lambda *_: sketch}
    with mock.patch.multiple(gram_module, **large) if sketch else nullcontext():
        watched = {}
        for network in dict.fromkeys(SETTINGS[name].network for name in names):
            alike = [name for name in names if SETTINGS[name].network == network]
            watched |= watch(seed, alike, **options)
    return {name: score(watched[name], SETTINGS[name]) for name in names}


def share(runs, figure):
    """The share of yes, and its standard error. Outcomes within a run are not independent."""
    yes = np.array([sum(run.get(figure, [])) for run in runs])
    total = np.array([len(run.get(figure, [])) for run in runs])
    if not total.sum():
        return math.nan, math.nan
    mean = yes.sum() / total.sum()
    return mean, math.sqrt(((yes - mean * total) ** 2).sum()) / total.sum()


def print_tables(results):
    def table(title, figures, cell):
        """Of the settings that have any of these figures."""
        print(f"\n{title}\n\n| held-out / control rows | {' | '.join(figures)} |")
        print("|---" * (len(figures) + 1) + "|")
        for name in results[0]:
            runs = [result[name] for result in results]
            cells = [cell(runs, figure) for figure in figures]
            if any(cells):
                print(f"| {name} | {' | '.join(cells)} |")

    def with_error(runs, figure):
        if figure not in runs[0]:
            return ""
        return "{:.1f} ± {:.1f}".format(*(100 * value for value in share(runs, figure)))

    def resolved_and_covered(runs, figure):
        if f"{figure}: resolved" not in runs[0]:
            return ""
        resolved, covered = (
            share(runs, f"{figure}: {part}")[0] for part in ("resolved", "covered")
        )
        count = sum(len(run.get(f"{figure}: covered", [])) for run in runs)
        return f"{100 * resolved:.0f} / {100 * covered:.1f} ({count})"

    verdicts = ["probe: systematic", "run: systematic", "probe: plain says biased"]
    table(f"Verdicts over {len(results)} runs, in % ± standard error", verdicts, with_error)
    table("Clear drops, in % ± standard error", ["probe: a drop", "run: a drop"], with_error)
    drops = ["probe drop", "run drop"]
    table("Drops: % resolved / % of those that cover (their number)", drops, resolved_and_covered)
    parts = ["a sound source harms", "the misleading source harms", "a layer is lower"]
    parts += ["a group is worse", "a group differs"]
    for scope in ("probe", "run", "measure"):
        figures = [f"{scope}: {claim}" for claim in parts]
        table(f"Claims on parts, per {scope}, in % ± standard error", figures, with_error)
    scopes = ["probe", "window", "run"]
    cosines = [f"{scope} {name}" for name in ("cosine", "control cosine") for scope in scopes]
    table(
        "Cosines: % resolved / % of those that cover (their number)", cosines, resolved_and_covered
    )
    others = ["probe uddr_train", "probe uddr_all", "probe gap"]
    table(
        "Efficiencies: % resolved / % of those that cover (their number)",
        others,
        resolved_and_covered,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--every", type=int, default=200)
    parser.add_argument("--only", default="", help="a pattern that names the settings to run")
    parser.add_argument(
        "--sketch", type=int, choices=[2**n for n in range(4, 16)], metavar="LENGTH"
    )
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--data-dir", type=Path)
    args = parser.parse_args()
    try:
        fashion.read(args.data_dir)
    except gradgap.GradgapError as error:
        parser.error(str(error))

    names = [name for name in SETTINGS if re.search(args.only, name)]
    if not names:
        parser.error(f"--only fits none of the settings: {'; '.join(SETTINGS)}")
    options = {"steps": args.steps, "every": args.every, "sketch": args.sketch}
    job = partial(one_run, names=names, folder=args.data_dir, **options)
    seeds, results = range(args.first_seed, args.first_seed + args.runs), []
    with ProcessPoolExecutor(args.jobs, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        for result in pool.map(job, seeds):
            results.append(result)
            print(f"\r{len(results)} of {args.runs} runs", end="", file=sys.stderr)
    print_tables(results)


if __name__ == "__main__":
    main()
