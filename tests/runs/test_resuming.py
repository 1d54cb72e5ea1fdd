"""A Monitor with ``resume_step``, on a folder that holds a run."""

import copy
import errno
import json
import os
import shutil
from pathlib import Path

import pytest
import torch

import gradgap
from gradgap import GradgapError, GradgapWarning
from gradgap._runs.format import VERSION

import samples


class Job:
    """Training that keeps every step's weights, and can go on from any of them."""

    def __init__(self, out, **options):
        torch.manual_seed(0)
        self.saved, self.data = {0: samples.network()}, samples.data_sets()
        self.options = {**self.data, "samples": 16, "every": 3, "out": out, **options}

    def run(self, start, stop, *, close=True, **options):
        model = copy.deepcopy(self.saved[start or 0])
        options = self.options | {"resume_step": start} | options
        monitor = gradgap.Monitor(model, samples.loss_fn, **options)
        for step in range((start or 0) + 1, stop + 1):
            samples.train(model, monitor, self.data["train"], 1)
            self.saved[step] = copy.deepcopy(model)
        if close:
            monitor.close()
        return monitor


@pytest.fixture(scope="module")
def stored_job(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("run"))
    job.run(None, 6)
    return job


@pytest.fixture
def job(stored_job, tmp_path):
    """A job whose finished run, with probes at steps 0, 3 and 6, is in ``tmp_path``."""
    shutil.copytree(stored_job.options["out"], tmp_path, dirs_exist_ok=True)
    job = Job(tmp_path)
    job.saved = dict(stored_job.saved)
    return job


def steps(run):
    return [probe.step for probe in run.probes]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def uninterrupted():
    return Job(None).run(None, 7).run


@pytest.mark.parametrize(
    "crashes",
    [
        [(6, 2)],  # back past two probes, to a step without one
        [(3, 3), (3, 3)],  # twice, with no progress
        [(4, 0), (7, 7)],  # back to the start, and then a crash after the last step
        [(6, 4), (5, 1)],  # back to before an earlier resume
    ],
    ids=str,
)
def test_after_crashes_the_run_equals_one_that_never_stopped(crashes, uninterrupted, tmp_path):
    job, start = Job(tmp_path), None
    for reached, checkpoint in crashes:
        job.run(start, reached, close=False)
        start = checkpoint
    resumed = job.run(start, 7).run
    assert steps(uninterrupted) == [0, 3, 6, 7]
    assert resumed.probes == uninterrupted.probes
    assert (resumed.cosine, resumed.p_value) == (uninterrupted.cosine, uninterrupted.p_value)
    assert gradgap.load(tmp_path) == resumed


def test_superseded_probes_are_set_aside_and_the_resume_is_on_record(job, tmp_path):
    lines = (tmp_path / "probes.jsonl").read_bytes().splitlines(keepends=True)
    assert steps(job.run(3, 5, every=2).run) == [0, 3, 4, 5]
    assert (tmp_path / "probes.jsonl").read_bytes().startswith(b"".join(lines[:2]))
    assert (tmp_path / "superseded.jsonl").read_bytes() == b"".join(lines[2:])
    header = json.loads((tmp_path / "run.json").read_text())
    assert header["settings"]["every"] == 3
    assert [(r["step"], r["settings"]["every"]) for r in header["resumes"]] == [(3, 2)]


def test_the_last_probe_stays_when_the_run_is_extended(tmp_path):
    job = Job(tmp_path)
    job.run(None, 4)
    assert steps(job.run(4, 4).run) == [0, 3, 4]
    assert steps(job.run(4, 6).run) == [0, 3, 4, 6]
    assert sorted(contents(tmp_path)) == ["probes.jsonl", "run.json"]


def test_the_probe_at_the_resumed_step_is_of_the_weights_that_training_goes_on_from(job, tmp_path):
    before = gradgap.load(tmp_path).probes[0]
    job.saved[0] = samples.network()
    (now,) = job.run(0, 0).run.probes
    assert now == gradgap.measure(job.saved[0], samples.loss_fn, **job.data, samples=16) != before


@pytest.mark.parametrize(
    "change",
    [{}, {"seed": 1, "samples": 24}, {"control": None, "held_out": samples.columns(20)}],
)
def test_step_0_starts_over_with_any_data_and_sets_the_old_run_aside_whole(change, job, tmp_path):
    old = contents(tmp_path)
    run = job.run(0, 0, **change).run
    assert gradgap.load(tmp_path) == run
    assert run.to_dict() == job.run(None, 0, out=None, **change).run.to_dict()
    assert (tmp_path / "superseded.jsonl").read_bytes() == old["probes.jsonl"]
    aside = json.loads((tmp_path / "superseded-headers.jsonl").read_text())
    assert aside == {"header": json.loads(old["run.json"]), "lines": [1, 3]}


