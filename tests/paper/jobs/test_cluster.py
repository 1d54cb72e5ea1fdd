import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gradgap import GradgapError, __version__
from gradgap._paper.jobs import Done, Progress, run

from cluster import HOST, local_cluster, wait_until
from jobs import errands
from jobs.errands import Mapped, cause, outcomes, task

OLD_GRADGAP = "import gradgap; gradgap.__version__ = '0.0.1'"
NO_GRADGAP = "import sys; sys.modules['gradgap'] = None"


@pytest.fixture
def data(client_disk):
    """Its sum is 45."""
    return Mapped.of(np.arange(10.0), client_disk / "data.npy")


def test_workers_cannot_read_the_clients_disk(cluster, data):
    ended = outcomes([task("a", errands.make, data.path.read_bytes)], scheduler=cluster.address)
    assert "on the client's disk" in cause(ended["a"])


def test_data_is_sent_once_and_every_worker_runs_one_task_at_a_time(cluster, data, tmp_path):
    tasks = [task(key, errands.meet, tmp_path, 2, load=Mapped(data.path)) for key in "abcdef"]
    ended = outcomes(tasks, scheduler=cluster.address)
    assert set(ended.values()) == {(pid, True) for pid in cluster.pids}
    assert data.loads() == [os.getpid()]


def test_two_clients_take_turns_in_a_workers_process(cluster, tmp_path):
    tasks = [task(key, errands.meet, tmp_path, 2) for key in "abcdefghijkl"]
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(outcomes, tasks, scheduler=cluster.address) for _ in range(2)]
    assert all(alone for each in clients for _, alone in each.result().values())


def test_data_is_let_go_when_its_tasks_are_done(cluster, data, tmp_path):
    events = []

    def listen(event):
        events.append(event)
        if Done("quick", 45) in events and Progress("slow", 0.5) in events:
            wait_until(lambda: sum("Parcel" in key for key in cluster.state()["tasks"]) <= 1)
            (tmp_path / "gate").touch()

    tasks = [
        task("quick", errands.power_sum, 1, load=data),
        task("slow", errands.gated, tmp_path / "gate"),
    ]
    assert outcomes(tasks, listen, scheduler=cluster.address) == {"quick": 45, "slow": 0}


def test_data_that_cannot_travel_fails_only_its_own_tasks(cluster):
    tasks = [
        task("out", errands.give, 0, load=errands.a_lambda),
        task("in", errands.give, 0, load=errands.Unloadable),
        task("fine", errands.give, 1),
    ]
    ended = outcomes(tasks, scheduler=cluster.address)
    assert "local object" in cause(ended["out"])
    assert "not a number" in cause(ended["in"])
    assert ended["fine"] == 1


def test_killing_the_worker_with_the_only_copy_of_the_data_loses_nothing(cluster, data, tmp_path):
    gate, starts = tmp_path / "gate", []

    def listen(event):
        if event == Progress("a", 0.0):
            starts.append(event)
            if len(starts) == 1:
                (victim,) = cluster.busy_pids()
                cluster.kill(victim)
                gate.touch()

    tasks = [task("a", errands.gated, gate, load=data)]
    assert outcomes(tasks, listen, scheduler=cluster.address) == {"a": 45}
    assert len(starts) == len(data.loads()) == 2


def test_killing_one_worker_does_not_disturb_the_other(cluster, data, tmp_path):
    gate, starts = tmp_path / "gate", []

    def listen(event):
        if event == Progress(event.key, 0.0):
            starts.append(event.key)
            if len(starts) == 2:
                cluster.kill(cluster.pids[0])
                gate.touch()

    tasks = [task(key, errands.gated, gate, load=data) for key in "abc"]
    assert outcomes(tasks, listen, scheduler=cluster.address) == dict.fromkeys("abc", 45)
    assert len(starts) == 4


def test_a_task_that_kills_every_worker_fails_alone(cluster, data):
    cluster.add_workers(1)
    tasks = [task("killer", errands.die, load=data)]
    tasks += [task(key, errands.power_sum, 1, load=data) for key in "abcdef"]
    ended = outcomes(tasks, scheduler=cluster.address)
    assert "3 Dask workers died" in cause(ended.pop("killer"))
    assert ended == dict.fromkeys("abcdef", 45)


def test_work_stops_when_its_client_is_killed(cluster):
    code = "from jobs.errands import *; outcomes([task('a', stubborn)], scheduler=input())"
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[1], stdin=subprocess.PIPE
    ) as client:
        try:
            client.stdin.write(cluster.address.encode())
            client.stdin.close()
            wait_until(cluster.busy_pids)
        finally:
            client.kill()
    cluster.wait_until_clean()


