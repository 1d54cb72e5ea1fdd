"""Runs a function on each rank of a real group of processes: gloo, on 127.0.0.1."""

import inspect
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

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


def on_ranks(function, *arguments, size=2, timeout=300):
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
                [sys.executable, "-c", _RANK, *call, result], env=environment(rank, size, port)
            )
            for rank, result in enumerate(results)
        ]
        try:
            assert [process.wait(timeout) for process in processes] == [0] * size
        finally:
            for process in processes:
                process.kill()
                process.wait()
        return [json.loads(result.read_text()) for result in results]
