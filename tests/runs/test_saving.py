"""Saving a whole run to a folder, which may already hold it or another run."""

import errno
import os
import shutil
from pathlib import Path

import pytest

import gradgap
from gradgap import GradgapError
from gradgap._runs.format import VERSION
from gradgap._runs.reader import read
from gradgap._runs.saving import save

import samples


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    samples.monitored(3, out=out, samples=16)
    return out


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_saved_run_is_byte_for_byte_what_its_monitor_wrote(original, tmp_path):
    assert contents(save(tmp_path / "a" / "b", *read(original))) == contents(original)


def test_a_run_of_version_1_is_saved_in_todays_version(tmp_path):
    stored = Path(__file__).parent / "stored" / "v1"
    save(tmp_path, *read(stored))
    assert read(tmp_path)[0]["format_version"] == VERSION
    assert gradgap.load(tmp_path).to_dict() == gradgap.load(stored).to_dict()


def test_saving_again_adds_later_probes_and_never_takes_any_away(original, tmp_path):
    header, records = read(original)
    for count in (2, 2, len(records)):
        save(tmp_path, header, records[:count])
    with pytest.raises(GradgapError, match="with later probes"):
        save(tmp_path, header, records[:2])
    assert contents(tmp_path) == contents(original)


@pytest.mark.parametrize("their_id", ["another", None])
def test_a_folder_with_another_run_is_refused_however_alike_they_are(original, their_id, tmp_path):
    header, records = read(original)
    save(tmp_path, header | {"id": their_id}, records[:1])
    before = contents(tmp_path)
    for our_id in (header["id"], None):
        with pytest.raises(GradgapError, match=r"already holds a run.*another folder"):
            save(tmp_path, header | {"id": our_id}, records)
    assert contents(tmp_path) == before


def test_saving_repairs_the_runs_own_damaged_folder(original, tmp_path):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    (tmp_path / "probes.jsonl").write_text("damaged\n")
    save(tmp_path, *read(original))
    assert contents(tmp_path) == contents(original) | {"superseded.jsonl": b"damaged\n"}


def test_a_full_disk_is_an_error_and_does_not_block_the_next_attempt(
    original, tmp_path, monkeypatch
):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(GradgapError, match=r"Cannot write a run.*No space"):
        save(tmp_path, *read(original))
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("out", [None, 3, "", "file", "file/run"])
def test_what_cannot_be_a_folder_is_refused(original, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("mine")
    with pytest.raises(GradgapError, match="folder"):
        save(out, *read(original))
    assert contents(tmp_path) == {"file": b"mine"}
