"""What grows while a Monitor probes?

    python benchmarks/memory.py [--probes 2000]

One run of a small network, with Adam and a folder, probed at every step. Each row is compared with
the first, which is taken after a warm-up. A Monitor keeps each probe's record, so Python's memory
grows by that much; tensors and graphs must not grow at all. Resident memory is shown without
tracemalloc's own tables, but tracing still fragments it: --no-trace gives the cleaner figure.
Needs Linux.
"""

import argparse
import gc
import os
import tempfile
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

import gradgap

WARM_UP = 100
ROWS = 4


@dataclass(frozen=True)
class Reading:
    probes: int
    resident: int
    python: int
    tensors: int
    graphs: int


def live_tensors():
    """Not by isinstance, which asks lazy proxies for their class, and so wakes them."""
    return [value for value in gc.get_objects() if issubclass(type(value), torch.Tensor)]


def read(probes):
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    resident = pages * os.sysconf("SC_PAGE_SIZE") - tracemalloc.get_tracemalloc_memory()
    python, _ = tracemalloc.get_traced_memory()
    tensors = live_tensors()
    graphs = sum(tensor.grad_fn is not None for tensor in tensors)
    return Reading(probes, resident, python, len(tensors), graphs)


def loss_fn(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def readings(probes, out):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 4))
    optimizer = torch.optim.Adam(model.parameters())
    data = {}
    for name, shift in [("train", 0), ("held_out", 1), ("control", 0)]:
        x = torch.randn(1024, 64)
        data[name] = x + shift, x[:, :4].argmax(1)
    marks = {WARM_UP + probes * row // ROWS for row in range(ROWS + 1)}
    options = {"layers": 0, "optimizer": optimizer, "every": 1, "out": out}
    with gradgap.Monitor(model, loss_fn, **data, **options) as monitor:
        for step in range(1, WARM_UP + probes + 1):
            optimizer.zero_grad()
            loss_fn(model, data["train"]).backward()
            optimizer.step()
            if failure := monitor.step().failure:
                raise SystemExit(failure)
            if step in marks:
                yield read(step - WARM_UP)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--probes", type=int, default=2000)
    parser.add_argument("--no-trace", action="store_true", help="leave Python's memory untracked")
    options = parser.parse_args()
    if options.probes < ROWS:
        parser.error(f"--probes must be {ROWS} or more")
    if not options.no_trace:
        tracemalloc.start()
    with tempfile.TemporaryDirectory() as out:
        found = list(readings(options.probes, out))
        on_disk = sum(path.stat().st_size for path in Path(out).iterdir())

    first, last = found[0], found[-1]
    kinds = ["resident"] if options.no_trace else ["resident", "python"]
    print("| probes |", " | ".join([*kinds, "tensors", "with a graph"]), "|")
    print("|---" * (len(kinds) + 3) + "|")
    for reading in found:
        ratios = [f"{getattr(reading, kind) / getattr(first, kind):.3f}×" for kind in kinds]
        counts = f"{reading.tensors} | {reading.graphs}"
        print(f"| {reading.probes:,} | {' | '.join(ratios)} | {counts} |")
    print()
    for kind in kinds:
        start, growth = getattr(first, kind), getattr(last, kind) - getattr(first, kind)
        print(f"{kind}: {start / 2**20:,.1f} MiB, plus {growth / last.probes:,.0f} bytes per probe")
    print(f"on disk: {on_disk / (WARM_UP + last.probes + 1):,.0f} bytes per probe")


if __name__ == "__main__":
    main()
