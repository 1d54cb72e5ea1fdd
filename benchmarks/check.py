"""Is what `gradgap check` says true, and how long does it take?

    python benchmarks/check.py planted   # generated tables with a known truth
    python benchmarks/check.py random    # false alarms on random splits of diamonds
    python benchmarks/check.py real      # the public data sets, as a user would run them
    python benchmarks/check.py scaling   # diamonds, and ten times diamonds

All but the first need --data: a folder with tables/, scan/, cogs/ and omniglot/. docs/check.md has
the results. Needs Linux or macOS.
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

from gradgap._check.options import Options

import planted

DIAMONDS = ["--target", "price", "--factors", "cut,color"]


def check(options, out):
    """Run a check in this process, and return its JSON result."""
    # Imported late, since a child process's peak memory is never below what its parent held.
    from gradgap._check.check import check

    return check(options, out).to_dict()


def planted_truths(arguments, scratch):
    """Count how often the finding is right, on generated tables with a known truth."""
    held_out = ",".join(f"{name}={level}" for name, level in planted.HELD_OUT.items())
    print("| target | planted | right | other findings | systematic |\n|---|---|---|---|---|")
    for task in arguments.only or ("regression", "classification"):
        for truth, right_finding in planted.TRUTHS.items():
            findings = Counter()
            verdicts = Counter()
            for seed in arguments.seeds or range(10):
                path = scratch / f"{task}-{truth}-{seed}.csv"
                planted.table(truth, task, seed, arguments.rows).to_csv(path, index=False)
                options = Options(path, target="y", hold_out=[held_out], seed=seed)
                result = check(options, path.with_suffix(""))
                findings[result["finding"]] += 1
                verdicts[result["verdict"]] += 1
            right = findings.pop(right_finding, 0)
            print(
                f"| {task} | {truth} | {right} of {verdicts.total()} | {dict(findings)} "
                f"| {verdicts['systematic']} |",
                flush=True,
            )


def random_splits(arguments, scratch):
    """Count the false alarms on random splits of diamonds."""
    path = arguments.data / "tables/diamonds.csv.gz"
    verdicts = Counter()
    findings = Counter()
    for seed in arguments.seeds or range(20):
        options = Options(path, target="price", factors=["cut,color"], rule="random", seed=seed)
        result = check(options, scratch / str(seed))
        verdicts[result["verdict"]] += 1
        findings[result["finding"]] += 1
        print(f"seed {seed}: p = {result['p_value']:.3f}, {result['headline']}", flush=True)
    print(dict(verdicts), dict(findings))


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
        numbers = ("control", "held_out", "model_on_half", "twin_on_half")
        print(
            f"{name}: {result['headline']}; {result['verdict']}; {scores['measure']}",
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
    "random": random_splits,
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
