"""Interleaved timings, and ratios of their medians."""

import random
import statistics
import sys
from time import perf_counter

import torch


def clock():
    """Return the time, once the device has done all that it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return perf_counter()


def seconds(work):
    start = clock()
    work()
    return clock() - start


def interleaved(works, rounds):
    """Return each work's seconds per round. Their order is shuffled, so that none is favoured."""
    times, names = {name: [] for name in works}, list(works)
    generator = random.Random(0)
    for _ in range(rounds):
        for name in generator.sample(names, len(names)):
            times[name].append(seconds(works[name]))
    return times


def ratio(times, base):
    """Return the ratio of the medians, with the least and the greatest ratio within a round.

    Past ten rounds, the tenth at each end is left out of the brackets.
    """
    each = sorted(a / b for a, b in zip(times, base, strict=True))
    if len(each) == 1:
        return f"{each[0]:.2f}"
    cut = len(each) // 10 if len(each) > 10 else 0
    middle = statistics.median(times) / statistics.median(base)
    return f"{middle:.2f} [{each[cut]:.2f}, {each[-1 - cut]:.2f}]"


def table(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def progress(text):
    print(text, file=sys.stderr, flush=True)
