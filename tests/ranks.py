"""Runs a function on each rank of a real group of processes: gloo, on 127.0.0.1."""

import inspect
import json
import os
import socket
import subprocess
import sys
import tempfile
import traceback
import warnings
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import gradgap

_RANK = """
import json, runpy, sys
file, name, arguments, result = sys.argv[1:]
found = runpy.run_path(file)[name](*json.loads(arguments))
with open(result, "w") as out:
    json.dump(found, out)
"""


def environment(rank, size, port):
    """What torchrun gives a process."""
    places = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
    return os.environ | {
        **{name: str(value) for name, value in places.items()},
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }


class Scenarios:
    """Many checks in one group of processes, which takes seconds to start.

    Decorate functions of ``(rank, folder)`` that assert what must hold on that rank.
    """

    def __init__(self):
        self.by_name = {}

    def __call__(self, *cases):
        def register(function):
            for case in cases:
                self.by_name[f"{function.__name__}[{case}]"] = partial(function, case=case)
            if not cases:
                self.by_name[function.__name__] = function
            return function

        return register

    def run(self, folder):
        """On each rank. Gives each scenario's traceback, or ``None``."""
        dist.init_process_group("gloo", timeout=timedelta(seconds=60))
        warnings.simplefilter("error", gradgap.GradgapWarning)
        outcomes = {}
        for number, (name, function) in enumerate(self.by_name.items()):
            torch.manual_seed(0)
            try:
                outcomes[name] = function(dist.get_rank(), Path(folder, str(number)))
            except BaseException:
                outcomes[name] = traceback.format_exc()
                print(name, outcomes[name], file=sys.stderr)
            dist.barrier()
        dist.destroy_process_group()
        return outcomes


def from_each(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def in_full(value):
    """Whole tensors for shards. Not by full_tensor, which now and then crashes on gloo."""
    if isinstance(value, dict):
        return {key: in_full(item) for key, item in value.items()}
    if type(value).__name__ != "DTensor":
        return value
    full = value.to_local().detach()
    for index, placement in enumerate(value.placements):
        if placement.is_shard():
            group = value.device_mesh.get_group(index)
            parts = [None] * group.size()
            dist.all_gather_object(parts, full.clone(), group)
            full = torch.cat([part for part in parts if part.numel()] or parts, placement.dim)
    return full


def assert_same(measurement, expected, tolerance=1e-10):
    """Equal, but for the order in which the products of gradients were added."""
    assert expected.failure is None
    assert measurement.scalars() == pytest.approx(expected.scalars(), rel=tolerance, abs=1e-13)
    for name in ("step", "verdict", "fired", "samples", "rows", "notes", "failure", "sketch"):
        assert getattr(measurement, name) == getattr(expected, name), name
    value = expected.cosine.value
    assert measurement.cosine.value == (value and pytest.approx(value, rel=tolerance))


def on_ranks(function, *arguments, size=2, timeout=900):
    """What a test file's top-level function returned on each rank. JSON carries both ways.

    The function starts the process group, or lets a trainer do so. A hang fails the test.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    call = [inspect.getfile(function), function.__name__, json.dumps(arguments, default=str)]
    with tempfile.TemporaryDirectory() as folder:
        results = [Path(folder, f"{rank}.json") for rank in range(size)]
        processes = [
            subprocess.Popen(
                [sys.executable, "-X", "faulthandler", "-c", _RANK, *call, result],
                env=environment(rank, size, port),
            )
            for rank, result in enumerate(results)
        ]
        try:
            codes = [process.wait(timeout) for process in processes]
            assert codes == [0] * size, f"exit statuses {codes}"
        finally:
            for process in processes:
                process.kill()
                process.wait()
        return [json.loads(result.read_text()) for result in results]
