"""The most memory that a Monitor adds, over its first probe. Needs Linux."""

import ctypes
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch

from subjects import HEAVY, dense, subject
from timing import row, table

# Small, so that activations hide nothing.
_BATCH_SIZE = 8
_M_MMAP_THRESHOLD = -3
_HALF = "fully connected, wide, bfloat16"

CASES = {
    "32 samples": {},
    "4 times the samples": {"samples": 128},
    "a small control": {"control": 16},
    "with Adam": {"optimizer": True},
    '"all"': {"samples": "all"},
}


def main(names, device):
    table(
        "Extra peak memory beyond one micro-batch's activations, over the trainable bytes",
        *("model", "trainable, MB", "activations", *CASES),
    )
    for name in names or ("Transformer", *HEAVY, _HALF):
        # A process of its own, since the allocator is set up in a way that would slow timings.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            row(name, *pool.submit(_cases, name, device).result())


def _cases(name, device):
    # Freed tensors then go back to the system, so resident memory is what is in use.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**16)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    chosen = _in_bfloat16(device) if name == _HALF else subject(name, device, rows=160)
    size, optimizer = chosen.trainable_bytes, torch.optim.Adam(chosen.model.parameters())
    batch = chosen.training_rows(_BATCH_SIZE)
    chosen.loss_fn(chosen.model, batch).backward()
    optimizer.step()
    optimizer.zero_grad()
    # Of the forward pass alone, so the backward pass's temporaries count against us.
    activations = _peak(lambda: chosen.loss_fn(chosen.model, batch))

    cells = [f"{size / 1e6:.0f}", f"{activations / size:.1f}"]
    for case in CASES.values():
        samples, data = case.get("samples", 32), dict(chosen.data)
        if samples == "all":
            data = {name: [column[:40] for column in columns] for name, columns in data.items()}
        data["control"] = [column[: case.get("control")] for column in data["control"]]
        changed = replace(chosen, data={name: tuple(columns) for name, columns in data.items()})
        options = {"samples": samples, "batch_size": _BATCH_SIZE}
        if "optimizer" in case:
            options["optimizer"] = optimizer
        peak = _peak(partial(_first_probe, changed, options))
        cells.append(f"{(peak - activations) / size:.1f}")
    return cells


def _first_probe(chosen, options):
    with chosen.probing(**options):
        pass


def _in_bfloat16(device):
    wide = dense(2048, device, rows=160)
    data = {name: (x.bfloat16(), *labels) for name, (x, *labels) in wide.data.items()}
    return replace(wide, model=wide.model.bfloat16(), data=data)


def _peak(work):
    """On the host and on the device together."""
    cuda = torch.cuda.is_initialized()
    if cuda:
        torch.cuda.reset_peak_memory_stats()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status("VmRSS") + (torch.cuda.memory_allocated() if cuda else 0)
    work()
    return _status("VmHWM") + (torch.cuda.max_memory_allocated() if cuda else 0) - before


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])
