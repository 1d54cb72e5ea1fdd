"""How do our splits of SCAN compare with the published ones, by our measure of divergence?

    python benchmarks/divergence.py DATA_DIR [--seeds 3]
    python benchmarks/divergence.py --sizes

DATA_DIR holds SCAN's simple split and its three MCD splits. Our rows give the lowest and the
highest value over the seeds, and the mean processor time. With --sizes, it times the rules on
generated data instead. docs/research/splits.md has the results.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

from gradgap import GradgapWarning, splits
from gradgap._paper.data import scan

PUBLISHED = ("simple", "mcd1", "mcd2", "mcd3")


def sequences(pairs):
    return splits.Sequences(*zip(*pairs, strict=True))


def format_range(values, form):
    low = format(min(values), form)
    high = format(max(values), form)
    if low == high:
        return low
    return f"{low}–{high}"


def print_row(name, train, held_out, atom, compound, seconds=""):
    """Print a row of the table. Each of the four columns of numbers has a value per seed."""
    cells = [
        format_range(train, ","),
        format_range(held_out, ","),
        format_range(atom, ".5f"),
        format_range(compound, ".4f"),
    ]
    print(f"| {name} | {' | '.join(cells)} | {seconds} |", flush=True)


def run_rule(name, rule, data, seeds, **options):
    """Split the data with one of our rules for each seed, and print the row of results."""
    start = time.process_time()
    results = [rule(data, seed=seed, **options) for seed in range(seeds)]
    print_row(
        name,
        [len(split.train) for split in results],
        [len(split.held_out) for split in results],
        [split.atom_divergence for split in results],
        [split.compound_divergence for split in results],
        f"{(time.process_time() - start) / seeds:.1f}",
    )


def compare(data_dir, seeds):
    warnings.filterwarnings("ignore", "Left out .* beyond the shares", GradgapWarning)
    files = {name: scan.read(data_dir, name) for name in PUBLISHED}
    print("| split | train | held-out | atom | compound | seconds |")
    print("|---|---|---|---|---|---|")
    atoms = {}
    for name, pairs in files.items():
        found = splits.divergence(sequences(pairs.train), sequences(pairs.test))
        atoms[name] = found.atom
        sizes = [len(pairs.train)], [len(pairs.test)]
        print_row(f"published: {name}", *sizes, [found.atom], [found.compound])

    data = sequences([*files["simple"].train, *files["simple"].test])
    rows = len(data.source)
    mcd = files["mcd1"]
    sizes = {"share": len(mcd.test) / rows, "train_share": len(mcd.train) / rows}
    bound = {"atom_divergence": min(atoms[name] for name in PUBLISHED[1:])}
    run_rule("ours: random", splits.random, data, seeds)
    for name, options in {
        "defaults": {},
        "their least atom divergence": bound,
        "their sizes": sizes,
        "their sizes and least atom divergence": sizes | bound,
    }.items():
        run_rule(f"ours: {name}", splits.max_divergence, data, seeds, **options)


def time_sizes():
    rng = np.random.default_rng(0)

    def labels(levels):
        return lambda rows: rng.integers(0, levels, (rows, 2))

    def tokens(rows):
        return splits.Sequences(rng.integers(0, 20, (rows, 8)), rng.integers(0, 20, (rows, 8)))

    print("| data | rule | rows | seconds |")
    print("|---|---|---|---|")
    for name, make, rows, rule in [
        ("10 × 10 levels", labels(10), 500_000, splits.automatic),
        ("10 × 10 levels", labels(10), 500_000, splits.max_divergence),
        ("10,000 × 10,000 levels", labels(10_000), 500_000, splits.automatic),
        ("16 tokens a row", tokens, 100_000, splits.max_divergence),
    ]:
        seconds = []
        for data in map(make, (rows, 10 * rows)):
            start = time.process_time()
            rule(data)
            seconds.append(f"{time.process_time() - start:.1f}")
        cells = name, rule.__name__, f"{rows:,} → {10 * rows:,}", " → ".join(seconds)
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("data_dir", type=Path, nargs="?")
    choice.add_argument("--sizes", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if args.sizes:
        time_sizes()
    else:
        compare(args.data_dir, args.seeds)


if __name__ == "__main__":
    main()
