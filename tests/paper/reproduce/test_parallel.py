"""Real jobs give the same files, bit for bit, wherever they run."""

import json
from pathlib import Path

import pytest

from cluster import local_cluster

pytestmark = pytest.mark.usefixtures("toy_study", "blank_figures")


def stored_numbers(folder):
    """Return each stored result without its time, and each run's probes."""
    numbers = {}
    for file in [*Path(folder).glob("*/*/summary.json"), *Path(folder).glob("toy/*.json")]:
        numbers[file.relative_to(folder)] = json.loads(file.read_text()) | {"seconds": None}
    for file in Path(folder).glob("*/*/probes.jsonl"):
        numbers[file.relative_to(folder)] = file.read_bytes()
    return numbers


def test_a_local_process_equals_a_serial_run(reproduce):
    assert reproduce("onehot-fc", "--out", "serial")[0] == 0
    assert reproduce("onehot-fc", "--out", "local", "--jobs", 2)[0] == 0
    assert len(stored_numbers("serial")) == 2
    assert stored_numbers("local") == stored_numbers("serial")


def test_a_cluster_that_sees_none_of_our_files_equals_a_serial_run(reproduce, tmp_path):
    for part, commands in [("train", range(100)), ("test", range(100, 110))]:
        lines = [f"IN: walk {n % 7} {n % 11} OUT: {n % 11} {n % 7}\n" for n in commands]
        Path(f"tasks_{part}_simple.txt").write_text("".join(lines))
    arguments = ("scan-simple-lstm", "toy", "--seeds", 2, "--data-dir", tmp_path)
    # The toy study counts the files in --data-dir, so both folders must be there from the start.
    Path("serial").mkdir()
    Path("dask").mkdir()

    assert reproduce(*arguments, "--out", "serial")[0] == 0
    with local_cluster(workers=1, hidden=[tmp_path]) as cluster:
        status, result, _ = reproduce(*arguments, "--out", "dask", "--scheduler", cluster.address)
        assert (status, result["failed"]) == (0, {})
        cluster.wait_until_clean()
    assert len(stored_numbers("serial")) == 6
    assert stored_numbers("dask") == stored_numbers("serial")
