"""A default probe's time beside the floor's, the paper's way's and TorchJD's, on the same rows."""

import statistics
import tempfile
import warnings
from functools import partial

import torch

import rivals
from subjects import HEAVY, SMALL, subject
from timing import interleaved, progress, ratio, row, seconds, table

_REFERENCE_ROWS = 64


def main(names, device, rounds):
    table(
        "A probe at default settings: its time over each other's",
        *("model", "parameters", "the floor", "the paper's way", "TorchJD"),
        *("the floor, s", "its micro-batch", "TorchJD's engine", "gradients"),
    )
    for name in names:
        chosen = subject(name, device)
        parameters = sum(parameter.numel() for parameter in chosen.model.parameters())
        row(name, f"{parameters / 1e6:.2f}M", *_compare(name, chosen, rounds_for(name, rounds)))


def rounds_for(name, rounds):
    """Small models get more rounds. On a CPU, one round of a heavy model takes minutes."""
    if name in SMALL:
        return 6 * rounds
    if name in HEAVY and not torch.cuda.is_initialized():
        return 1
    return rounds


def fastest_sizes(name, chosen):
    """Return the floor's micro-batch sizes to time: the two fastest, lest noise pick the slower."""
    sizes = (16, 32, 64) if name in HEAVY else (16, 32, 64, 128, 256, 768)
    per_row = {}
    for size in sizes:
        rows = max(size, 64)
        work = partial(rivals.floor, chosen, rivals.cut(chosen.training_rows(rows), size))
        try:
            times = [seconds(work), seconds(work)]  # a new shape's first pass builds its kernels
            while sum(times) < 0.7:
                times.append(seconds(work))
            per_row[size] = min(times) / rows
        except torch.OutOfMemoryError:
            continue
    progress(f"  ms per row: { {size: round(1e3 * time, 3) for size, time in per_row.items()} }")
    return sorted(per_row, key=per_row.get)[: 1 if name in HEAVY else 2]


def _compare(name, chosen, rounds):
    sizes = fastest_sizes(name, chosen)
    with tempfile.TemporaryDirectory() as out, chosen.probing(out=out) as monitor:
        by_data_set = _chunks(chosen, monitor)
        chunks = [chunk for own in by_data_set for chunk in own]
        train, held_out, control = map(rivals.joined, by_data_set)
        four_sets = train, held_out, rivals.joined([train, held_out]), control
        floor_rows = list(chunks)
        if chosen.has_batch_norm:
            floor_rows += [chosen.training_rows(_REFERENCE_ROWS)] * len(chunks)
        engine, torchjd = _fastest_engine(name, chosen, chunks)

        works = {
            size: partial(rivals.floor, chosen, rivals.cut(rivals.joined(floor_rows), size))
            for size in sizes
        }
        in_batches = [rivals.cut(rows, sizes[0]) for rows in four_sets]
        works["paper"] = partial(rivals.papers_way, chosen, *in_batches)
        works["torchjd"] = partial(torchjd, chunks)
        works["gradgap"] = monitor.step
        if name not in HEAVY:
            _require_same_cosine(works["paper"](), monitor.run.probes[0])
        times = interleaved(works, rounds)
    size = min(sizes, key=lambda size: statistics.median(times[size]))
    ratios = [ratio(times["gradgap"], times[other]) for other in (size, "paper", "torchjd")]
    gradients = "sketched" if monitor.run.probes[-1].sketch else "whole"
    return *ratios, f"{statistics.median(times[size]):.3g}", size, engine, gradients


def _chunks(chosen, monitor):
    """Return the first probe's chunks, per data set. Later probes draw others of the same size."""
    found = []
    for name, chunks in monitor._recorder.prober.sampler.draw(0).items():
        columns = chosen.data[name]
        found.append([tuple(c[chunk.rows].to(chosen.device) for c in columns) for chunk in chunks])
    return found


def _require_same_cosine(papers_numbers, probe):
    """A rival is fair only if it works out what the probe does. A sketch errs by up to 0.03."""
    if abs(papers_numbers["cosine"] - probe.plain.cosine) > 0.03:
        raise RuntimeError("The paper's way gives another cosine than the probe.")


def _fastest_engine(name, chosen, chunks):
    """Return TorchJD's fastest engine among those that give the right matrix on two chunks.

    Autogram's cost per chunk only grows with their number, so one that loses there is out.
    On a heavy model, it needs more memory than a CPU machine is likely to have.
    """
    makers = rivals.torchjd_engines(chosen)
    autojac = makers.pop("autojac")()
    engines = {"autojac": autojac}
    if name in HEAVY:
        return engines.popitem()
    truth = autojac(chunks[:2])
    to_beat = seconds(partial(autojac, chunks[:2]))
    for label, make in makers.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                engine = make()
                gram = engine(chunks[:2])
                is_faster = seconds(partial(engine, chunks[:2])) <= to_beat
        except Exception as error:
            progress(f"  TorchJD's {label} refuses: {str(error)[:80]}")
            continue
        if (gram - truth).norm() > 0.01 * truth.norm():
            progress(f"  TorchJD's {label} gives another matrix")
        elif is_faster:
            engines[label] = engine
    if len(engines) == 1:
        return engines.popitem()
    return min(engines.items(), key=lambda item: seconds(partial(item[1], chunks)))
