"""A real Dask cluster on 127.0.0.1, whose scheduler and workers are separate processes."""

import asyncio
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

HOST = "127.0.0.1"
PATIENCE = 120  # seconds; only a failing test waits this long


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


@contextmanager
def local_cluster(workers, *, hidden=()):
    """Start a cluster. ``hidden`` names folders in which its Python code cannot open a file."""
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(folder, hidden)
        try:
            cluster.start_scheduler()
            for _ in range(workers):
                cluster.add_worker()
            yield cluster
        finally:
            cluster.close()


class Cluster:
    """The processes of a cluster, by pid. Nothing restarts a worker that dies."""

    def __init__(self, folder, hidden):
        self.address = None
        self.scheduler_pid = None
        self._folder = folder
        self._hidden = [Path(path).resolve() for path in hidden]
        self._processes = {}
        self._pipes = {}
        self._worker_addresses = {}
        # Forking from a server that has imported Dask makes each further process nearly free.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["distributed", "numpy", "pytest"])

    def start_scheduler(self):
        # A scheduler needs no gradgap, and this one proves it.
        self.scheduler_pid, self.address = self._launch("import sys; sys.modules['gradgap'] = None")

    def add_worker(self, prelude="", memory_limit=0):
        """Start a worker of two threads, which first runs the Python code ``prelude``."""
        pid, address = self._launch(prelude, nthreads=2, memory_limit=memory_limit)
        self._worker_addresses[pid] = address
        return pid

    @property
    def pids(self):
        """The pids of the living workers, oldest first."""
        return [pid for pid in self._worker_addresses if self._processes[pid].is_alive()]

    def busy_pids(self):
        return [pid for pid in self.pids if self._state_of(pid)["executing"]]

    def state(self):
        """Return the scheduler's workers, clients and tasks."""
        return self._state_of(self.scheduler_pid)

    def kill(self, pid):
        self._processes[pid].kill()
        self._processes[pid].join()

    def wait_until_clean(self):
        """Wait until no client, task, data or dead worker is left anywhere."""

        def is_clean():
            workers = sorted(self._worker_addresses[pid] for pid in self.pids)
            if self.state() != {"workers": workers, "clients": [], "tasks": []}:
                return False
            return all(self._state_of(pid) == {"executing": 0, "data": 0} for pid in self.pids)

        wait_until(is_clean)

    def close(self):
        for pid, pipe in self._pipes.items():
            self.kill(pid)
            pipe.close()

    def _launch(self, prelude, **options):
        pipe, their_end = self._context.Pipe()
        folder = tempfile.mkdtemp(dir=self._folder)
        arguments = (their_end, folder, self._hidden, prelude, self.address, options)
        process = self._context.Process(target=_main, args=arguments)
        with their_end:
            process.start()
        self._processes[process.pid] = process
        self._pipes[process.pid] = pipe
        return process.pid, pipe.recv()

    def _state_of(self, pid):
        self._pipes[pid].send(None)
        return self._pipes[pid].recv()


def _main(pipe, folder, hidden, prelude, scheduler, options):
    os.chdir(folder)
    exec(prelude, {})

    def refuse_hidden_files(event, arguments):
        if event == "open" and not isinstance(arguments[0], int):
            path = Path(os.fsdecode(arguments[0])).absolute()
            if any(path.is_relative_to(each) for each in hidden):
                raise FileNotFoundError(f"{path} is on the client's disk")

    sys.addaudithook(refuse_hidden_files)
    asyncio.run(_serve(pipe, scheduler, options))


async def _serve(pipe, scheduler, options):
    import dask.config
    from distributed import Scheduler, Worker

    dask.config.set(
        {
            "temporary-directory": str(Path.cwd()),
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            "distributed.worker.profile.enabled": False,
        }
    )
    local_only = {"host": HOST, "dashboard": False, "dashboard_address": f"{HOST}:0"}
    if scheduler is None:
        server = await Scheduler(port=0, **local_only)
    else:
        server = await Worker(scheduler, **local_only, **options)

    def send_state():
        if scheduler is None:
            clients = sorted(server.clients.keys() - {"fire-and-forget"})
            workers = sorted(server.workers)
            pipe.send({"workers": workers, "clients": clients, "tasks": list(server.tasks)})
        else:
            pipe.send({"executing": len(server.state.executing), "data": len(server.data)})

    def answer_questions(loop):
        with suppress(EOFError, OSError):
            while True:
                pipe.recv()
                loop.call_soon_threadsafe(send_state)
        os._exit(0)  # the tests have ended, however they did

    pipe.send(server.address)
    loop = asyncio.get_running_loop()
    threading.Thread(target=answer_questions, args=(loop,), daemon=True).start()
    await server.finished()
