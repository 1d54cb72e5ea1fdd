"""A probe's time beside the floor's, the paper's way's and TorchJD's, on the same examples."""

import statistics
import tempfile
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import torch

import gradgap

import rivals
from subjects import SMALL, subject
from timing import clock, interleaved, progress, ratio, row, seconds, table

_PAPERS_SAMPLES = 1000


def main(names, device, rounds):
    table(
        "A probe: its time over each other's (and the floor's own time)",
        *("model", "samples", "the floor", "the paper's way", "TorchJD"),
        *("first probe / floor", "floor, s", "its micro-batch", "TorchJD's engine", "path"),
    )
    for name in names:
        chosen = subject(name, device)
        if name != SMALL:
            row(name, *_compare(chosen, rounds))
            continue
        for samples in (chosen.samples, _PAPERS_SAMPLES):
            changed = replace(chosen, samples=samples, batch_size=samples)
            row(name, *_compare(changed, 10 * rounds))


def drawn(subject, monitor, step):
    """Per data set, the chunks that the probe at that step draws."""
    device = next(subject.model.parameters()).device
    return {
        name: [
            tuple(column[torch.from_numpy(chunk.rows)].to(device) for column in subject.data[name])
            for chunk in chunks
        ]
        for name, chunks in monitor._recorder.prober.sampler.draw(step).items()
    }


def _compare(subject, rounds):
    rivals.floor(subject, [_on_device(subject, 8)])  # so that the first probe pays for no warm-up
    with tempfile.TemporaryDirectory() as out:
        start = clock()
        with subject.monitor(every=1, out=out) as monitor:
            first = clock() - start
            sizes = _fastest_sizes(subject)
            engine, torchjd = _fastest_engine(subject, _flat(drawn(subject, monitor, 0)))
            now = {}

            def draw():
                chunks = drawn(subject, monitor, monitor.run.probes[-1].step + 1)
                train, held_out, control = map(rivals.joined, chunks.values())
                whole = train, held_out, rivals.joined([train, held_out]), control
                now["chunks"] = _flat(chunks)
                now["whole"] = [rivals.cut(batch, sizes[0]) for batch in whole]
                now.update({n: rivals.cut(rivals.joined(_flat(chunks)), n) for n in sizes})

            works = {n: lambda n=n: rivals.floor(subject, now[n]) for n in sizes}
            works["paper"] = lambda: rivals.papers_way(subject, *now["whole"])
            works["torchjd"] = lambda: torchjd(now["chunks"])
            works["gradgap"] = monitor.step
            times = interleaved(works, rounds, draw)
    if failures := [probe.failure for probe in monitor.run.probes if probe.failure]:
        raise gradgap.GradgapError(f"A probe failed: {failures[0]}")
    size = min(sizes, key=lambda n: statistics.median(times[n]))
    floor = statistics.median(times[size])
    path = "sketched" if monitor.run.probes[-1].sketch else "whole"
    ratios = [ratio(times["gradgap"], times[other]) for other in (size, "paper", "torchjd")]
    return (
        f"{subject.samples:,}",
        *ratios,
        f"{first / floor:.1f}",
        f"{floor:.3g}",
        size,
        engine,
        path,
    )


def _flat(chunks):
    return [chunk for data_set in chunks.values() for chunk in data_set]


def _on_device(subject, rows):
    device = next(subject.model.parameters()).device
    return tuple(column[:rows].to(device) for column in subject.data["train"])


def _fastest_sizes(subject):
    """The two fastest micro-batch sizes. Both run in each round, lest noise pick the slower."""
    total = 3 * subject.samples
    sizes = [size for size in 2 ** np.arange(3, 11) if size <= subject.samples]
    per_row = {}
    for size in [*map(int, sizes[-6:]), min(total, 1024)]:
        rows = max(size, subject.samples // 2 // size * size)
        work = partial(rivals.floor, subject, rivals.cut(_on_device(subject, rows), size))
        try:
            times = [seconds(work), seconds(work)]  # a new shape's first pass builds its kernels
            while sum(times) < 1.5:
                times.append(seconds(work))
            per_row[size] = min(times) / rows
        except torch.OutOfMemoryError:
            continue
    progress(f"  ms per row: { {size: round(1e3 * time, 3) for size, time in per_row.items()} }")
    return sorted(per_row, key=per_row.get)[:2]


def _fastest_engine(subject, chunks):
    """Among those that give the right matrix. They are tried on two chunks first.

    Autogram's cost per chunk only grows with their number, so one that loses there is out.
    """
    truth, engines, trial = None, {}, {}
    for name, make in rivals.torchjd_engines(subject).items():
        try:
            with warnings.catch_warnings(action="ignore"):
                engine = make()
                gram = engine(chunks[:2])
                trial[name] = seconds(partial(engine, chunks[:2]))
        except Exception as error:
            progress(f"  TorchJD's {name} refuses: {str(error)[:80]}")
            continue
        truth = gram if truth is None else truth
        if (gram - truth).norm() > 0.01 * truth.norm():
            progress(f"  TorchJD's {name} gives another matrix")
        elif trial[name] <= trial["autojac"]:
            engines[name] = engine
    progress(f"  seconds on two chunks: { {name: round(time, 3) for name, time in trial.items()} }")
    if len(engines) == 1:
        return engines.popitem()
    return min(engines.items(), key=lambda item: seconds(partial(item[1], chunks)))
