"""What a Monitor writes to ``out``, also when the disk is full or the folder is taken."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
import torch

import gradgap
from gradgap import GradgapError, GradgapWarning, Run

import samples


def monitor_into(out, **options):
    model, data = samples.network(), samples.data_sets()
    return gradgap.Monitor(model, samples.loss_fn, **data, every=1, samples=16, out=out, **options)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("options", [{}, {"samples": 24}, {"control": None}])
def test_the_stored_run_equals_the_one_in_memory(options, tmp_path):
    run = samples.monitored(2, out=tmp_path / "a" / "b", **options)
    loaded = gradgap.load(tmp_path / "a" / "b")
    assert loaded == run
    assert (loaded.to_dict(), str(loaded)) == (run.to_dict(), str(run))
    assert loaded != Run(run._header, run._records[:-1], None)


def test_the_folder_holds_a_header_and_short_lines_of_strict_json(tmp_path):
    samples.monitored(2, out=tmp_path, samples=24, seed=3)
    files = contents(tmp_path)
    assert sorted(files) == ["probes.jsonl", "run.json"]
    header = json.loads(files["run.json"])
    assert header["format_version"] == 2
    assert header["versions"]["torch"] == torch.__version__
    assert (header["settings"]["samples"], header["settings"]["seed"]) == (24, 3)
    lines = files["probes.jsonl"].splitlines()
    assert [json.loads(line, parse_constant=pytest.fail)["step"] for line in lines] == [0, 1, 2]
    assert max(map(len, lines)) < 7_000 + 2 * 6_000  # for its two layers


def test_the_log_only_grows_and_can_be_read_at_each_step(tmp_path):
    monitor, before = monitor_into(tmp_path), b""
    for _ in range(3):
        monitor.step()
        now = (tmp_path / "probes.jsonl").read_bytes()
        assert now.startswith(before)
        assert gradgap.load(tmp_path) == monitor.run
        before = now


def test_a_second_writer_and_a_finished_run_are_refused_and_nothing_is_lost(tmp_path):
    (tmp_path / "checkpoint.pt").write_bytes(b"other files may be here")
    first = monitor_into(tmp_path)
    for finish in (first.step, first.close):
        finish()
        before = contents(tmp_path)
        with pytest.raises(GradgapError, match=r"already holds a run.*another folder"):
            monitor_into(tmp_path)
        assert contents(tmp_path) == before


def test_of_two_writers_that_start_together_one_is_refused(tmp_path):
    rivals = []

    def loss_fn(model, batch):
        # After we have found the folder free, and before we claim it.
        if not (tmp_path / "run.json").exists():
            rivals.append(monitor_into(tmp_path, seed=1))
        return samples.loss_fn(model, batch)

    with pytest.raises(GradgapError, match="already holds a run"):
        gradgap.Monitor(samples.network(), loss_fn, **samples.data_sets(), out=tmp_path)
    assert gradgap.load(tmp_path) == rivals[0].run


@pytest.mark.parametrize("out", ["file", "file/run"])
def test_a_folder_that_cannot_be_made_is_refused_at_the_start(out, tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(GradgapError, match="Cannot write a run"):
        monitor_into(tmp_path / out)
    assert (tmp_path / "file").read_text() == "mine"


def test_a_monitor_writes_its_whole_run_again_if_the_folder_is_removed(tmp_path):
    with monitor_into(tmp_path / "run") as monitor:
        shutil.rmtree(tmp_path / "run")
        with pytest.warns(GradgapWarning, match="removed or moved"):
            monitor.step()
    assert gradgap.load(tmp_path / "run") == monitor.run


def test_a_change_of_directory_does_not_move_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monitor = monitor_into("run")
    monkeypatch.chdir(tmp_path.parent)
    monitor.step()
    assert gradgap.load(tmp_path / "run") == monitor.run


@pytest.fixture
def limit_files():
    """The system's own refusal to let a file grow, short write included."""
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size: resource.setrlimit(
        resource.RLIMIT_FSIZE, (soft if size is None else size, hard)
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


def test_a_full_disk_warns_once_and_catches_up_when_there_is_room(tmp_path, limit_files):
    monitor = monitor_into(tmp_path)
    limit_files((tmp_path / "probes.jsonl").stat().st_size + 100)
    with pytest.warns(GradgapWarning, match="Training goes on") as caught:
        steps = [monitor.step().step for _ in range(3)]
    limit_files(None)
    assert (steps, len(caught)) == ([1, 2, 3], 1)
    assert gradgap.load(tmp_path).probes == monitor.run.probes[:1]
    monitor.close()
    assert gradgap.load(tmp_path) == monitor.run


def test_a_disk_that_is_full_from_start_to_end_says_what_was_not_written(tmp_path, monkeypatch):
    def full(*_args, **_options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "mkdir", full)
    with pytest.warns(GradgapWarning, match="No space left") as caught:
        run = samples.monitored(2, out=tmp_path / "run", samples=16)
    assert len(run.probes) == 3
    assert "3 probes could not be written" in str(caught[-1].message)


def test_ctrl_c_right_after_a_write_does_not_write_that_probe_twice(tmp_path, monkeypatch):
    monitor, write = monitor_into(tmp_path), os.write

    def interrupted(file, data):
        monkeypatch.undo()
        write(file, data)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "write", interrupted)
    with pytest.raises(KeyboardInterrupt), monitor:
        monitor.step()
    assert [probe.step for probe in gradgap.load(tmp_path).probes] == [0, 1]
