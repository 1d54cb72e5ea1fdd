"""Runs a function on each rank of a real group of processes: gloo, on 127.0.0.1.

Importing torch and a trainer takes far longer than any test. So a launcher process imports them,
once for the whole test run, and forks the ranks of each test.
"""

import atexit
import faulthandler
import gc
import inspect
import json
import multiprocessing
import os
import runpy
import socket
import subprocess
import sys
import tempfile
import traceback
import warnings
from datetime import timedelta
from functools import cache, partial
from multiprocessing.connection import wait
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import gradgap

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_SECONDS_UNTIL_HUNG = 900


def on_ranks(function, *arguments, size=2, two_launchers=False):
    """Return what a test file's top-level function returned on each rank. JSON carries both ways.

    The function starts the process group, or lets a trainer do so. A hang fails the test.

    Forked ranks agree on hashes and addresses, and so on the order of any set, as real ones do not.
    With ``two_launchers``, the first rank comes from another interpreter than the rest.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ranks = list(range(size))
    shares = {_launcher(0): ranks}
    if two_launchers:
        shares = {_launcher(0): ranks[1:], _launcher(1): ranks[:1]}
    with tempfile.TemporaryDirectory() as folder:
        call = {
            "file": inspect.getfile(function),
            "name": function.__name__,
            "arguments": arguments,
        }
        for launcher, own_ranks in shares.items():
            job = call | {"ranks": own_ranks, "size": size, "port": port, "folder": folder}
            print(json.dumps(job, default=str), file=launcher.stdin, flush=True)
        statuses = [status for each in shares for status in json.loads(each.stdout.readline())]
        assert statuses == [0] * size, f"exit statuses {statuses}"
        return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in ranks]


class Scenarios:
    """Many checks in one group of processes.

    Decorate functions of ``(rank, folder)`` that assert what must hold on that rank. Each runs
    once for each of its cases, in a group of each of its ``sizes``.
    """

    def __init__(self):
        self._functions = {}

    def __call__(self, *cases, sizes=(2,)):
        def register(function):
            for size in sizes:
                for case in cases:
                    name = f"{function.__name__}[{case}]"
                    self._functions[size, name] = partial(function, case=case)
                if not cases:
                    self._functions[size, function.__name__] = function
            return function

        return register

    def names(self, size):
        return [name for own_size, name in self._functions if own_size == size]

    def run(self, folder):
        """Call it on each rank. Returns each scenario's traceback, or ``None``."""
        dist.init_process_group("gloo", timeout=timedelta(seconds=60))
        warnings.simplefilter("error", gradgap.GradgapWarning)
        outcomes = {}
        for number, ((size, name), function) in enumerate(self._functions.items()):
            if size != dist.get_world_size():
                continue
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


@cache
def _launcher(number):
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "PYTHONHASHSEED": str(number + 1),
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }
    launcher = subprocess.Popen(
        [sys.executable, __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        text=True,
    )
    atexit.register(launcher.communicate)  # it ends when its input does
    return launcher


def _serve_jobs():
    """The launcher: reads a job from each line, and answers with the ranks' exit statuses."""
    # The first optimizer and the first sharded model of each rank would import these.
    import torch._dynamo
    import torch.distributed.fsdp  # noqa: F401

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the ranks print must not be taken for an answer
    for line in sys.stdin:
        print(json.dumps(_run_job(**json.loads(line))), file=answers, flush=True)


def _run_job(file, name, arguments, ranks, size, port, folder):
    function = partial(runpy.run_path(file)[name], *arguments)
    gc.freeze()  # so that a collection in a rank does not walk through all that is imported
    context = multiprocessing.get_context("fork")
    processes = [
        context.Process(target=_run_rank, args=(function, rank, size, port, folder))
        for rank in ranks
    ]
    for process in processes:
        process.start()

    # Once a rank has failed, the others might wait for it for minutes.
    running = {process.sentinel: process for process in processes}
    while running and not any(process.exitcode for process in processes):
        ended = wait(running, _SECONDS_UNTIL_HUNG)
        if not ended:
            break
        for sentinel in ended:
            running.pop(sentinel).join()
    for process in running.values():
        process.kill()
        process.join()
    return [process.exitcode for process in processes]


def _run_rank(function, rank, size, port, folder):
    faulthandler.enable()
    # What torchrun gives a process.
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE=str(size),
        LOCAL_WORLD_SIZE=str(size),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=str(port),
        GLOO_SOCKET_IFNAME=LOOPBACK,
    )
    Path(folder, f"{rank}.json").write_text(json.dumps(function()))


if __name__ == "__main__":
    _serve_jobs()
