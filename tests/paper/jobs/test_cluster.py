import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gradgap import GradgapError, __version__
from gradgap._paper.jobs import Done, Progress, check_options, run
from gradgap._paper.jobs import cluster as dask_jobs

from cluster import HOST, local_cluster, wait_until
from jobs import toy_work
from jobs.toy_work import NumbersFile, cause, item, outcomes

NUMBERS = [1, 2, 3]


@pytest.fixture
def data(client_disk):
    return NumbersFile.write(NUMBERS, client_disk / "numbers.txt")


def test_the_tests_workers_cannot_read_the_clients_disk(cluster, data):
    ended = outcomes([item("a", toy_work.call, data.path.read_bytes)], scheduler=cluster.address)
    assert "on the client's disk" in cause(ended["a"])


def test_data_is_sent_once_and_every_worker_runs_one_item_at_a_time(cluster, data, tmp_path):
    items = [item(key, toy_work.wait_for_two_processes, tmp_path, load=data) for key in "abcd"]
    ended = outcomes(items, scheduler=cluster.address)
    assert set(ended.values()) == {(pid, True) for pid in cluster.pids}
    assert data.loading_pids() == [os.getpid()]


def test_two_clients_take_turns_in_a_workers_process(cluster, tmp_path):
    items = [item(key, toy_work.wait_for_two_processes, tmp_path) for key in "abcdef"]
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(outcomes, items, scheduler=cluster.address) for _ in range(2)]
    for client in clients:
        assert all(was_alone for _, was_alone in client.result().values())


def test_arrays_arrive_equal_and_aligned(cluster):
    grid = np.arange(12.0).reshape(3, 4)
    pixels = grid.astype(np.uint8)
    arrays = [pixels[0, :3], grid, grid.T, grid[:, ::2], grid[:0], grid > 5, pixels, pixels.T]
    items = [item("a", toy_work.describe_arrays, load=lambda: arrays)]
    ended = outcomes(items, scheduler=cluster.address)
    assert ended["a"] == [(array.tolist(), array.dtype.str, True) for array in arrays]


def test_images_are_packed_without_a_copy():
    images = np.zeros((10, 8, 8, 3), np.uint8)
    _, [outside] = dask_jobs._pack({"images": images, "labels": np.arange(10)})
    assert np.shares_memory(outside, images)


def test_data_is_freed_when_its_items_are_done(cluster, data, tmp_path):
    events = []

    def listen(event):
        events.append(event)
        if Done("quick", 6) in events and Progress("slow", 0.5) in events:
            # The slow item and its own data are left.
            wait_until(lambda: len(cluster.state()["tasks"]) <= 2)
            (tmp_path / "go").touch()

    items = [
        item("quick", toy_work.power_sum, 1, load=data),
        item("slow", toy_work.wait_for_file, tmp_path / "go"),
    ]
    assert outcomes(items, listen, scheduler=cluster.address) == {"quick": 6, "slow": 0}


def test_killing_the_worker_with_the_only_copy_of_the_data_loses_nothing(cluster, data, tmp_path):
    def kill_it_once(event):
        if not (tmp_path / "go").exists():
            [busy] = cluster.busy_pids()
            cluster.kill(busy)
            (tmp_path / "go").touch()

    items = [item("a", toy_work.wait_for_file, tmp_path / "go", load=data)]
    assert outcomes(items, kill_it_once, scheduler=cluster.address) == {"a": NUMBERS}
    assert len(data.loading_pids()) == 2


def test_killing_one_worker_does_not_disturb_the_other(cluster, data, tmp_path):
    starts = []

    def listen(event):
        if event == Progress(event.key, 0.0):
            starts.append(event.key)
            if len(starts) == 2:
                cluster.kill(cluster.pids[0])
                (tmp_path / "go").touch()

    items = [item(key, toy_work.wait_for_file, tmp_path / "go", load=data) for key in "ab"]
    assert outcomes(items, listen, scheduler=cluster.address) == {"a": NUMBERS, "b": NUMBERS}
    # Both items were running, so the data had a second copy. A quick restart may go unreported.
    assert len(data.loading_pids()) == 1
    assert len(starts) <= 3


