"""Real experiments give the same numbers, bit for bit, wherever they run."""

import json
from pathlib import Path

import pytest

from gradgap._paper.reproduce.progress import Display

from cluster import local_cluster

NAMES = ("onehot-fc", "scan-simple-lstm", "toy")

pytestmark = pytest.mark.usefixtures("toy_study")


def numbers(folder):
    found = {}
    for file in Path(folder).glob("*/*/summary.json"):
        summary = json.loads(file.read_text()) | {"seconds": None}
        found[file.relative_to(folder)] = summary, file.with_name("probes.jsonl").read_bytes()
    for file in Path(folder).glob("toy/*.json"):
        found[file.relative_to(folder)] = json.loads(file.read_text()) | {"seconds": None}
    assert len(found) == 6
    return found


def test_local_processes_equal_a_serial_run(reproduce, shared_data):
    arguments = (*NAMES, "--seeds", 2, "--data-dir", shared_data)
    assert reproduce(*arguments, "--out", "serial")[0] == 0
    assert reproduce(*arguments, "--out", "local", "--jobs", 2)[0] == 0
    assert numbers("local") == numbers("serial")


def test_a_cluster_that_loses_a_worker_and_sees_none_of_our_files_equals_a_serial_run(
    reproduce, shared_data, tmp_path, monkeypatch
):
    arguments = (*NAMES, "--seeds", 2, "--data-dir", shared_data)
    assert reproduce(*arguments, "--out", "serial", steps=30)[0] == 0

    advance, killed = Display.advance, []

    def kill_a_worker_that_is_training(display, key, share):
        if 0 < share < 1 and not killed and (busy := cluster.busy_pids()):
            killed.append(busy[0])
            cluster.kill(busy[0])
        advance(display, key, share)

    monkeypatch.setattr(Display, "advance", kill_a_worker_that_is_training)
    with local_cluster(workers=2, threads=2, hidden=[shared_data, tmp_path]) as cluster:
        status, result, _ = reproduce(
            *arguments, "--out", "dask", "--scheduler", cluster.address, steps=30
        )
        assert (status, result["failed"], len(killed), len(cluster.pids)) == (0, {}, 1, 1)
        cluster.wait_until_clean()
    assert numbers("dask") == numbers("serial")
