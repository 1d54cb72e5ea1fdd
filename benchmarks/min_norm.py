"""min_norm beside scipy.linalg.lstsq, on one wide matrix.

    python benchmarks/min_norm.py [--rows 2000] [--features 50000] [--rounds 2]

docs/research/implicit-bias.md has the results.
"""

import argparse
import statistics
import tracemalloc
from time import perf_counter

import numpy as np
from scipy import linalg

from gradgap.implicit_bias import min_norm


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in [("rows", 2000), ("features", 50_000), ("rounds", 2)]:
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(args.rows, args.features)), rng.normal(size=args.rows)
    solvers = {"min_norm": min_norm, "lstsq": lambda x, y: linalg.lstsq(x, y)[0]}
    times, peaks, found = {name: [] for name in solvers}, {}, {}
    tracemalloc.start()
    for _ in range(args.rounds):
        for name, solve in solvers.items():
            tracemalloc.reset_peak()
            start = perf_counter()
            found[name] = solve(x, y)
            times[name].append(perf_counter() - start)
            peaks[name] = tracemalloc.get_traced_memory()[1] / x.nbytes
    ours, theirs = (statistics.median(each) for each in times.values())
    error = np.linalg.norm(found["min_norm"] - found["lstsq"]) / np.linalg.norm(found["lstsq"])
    print(f"time: {ours / theirs:.2f} of lstsq's ({ours:.1f} s against {theirs:.1f} s)")
    print(f"memory added, in copies of X: {peaks['min_norm']:.2f} against {peaks['lstsq']:.2f}")
    print(f"relative difference of the weights: {error:.1e}")


if __name__ == "__main__":
    main()
