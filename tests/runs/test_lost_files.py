"""What is on disk after something else has touched a run's folder."""

import json
import shutil

import pytest

import gradgap
from gradgap import GradgapWarning

import samples


def monitor_into(out, **options):
    model, data = samples.network(), samples.data_sets()
    options = {"samples": 16, "every": 1, "out": out} | options
    return gradgap.Monitor(model, samples.loss_fn, **data, **options)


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
    with monitor_into(tmp_path) as monitor:
        monitor.step()
        EDITS[edit](tmp_path / "probes.jsonl")
        getattr(monitor, then)()
        assert gradgap.load(tmp_path) == monitor.run
    assert sorted(contents(tmp_path)) == ["probes.jsonl", "run.json"]


@pytest.mark.parametrize("then", ["step", "close"])
@pytest.mark.parametrize("removal", REMOVALS)
def test_a_removed_run_is_written_again_with_one_warning(removal, then, tmp_path):
    out = tmp_path / "runs" / "a"
    with monitor_into(out) as monitor:
        monitor.step()
        REMOVALS[removal](out)
        with pytest.warns(GradgapWarning, match="removed or moved") as caught:
            getattr(monitor, then)()
        assert len(caught) == 1
    assert gradgap.load(out) == monitor.run


def test_a_log_from_elsewhere_is_set_aside_and_not_overwritten(tmp_path):
    monitor_into(tmp_path / "other", seed=1).close()
    theirs = (tmp_path / "other" / "probes.jsonl").read_bytes()
    with monitor_into(tmp_path / "ours") as monitor:
        (tmp_path / "ours" / "probes.jsonl").write_bytes(theirs)
        with pytest.warns(GradgapWarning, match=r"is in superseded\.jsonl"):
            monitor.step()
    assert gradgap.load(tmp_path / "ours") == monitor.run
    assert (tmp_path / "ours" / "superseded.jsonl").read_bytes() == theirs


def test_an_overwritten_header_is_set_aside_and_written_again(tmp_path):
    with monitor_into(tmp_path) as monitor:
        (tmp_path / "run.json").write_text('{"mine": 1}')
        with pytest.warns(GradgapWarning, match=r"is in superseded-headers\.jsonl"):
            monitor.step()
    assert gradgap.load(tmp_path) == monitor.run
    aside = json.loads((tmp_path / "superseded-headers.jsonl").read_text())
    assert aside == {"header": {"mine": 1}, "lines": None}


@pytest.mark.parametrize("finished", [False, True])
def test_a_run_that_has_taken_the_emptied_folder_is_left_alone(finished, tmp_path):
    out = tmp_path / "run"
    first = monitor_into(out)
    shutil.rmtree(out)
    second = monitor_into(out)  # with the same settings, and maybe in the same second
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
    with monitor_into(latest) as monitor:
        latest.unlink()
        latest.symlink_to(tmp_path / "b")
        monitor.step()
    assert gradgap.load(tmp_path / "a") == monitor.run
    assert contents(tmp_path / "b") == {}
