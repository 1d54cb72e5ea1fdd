"""Are gradgap's verdicts and intervals honest?

    python benchmarks/calibration.py [--runs 200] [--first-seed 1000] [--jobs 2] [--sketch LENGTH]

A run trains a two-layer network on 20,000 images of Fashion-MNIST × 10 colours at 7×7, with the
paper's optimizer and length. One Monitor per setting watches it, with default options. Exact
values come from float64 autograd over the whole data sets. docs/measurements.md has the results.
"""

import argparse
import copy
import math
import re
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import gradgap
from gradgap._data import fashion
from gradgap._data.colours import draw_colours, paint
from gradgap._probe.sums import chunk_sums
from gradgap._stats import conclusions, pooling

TRAIN_ROWS = 20_000
WINDOW = conclusions.WINDOW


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


SIZES = [(1000, 1000), (5000, 300), (2000, 64)]
SETTINGS = {
    **{f"no shift, {h} / {c}": Setting(h, c) for h, c in SIZES},
    "no shift, clusters of 10, 1000 / 1000": Setting(1000, 1000, cluster=(10, 10)),
    "no shift, clusters of 1 to 20, 3000 / 500": Setting(3000, 500, cluster=(1, 20)),
    "no shift, clusters of 10 left undeclared": Setting(1000, 1000, 0, (10, 10), declared=False),
    **{f"full shift, {h} / {c}": Setting(h, c, 1.0) for h, c in SIZES},
    **{f"a tenth shifted, {h} / {c}": Setting(h, c, 0.1) for h, c in SIZES},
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


def exact_gradient(model, data):
    model = copy.deepcopy(model).double()
    loss = loss_fn(model, (data[0].double(), *data[1:]))
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])


def watch(seed, names, steps, every, folder=None):
    """Train once. Per setting: its run, and at each probe the exact Gram matrix of g, h and c."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    sources = rng.permutation(60_000)
    train, _ = make_rows(folder, sources[:TRAIN_ROWS], TRAIN_ROWS, rng)
    model = nn.Sequential(nn.Linear(147, 64), nn.ReLU(), nn.Linear(64, 20))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    monitors, columns, exact = {}, {}, defaultdict(list)
    for name in names:
        setting = SETTINGS[name]
        first, second = np.array_split(rng.permutation(sources[TRAIN_ROWS:]), 2)
        made = [
            make_rows(folder, first, setting.held_out, rng, setting.shifted, setting.cluster),
            make_rows(folder, second, setting.control, rng, 0.0, setting.cluster),
        ]
        columns[name] = held_out, control = [data for data, _ in made]
        if setting.cluster != (1, 1) and setting.declared:
            held_out, control = (gradgap.Clustered(data, ids) for data, ids in made)
        monitors[name] = gradgap.Monitor(
            model,
            loss_fn,
            layers=0,  # a short layer would not be sketched
            train=train,
            held_out=held_out,
            control=control,
            every=every,
            seed=int(rng.integers(2**31)),
        )

    for step in range(steps + 1):
        if step:
            rows = torch.randint(TRAIN_ROWS, (256,))
            optimizer.zero_grad()
            loss_fn(model, [column[rows] for column in train]).backward()
            optimizer.step()
            for monitor in monitors.values():
                monitor.step()
        if step % every == 0:
            g = exact_gradient(model, train)
            for name in names:
                vectors = torch.stack([g, *(exact_gradient(model, d) for d in columns[name])])
                exact[name].append((vectors @ vectors.T).numpy())
    return {name: (monitors[name].run, exact[name]) for name in names}


def score(run, exact):
    """Per figure, a list of yes-or-no outcomes from one run."""
    outcomes = defaultdict(list)

    def judge(figure, estimate, truth):
        outcomes[f"{figure}: resolved"].append(estimate.resolved)
        if estimate.resolved:
            outcomes[f"{figure}: covered"].append(estimate.low <= truth <= estimate.high)

    def judge_cosines(scope, estimates, gram):
        for other, name in [(1, "cosine"), (2, "control cosine")]:
            truth = gram[0, other] / math.sqrt(gram[0, 0] * gram[other, other])
            judge(f"{scope} {name}", estimates[other - 1], truth)

    evidences = run._evidence

    def pooled(span):
        # The target of a pooled cosine weighs the exact gradients as pooling weighs the sampled.
        scales = [pooling.scales(evidence) for evidence in evidences[span]]
        return sum(gram * np.outer(s, s) for gram, s in zip(exact[span], scales, strict=True))

    outcomes["run: systematic"].append(run.verdict == "systematic")
    for probe, gram in zip(run.probes, exact, strict=True):
        outcomes["probe: systematic"].append(probe.verdict == "systematic")
        outcomes["probe: plain says biased"].append(probe.plain.biased)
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
        judge_cosines("window", conclusions._cosines(pooling.pool(evidences[span])), pooled(span))
    judge_cosines("run", (run.cosine, run.control_cosine), pooled(slice(None)))
    return dict(outcomes)


def one_run(seed, sketch=None, **options):
    """``sketch`` treats the network as a large one, with sketches of that length."""
    large = {"MOST_WHOLE_BYTES": 0, "sketch_length": lambda *_: sketch}
    with mock.patch.multiple(chunk_sums, **large) if sketch else nullcontext():
        return {name: score(*watched) for name, watched in watch(seed, **options).items()}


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
        print(f"\n{title}\n\n| held-out / control rows | {' | '.join(figures)} |")
        print("|---" * (len(figures) + 1) + "|")
        for name in results[0]:
            runs = [result[name] for result in results]
            print(f"| {name} | {' | '.join(cell(runs, figure) for figure in figures)} |")

    def with_error(runs, figure):
        return "{:.1f} ± {:.1f}".format(*(100 * value for value in share(runs, figure)))

    def resolved_and_covered(runs, figure):
        resolved, covered = (
            share(runs, f"{figure}: {part}")[0] for part in ("resolved", "covered")
        )
        count = sum(len(run.get(f"{figure}: covered", [])) for run in runs)
        return f"{100 * resolved:.0f} / {100 * covered:.1f} ({count})"

    verdicts = ["probe: systematic", "run: systematic", "probe: plain says biased"]
    table(f"Verdicts over {len(results)} runs, in % ± standard error", verdicts, with_error)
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
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--every", type=int, default=100)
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