def test_step_0_starts_over_from_a_damaged_log(job, tmp_path):
    (tmp_path / "probes.jsonl").write_text("damaged\n")
    run = job.run(0, 0).run
    assert gradgap.load(tmp_path) == run


@pytest.mark.parametrize("step", [0, 3])
def test_another_programs_file_of_the_same_name_is_never_taken_over(step, job, tmp_path):
    (tmp_path / "probes.jsonl").unlink()
    (tmp_path / "run.json").write_text('{"status": "RUNNING"}')
    with pytest.raises(GradgapError, match="not the header of a gradgap run"):
        job.run(step, 3)
    assert contents(tmp_path) == {"run.json": b'{"status": "RUNNING"}'}


@pytest.mark.parametrize("folder", ["none", "absent", "empty log"])
def test_without_a_stored_run_one_begins_at_that_step(folder, job, tmp_path):
    out = None if folder == "none" else tmp_path / "new"
    if folder == "empty log":
        out.mkdir()
        (out / "probes.jsonl").touch()
    run = job.run(4, 6, out=out).run
    assert steps(run) == [4, 6]
    assert out is None or gradgap.load(out) == run


def test_a_line_cut_off_by_a_kill_is_dropped(job, tmp_path):
    log = tmp_path / "probes.jsonl"
    log.write_bytes(log.read_bytes()[:-100])
    job.run(5, 7)
    assert steps(gradgap.load(tmp_path)) == [0, 3, 6, 7]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed 0, not 1.*the same seed"),
        ({"samples": "all"}, 'samples 16, not "all"'),
        ({"mode": "train"}, "the same mode"),
        ({"control": None}, "the same data sets"),
        ({"held_out": samples.columns(20)}, "the same data sets"),
        ({"train": (torch.zeros(90, 2), torch.zeros(90))}, "loss_fn raised"),
        ({"resume_step": -1}, "resume_step is -1"),
    ],
)
def test_a_resume_that_cannot_work_is_refused_and_changes_nothing(change, message, job, tmp_path):
    before = contents(tmp_path)
    with pytest.raises(GradgapError, match=message):
        job.run(3, 4, **change)
    assert contents(tmp_path) == before


def test_a_monitor_left_open_in_this_process_gives_way_and_says_so(tmp_path):
    job = Job(tmp_path)
    old = job.run(None, 5, close=False)
    new = job.run(3, 4)
    with pytest.warns(GradgapWarning, match="another run has taken the folder"):
        old.step()
    assert gradgap.load(tmp_path) == new.run


def test_a_resume_on_a_full_disk_catches_up_and_sets_each_probe_aside_once(tmp_path, monkeypatch):
    job = Job(tmp_path, every=1)
    job.run(None, 5)
    calls, fsync = [], os.fsync

    def full(descriptor):
        calls.append(descriptor)
        if len(calls) in (1, 3):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(GradgapWarning, match="No space left"):
        run = job.run(2, 4).run
    assert gradgap.load(tmp_path) == run
    aside = (tmp_path / "superseded.jsonl").read_bytes().splitlines()
    assert [json.loads(line)["step"] for line in aside] == [3, 4, 5]


def test_a_run_stored_by_an_earlier_release_can_be_resumed(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored" / "v1", tmp_path, dirs_exist_ok=True)
    stored = gradgap.load(tmp_path)
    about = stored.to_dict()["settings"]
    options = {name: about[name] for name in ("samples", "seed", "mode")}
    data, last = samples.data_sets(**about["rows"]), stored.probes[-1].step
    gradgap.Monitor(
        samples.network(), samples.loss_fn, **data, **options, out=tmp_path, resume_step=last + 1
    ).close()
    assert gradgap.load(tmp_path).probes[:-1] == stored.probes
    assert json.loads((tmp_path / "run.json").read_text())["format_version"] == VERSION
    assert sorted(contents(tmp_path)) == ["probes.jsonl", "run.json"]


def test_several_steps_at_once_probe_when_they_pass_a_scheduled_step():
    monitor = Job(None).run(None, 0, close=False)
    assert [getattr(monitor.step(taken=2), "step", 0) for _ in range(5)] == [0, 4, 6, 0, 10]
    with pytest.raises(GradgapError, match="taken is 0"):
        monitor.step(taken=0)