@pytest.mark.parametrize(
    ("prelude", "complaint"),
    [(OLD_GRADGAP, "has gradgap 0.0.1"), (NO_GRADGAP, "cannot import gradgap")],
    ids=["old", "absent"],
)
def test_an_unsuitable_worker_is_refused_before_any_work(cluster, prelude, complaint):
    cluster.add_workers(prelude=prelude)
    events = []
    with pytest.raises(GradgapError, match=f"{complaint}.*Install gradgap {__version__}"):
        run([task("a", errands.give, 1)], events.append, scheduler=cluster.address)
    assert not events


def test_an_unsuitable_worker_that_joins_later_is_left_out(cluster, tmp_path, capsys):
    gate = tmp_path / "gate"

    def listen(event):
        if not gate.exists():
            cluster.add_workers(prelude=OLD_GRADGAP)
            wait_until(lambda: "Going on without" in capsys.readouterr().err)
            assert cluster.pids[-1] not in cluster.busy_pids()
            gate.touch()

    tasks = [task(key, errands.gated, gate) for key in "abc"]
    assert outcomes(tasks, listen, scheduler=cluster.address) == dict.fromkeys("abc", 0)


def test_a_worker_that_lacks_a_library_loses_no_task(cluster, tmp_path, capsys):
    cluster.add_workers(prelude="import sys; sys.modules['colorsys'] = None")
    starts = []

    def listen(event):
        starts.append(event == Progress(event.key, 0.0))
        if sum(starts) == 6:  # Two wait on the fit workers, so the rest have met the unfit one.
            (tmp_path / "gate").touch()

    tasks = [task(key, errands.needs_colours, tmp_path / "gate") for key in "abcdef"]
    assert outcomes(tasks, listen, scheduler=cluster.address) == dict.fromkeys("abcdef", 0)
    assert capsys.readouterr().err.count("ModuleNotFoundError") == 1


def test_a_frozen_worker_holds_up_no_other(cluster, monkeypatch):
    monkeypatch.setattr("gradgap._paper.jobs.cluster.roster._SECONDS_TO_ANSWER", 0.2)
    frozen = cluster.pids[0]
    os.kill(frozen, signal.SIGSTOP)
    try:
        assert outcomes([task("a", errands.give, 1)], scheduler=cluster.address) == {"a": 1}
    finally:
        cluster.kill(frozen)


def test_a_worker_that_is_paused_for_memory_is_named(capsys):
    with ThreadPoolExecutor() as pool, local_cluster(workers=0) as cluster:
        cluster.add_workers(memory_limit="1MB")
        wait_until(lambda: cluster.state()["paused"])
        tasks = [task("a", errands.give, 1)]
        running = pool.submit(outcomes, tasks, scheduler=cluster.address)
        wait_until(lambda: "higher --memory-limit" in capsys.readouterr().err)
        cluster.add_workers()
        assert running.result() == {"a": 1}


def test_an_empty_cluster_is_waited_for_aloud_and_a_lost_one_fails_the_rest(capsys):
    with ThreadPoolExecutor() as pool, local_cluster(workers=0) as cluster:

        def listen(event):
            if event == Progress("b", 0.0):
                cluster.kill(cluster.scheduler_pid)

        tasks = [task("a", errands.give, 1), *(task(key, errands.stubborn) for key in "bc")]
        running = pool.submit(outcomes, tasks, listen, scheduler=cluster.address)
        wait_until(lambda: "Waiting for one" in capsys.readouterr().err)
        cluster.add_workers()
        ended = running.result()
    assert ended["a"] == 1
    assert all("Lost the connection" in cause(ended[key]) for key in "bc")


@pytest.mark.parametrize(
    "address", ["", HOST, f"tcp://{HOST}:port", f"tcp://{HOST}:99999", f"smoke://{HOST}:1"]
)
def test_a_malformed_address_is_refused(address):
    with pytest.raises(GradgapError, match="tcp://HOST:8786"):
        run([task("a", errands.give, 1)], print, scheduler=address)


def test_a_closed_port_is_refused_without_waiting_for_a_timeout():
    with socket.socket() as reserved:
        reserved.bind((HOST, 0))
        address = f"tcp://{HOST}:{reserved.getsockname()[1]}"
        with pytest.raises(GradgapError, match=r"Cannot reach.*ConnectionRefusedError"):
            run([task("a", errands.give, 1)], print, scheduler=address)


def test_a_server_that_is_no_scheduler_is_refused(monkeypatch):
    monkeypatch.setattr("gradgap._paper.jobs.cluster.connection._SECONDS_TO_CONNECT", 0.3)
    with socket.create_server((HOST, 0)) as mute, pytest.raises(GradgapError, match="Cannot reach"):
        run([task("a", errands.give, 1)], print, scheduler=f"{HOST}:{mute.getsockname()[1]}")


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(GradgapError, match=r"gradgap\[dask\]"):
        run([], print, scheduler=HOST)
