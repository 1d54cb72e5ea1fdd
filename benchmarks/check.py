"""Is what `gradgap check` says true, and how long does it take?

    python benchmarks/check.py planted   # generated tables with a known truth
    python benchmarks/check.py shifts    # false alarms of the shifts, on random splits
    python benchmarks/check.py real      # the public data sets, as a user would run them
    python benchmarks/check.py scaling   # diamonds, and ten times diamonds

All but the first need --data: a folder with tables/, scan/, cogs/ and omniglot/.
docs/research/check-results.md has the results. Needs Linux or macOS.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np

import gradgap
from gradgap._check.options import Options
from gradgap._check.problem import Problem
from gradgap._check.shifts import find_shifts
from gradgap._check.splitting import cluster_ids
from gradgap._check.user_data import read_user_data

import planted

DIAMONDS = ["--target", "price", "--factors", "cut,color"]


def planted_truths(arguments, _scratch):
    """Count how often the finding is right, on generated tables with a known truth."""
    print("| planted | target | right | otherwise | boosting is right | a column is named |")
    print("|---|---|---|---|---|---|")
    for truth in arguments.only or planted.TRUTHS:
        hold_out, right_finding = planted.TRUTHS[truth]
        for task in planted.tasks_of(truth):
            results = []
            for seed in arguments.seeds or range(10):
                table = planted.table(truth, task, seed, arguments.rows)
                results.append(gradgap.check(table, target="y", hold_out=hold_out, seed=seed))
            findings = Counter(result.finding for result in results)
            right = findings.pop(right_finding, 0)
            by_boosting = sum(result.boosting["finding"] == right_finding for result in results)
            named = Counter(shift["column"] for result in results for shift in result.shifts)
            cells = (
                truth,
                task,
                f"{right} of {len(results)}",
                dict(findings),
                by_boosting,
                dict(named),
            )
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def false_shifts(arguments, _scratch):
    """Count the random splits in which any column is said to have shifted. Nothing is trained."""
    tables = arguments.data / "tables"
    cases = {
        "generated": Options(planted.table("neither", "regression", 0), target="y"),
        "penguins": Options(tables / "penguins_raw.csv", target="Sex"),
        "adult": Options(tables / "adult.data.gz", header=False, target="column15"),
        "bikes": Options(tables / "bike_hours.csv.gz", target="cnt"),
    }
    seeds = arguments.seeds or range(100)
    for name, options in cases.items():
        problem = Problem.of(read_user_data(options), options.target, options)
        clusters = cluster_ids(problem.user_data, problem.usable)
        for rows in (300, len(problem.usable.rows)):
            named = 0
            for seed in seeds:
                drawn = np.random.default_rng(seed).permutation(problem.usable.rows)[:rows]
                held_out, seen = np.split(drawn, [rows // 5])
                fields, columns = problem.user_data.fields, problem.compared_columns
                named += bool(
                    find_shifts(fields, columns, options.target, seen, held_out, clusters)
                )
            print(f"{name}, {rows:,} rows: {named} of {len(seeds)}", flush=True)


def real_data(arguments, scratch):
    """Check each public data set from the command line, and time it."""
    tables = arguments.data / "tables"
    jump = arguments.data / "scan/add_prim_split"
    cogs = arguments.data / "cogs"
    with zipfile.ZipFile(arguments.data / "omniglot/images_background_small1.zip") as archive:
        archive.extractall(scratch / "omniglot")
    cases = {
        "penguins": [
            *(tables / "penguins_raw.csv", "--target", "Sex", "--factors", "Species,Island"),
            *("--hold-out", "Species=Adelie,Island=Dream"),
        ],
        "adult": [
            *(tables / "adult.data.gz", "--no-header"),
            *("--target", "column15", "--factors", "column9,column10"),
        ],
        "bikes": [tables / "bike_hours.csv.gz", "--target", "cnt", "--hold-out", "yr=1"],
        "diamonds": [tables / "diamonds.csv.gz", *DIAMONDS],
        "omniglot": [scratch / "omniglot", "--factors", "alphabet,character"],
        "scan": [
            jump / "tasks_train_addprim_jump.txt.gz",
            *("--held-out", jump / "tasks_test_addprim_jump.txt.gz"),
        ],
        "cogs": [cogs / "train.tsv.gz", "--held-out", cogs / "gen.tsv.gz"],
    }
    for name in arguments.only or cases:
        result, seconds, peak = command("check", *cases[name], "--out", scratch / f"{name}-run")
        scores = result["scores"][0]
        boosting = result["boosting"] and result["boosting"]["finding"]
        numbers = ("control", "held_out", "model_on_half", "twin_on_half")
        print(
            f"{name}: {result['headline']}; boosting {boosting}; {scores['measure']}",
            *(f"{key} {scores[key]:.4g}," for key in numbers),
            f"{seconds:.0f} s, {peak:,.0f} MiB",
            flush=True,
        )


def scaling(arguments, scratch):
    """Compare each command's time and memory on diamonds with those on ten copies of it."""
    diamonds = gzip.decompress((arguments.data / "tables/diamonds.csv.gz").read_bytes())
    header, *rows = diamonds.splitlines(keepends=True)
    small = scratch / "once.csv"
    large = scratch / "ten-times.csv"
    small.write_bytes(diamonds)
    large.write_bytes(header + b"".join(rows) * 10)
    print(
        "| command | seconds | × 10 | ratio | MiB | × 10 | ratio |\n|---|---|---|---|---|---|---|"
    )
    for words in (["split"], ["check", "--dry-run"], ["check"]):
        name = "".join(words)
        _, time_1, peak_1 = command(*words, small, *DIAMONDS, "--out", scratch / f"{name}-1")
        _, time_10, peak_10 = command(*words, large, *DIAMONDS, "--out", scratch / f"{name}-10")
        print(
            f"| {' '.join(words)} | {time_1:.1f} | {time_10:.1f} | {time_10 / time_1:.1f} "
            f"| {peak_1:,.0f} | {peak_10:,.0f} | {peak_10 / peak_1:.1f} |",
            flush=True,
        )


def command(*words):
    """Run gradgap in a fresh process. Return its JSON result, its seconds and its peak MiB."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "gradgap", *map(str, words), "--json"]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(line)} failed")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return json.loads(output), time.perf_counter() - start, peak


STUDIES = {
    "planted": planted_truths,
    "shifts": false_shifts,
    "real": real_data,
    "scaling": scaling,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--rows", type=int, default=6000, help="of a generated table")
    parser.add_argument("--only", nargs="+", help="these tasks or data sets")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        STUDIES[given.study](given, Path(folder))
