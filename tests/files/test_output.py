"""Writing a command's files."""

import errno
from pathlib import Path

import pytest

from gradgap import GradgapError
from gradgap._files.output import fresh_folder, write_whole


def test_a_fresh_folder_takes_the_first_free_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out-2").write_text("a file of the user's")
    assert [fresh_folder("out").name for _ in range(3)] == ["out", "out-3", "out-4"]


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path, monkeypatch):
    def fill_the_disk(path, contents):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    write_whole(tmp_path / "page", "earlier")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(GradgapError, match=r"No space left on device.*--out"):
        write_whole(tmp_path / "page", "later")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