def test_an_item_that_kills_three_workers_fails_alone(cluster, data):
    cluster.add_worker()
    cluster.add_worker()
    items = [item("killer", toy_work.die)]
    items += [item(key, toy_work.power_sum, 1, load=data) for key in "abcd"]
    ended = outcomes(items, scheduler=cluster.address)
    assert "3 times" in cause(ended.pop("killer"))
    assert ended == dict.fromkeys("abcd", 6)


@pytest.mark.parametrize(
    ("prelude", "complaint"),
    [
        ("import gradgap._version; gradgap._version.__version__ = '0.0.1'", "has gradgap 0.0.1"),
        ("import sys; sys.modules['gradgap'] = None", "ModuleNotFoundError"),
    ],
    ids=["old", "absent"],
)
def test_a_worker_without_this_gradgap_runs_nothing(cluster, prelude, complaint):
    for pid in cluster.pids:
        cluster.kill(pid)
    unsuitable = cluster.add_worker(prelude)
    cluster.wait_until_clean()
    ended = outcomes([item("a", toy_work.give, 1)], scheduler=cluster.address)
    cluster.kill(unsuitable)
    assert complaint in cause(ended["a"])
    assert f"Install gradgap {__version__} on every worker" in cause(ended["a"])


def test_an_item_that_fails_at_its_start_goes_to_a_worker_that_has_its_library(
    cluster, tmp_path, capsys
):
    cluster.add_worker("import sys; sys.modules['this_worker_has_it'] = sys")
    (tmp_path / "go").touch()
    items = [item(key, toy_work.import_then_wait_for_file, tmp_path / "go") for key in "abc"]
    assert outcomes(items, scheduler=cluster.address) == dict.fromkeys("abc", 0)
    assert capsys.readouterr().err.count("No module named 'this_worker_has_it'") == 2


def test_the_command_waits_aloud_for_a_worker_and_a_lost_scheduler_fails_the_rest(capsys):
    said = []

    def has_said(text):
        said.append(capsys.readouterr().err)
        return text in "".join(said)

    with ThreadPoolExecutor() as pool, local_cluster(workers=0) as cluster:

        def listen(event):
            if event == Progress("b", 0.0):
                cluster.kill(cluster.scheduler_pid)

        items = [item("a", toy_work.give, 1)]
        items += [item(key, toy_work.report_forever) for key in "bc"]
        running = pool.submit(outcomes, items, listen, scheduler=cluster.address)
        wait_until(lambda: has_said("Waiting for one"))
        cluster.add_worker()
        ended = running.result()
    assert ended["a"] == 1
    assert all("Lost the connection" in cause(ended[key]) for key in "bc")


def test_a_worker_that_is_paused_for_memory_is_named(cluster, tmp_path, capsys):
    def listen(event):
        if len(cluster.pids) == 2:
            cluster.add_worker(memory_limit="1MB")
        if "higher --memory-limit" in capsys.readouterr().err:
            (tmp_path / "go").touch()

    items = [item("a", toy_work.wait_for_file, tmp_path / "go")]
    assert outcomes(items, listen, scheduler=cluster.address) == {"a": 0}


@pytest.mark.parametrize("address", ["", HOST, f"tcp://{HOST}:port", f"smoke://{HOST}:1"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(GradgapError, match="tcp://HOST:8786"):
        run([item("a", toy_work.give, 1)], print, scheduler=address)


@pytest.mark.parametrize("listens", [False, True], ids=["closed port", "silent server"])
def test_an_address_without_a_scheduler_is_refused(listens, monkeypatch):
    monkeypatch.setattr(dask_jobs, "_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind((HOST, 0))
        if listens:
            ours.listen()
        with pytest.raises(GradgapError, match="Cannot reach"):
            run([item("a", toy_work.give, 1)], print, scheduler=f"{HOST}:{ours.getsockname()[1]}")


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(GradgapError, match=r"gradgap\[dask\]"):
        check_options(jobs=1, scheduler=HOST)
