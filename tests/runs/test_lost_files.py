"""What a writer does when something else has edited, moved or removed a run's files."""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import gradgap
from gradgap import GradgapWarning
from gradgap._runs import Record, Run, Writer, with_new_id
from gradgap._runs.reader import read

HEADER, (PROBE, *_) = read(Path(__file__).parent / "stored" / "v2")


class Job:
    """Drives a Writer as a Monitor does, with copies of a stored probe in place of a model."""

    def __init__(self, out, note="ours"):
        self.header = with_new_id(HEADER)
        self.records = []
        self.note = note
        self.writer = Writer(out, resuming=False)
        self.writer.start(self.header, [], None)
        self.step()

    def step(self):
        probe = replace(PROBE.measurement, step=len(self.records), notes=(self.note,))
        self.records.append(Record(probe, PROBE.evidence))
        self.writer.add(self.records[-1])

    def close(self):
        self.writer.close()

    @property
    def run(self):
        return Run(self.header, self.records, None)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def rewrite(file, change, *, in_place=True):
    new = file if in_place else file.with_name("new")
    new.write_bytes(change(file.read_bytes()))
    new.replace(file)


def without_the_first_line(data):
    return data.split(b"\n", 1)[1]


def in_reverse(data):
    return b"".join(reversed(data.splitlines(keepends=True)))


EDITS = {
    "saved again unchanged": lambda log: rewrite(log, bytes, in_place=False),
    "a line deleted in place": lambda log: rewrite(log, without_the_first_line),
    "emptied": lambda log: log.write_bytes(b""),
    "cut within a line": lambda log: rewrite(log, lambda data: data[:-100]),
    "reordered, at the same size": lambda log: rewrite(log, in_reverse),
    "lines repeated": lambda log: rewrite(log, lambda data: data * 2),
    "Windows line ends": lambda log: rewrite(log, lambda data: data.replace(b"\n", b"\r\n")),
    "UTF-16": lambda log: rewrite(log, lambda data: data.decode().encode("utf-16")),
    "header removed": lambda log: log.with_name("run.json").unlink(),
}
REMOVALS = {
    "folder removed": shutil.rmtree,
    "its parent removed": lambda out: shutil.rmtree(out.parent),
    "folder renamed": lambda out: out.rename(out.with_name("moved")),
    "log removed": lambda out: (out / "probes.jsonl").unlink(),
    "log rotated": lambda out: (out / "probes.jsonl").rename(out / "probes.jsonl.1"),
}


@pytest.mark.parametrize("then", ["step", "close"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_log_is_whole_again_after_the_next_probe_or_at_the_end(edit, then, tmp_path):
    with closing(Job(tmp_path)) as job:
        job.step()
        EDITS[edit](tmp_path / "probes.jsonl")
        getattr(job, then)()
        assert gradgap.load(tmp_path) == job.run
    assert sorted(contents(tmp_path)) == ["probes.jsonl", "run.json"]


@pytest.mark.parametrize("then", ["step", "close"])
@pytest.mark.parametrize("removal", REMOVALS)
def test_a_removed_run_is_written_again_with_one_warning(removal, then, tmp_path):
    out = tmp_path / "runs" / "a"
    with closing(Job(out)) as job:
        job.step()
        REMOVALS[removal](out)
        with pytest.warns(GradgapWarning, match="removed or moved") as caught:
            getattr(job, then)()
        assert len(caught) == 1
    assert gradgap.load(out) == job.run


def test_a_log_from_elsewhere_is_set_aside_and_not_overwritten(tmp_path):
    Job(tmp_path / "other", note="theirs").close()
    theirs = (tmp_path / "other" / "probes.jsonl").read_bytes()
    with closing(Job(tmp_path / "ours")) as job:
        (tmp_path / "ours" / "probes.jsonl").write_bytes(theirs)
        with pytest.warns(GradgapWarning, match=r"is in superseded\.jsonl"):
            job.step()
    assert gradgap.load(tmp_path / "ours") == job.run
    assert (tmp_path / "ours" / "superseded.jsonl").read_bytes() == theirs


def test_an_overwritten_header_is_set_aside_and_written_again(tmp_path):
    with closing(Job(tmp_path)) as job:
        (tmp_path / "run.json").write_text('{"mine": 1}')
        with pytest.warns(GradgapWarning, match=r"is in superseded-headers\.jsonl"):
            job.step()
    assert gradgap.load(tmp_path) == job.run
    aside = json.loads((tmp_path / "superseded-headers.jsonl").read_text())
    assert aside == {"header": {"mine": 1}, "lines": None}


@pytest.mark.parametrize("finished", [False, True])
def test_a_run_that_has_taken_the_emptied_folder_is_left_alone(finished, tmp_path):
    out = tmp_path / "run"
    first = Job(out)
    shutil.rmtree(out)
    second = Job(out)  # with the same settings, and maybe in the same second
    if finished:
        second.close()
    before = contents(out)
    with pytest.warns(GradgapWarning, match="another run has taken the folder"):
        first.step()
    with pytest.warns(GradgapWarning, match=r"could not be written.*run\.save"):
        first.close()
    assert contents(out) == before


def test_a_link_that_now_points_elsewhere_does_not_move_the_run(tmp_path):
    latest = tmp_path / "latest"
    for name in "ab":
        (tmp_path / name).mkdir()
    latest.symlink_to(tmp_path / "a")
    with closing(Job(latest)) as job:
        latest.unlink()
        latest.symlink_to(tmp_path / "b")
        job.step()
    assert gradgap.load(tmp_path / "a") == job.run
    assert contents(tmp_path / "b") == {}
