"""What does ``diagnose`` cost, in time and in memory?

    python benchmarks/diagnosis.py [--rounds 3]

Needs Linux and an idle machine. docs/research/diagnose-results.md has the method and the results.
"""

import argparse
import copy
import ctypes
import re
import statistics
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import torch
import torch.nn.functional as F
from torch import nn

import gradgap

_M_MMAP_THRESHOLD = -3


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(1600, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def fully_connected(width=128):
    hidden = nn.Linear(784, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(width, 10))


def random_rows(train):
    sizes = {"train": train, "held_out": train // 3, "control": train // 3}
    return {name: (torch.randn(n, 1, 28, 28), torch.randint(10, (n,))) for name, n in sizes.items()}


def loss_fn(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def correct(model, batch):
    return model(batch[0]).argmax(1) == batch[1]


def seconds(work, *arguments, **options):
    start = perf_counter()
    work(*arguments, **options)
    return perf_counter() - start


def diagnose(model, data, **options):
    return gradgap.diagnose(model, loss_fn, **data, metric=correct, **options)


def record_passes(model, data):
    """Return the size and the kind of each pass that a diagnosis makes."""
    passes = []

    def note_forward(layer, inputs, output):
        own = [len(output), "forward"]
        passes.append(own)
        kind = "step" if layer.training and len(output) == 64 else "backward"
        if output.requires_grad:
            output.register_hook(lambda _: own.__setitem__(1, kind))

    first_layer = next(layer for layer in model if list(layer.parameters()))
    with first_layer.register_forward_hook(note_forward):
        diagnose(model, data)
    return passes


def bare(model, data, passes):
    """Make the same passes and optimizer steps in a plain loop, on rows that are already read."""
    model = copy.deepcopy(model)
    optimizer = torch.optim.Adam(model.parameters(), 1e-5)
    for size, kind in passes:
        batch = [column[:size] for column in data["train"]]
        with torch.set_grad_enabled(kind != "forward"):
            loss = loss_fn(model, batch)
        if kind != "forward":
            loss.backward()
        if kind == "step":
            optimizer.step()
            optimizer.zero_grad()


def summary(ratios):
    return f"{statistics.median(ratios):.2f} [{min(ratios):.2f}, {max(ratios):.2f}]"


def extra_memory():
    """Return the peak of a diagnosis and of plain training, each over the parameters' bytes."""
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**16)  # so that what is freed is given back
    data = random_rows(300)
    diagnose(fully_connected(), data, steps=1)  # loads the libraries
    model = fully_connected(4096)
    size = sum(parameter.nbytes for parameter in model.parameters())

    def peak(work):
        def status(field):
            return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = status("VmRSS")
        work()
        return 1024 * (status("VmHWM") - before) / size

    plain = peak(lambda: bare(model, data, [(64, "step")] * 3))
    return peak(lambda: diagnose(model, data, steps=3)), plain


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    rounds = range(parser.parse_args().rounds)
    torch.manual_seed(0)
    data = random_rows(3000)
    for build in (fully_connected, convolutional):
        model = build()
        passes = record_passes(model, data)
        pairs = [
            (seconds(diagnose, model, data), seconds(bare, model, data, passes)) for _ in rounds
        ]
        ratios = summary([ours / floor for ours, floor in pairs])
        print(f"{build.__name__}: {ratios} times its bare passes, which take {pairs[0][1]:.1f} s")

    model, more = fully_connected(), random_rows(30_000)
    ratios = [seconds(diagnose, model, more) / seconds(diagnose, model, data) for _ in rounds]
    print(f"ten times the rows: {summary(ratios)} times as long")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        ours, plain = pool.submit(extra_memory).result()
    print(
        f"peak memory, in copies of the parameters: {ours:.1f}; training a copy takes {plain:.1f}"
    )


if __name__ == "__main__":
    main()
