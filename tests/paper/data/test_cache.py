import errno
import os
import subprocess
import sys

import pytest

from gradgap._files import streams
from gradgap._paper.data import cache

SLOW_BUILD = """
import os, sys, time
from pathlib import Path
from gradgap._paper.data import cache

source, log = map(Path, sys.argv[1:3])

def build(folder):
    with log.open("a") as file:
        file.write("built\\n")
    (folder / "copy").write_text("half")
    if sys.argv[3] == "die":
        os._exit(1)
    time.sleep(0.3)
    (folder / "copy").write_text(source.read_text())

print("ready", flush=True)
sys.stdin.read()
print((cache.entry("test", source, [source], build) / "copy").read_text())
"""


@pytest.fixture
def source(data, write):
    return write(data / "source", "first")


def copy_of(source, builds, made_with=""):
    def build(folder):
        builds.append(folder)
        (folder / "copy").write_text(source.read_text())

    return cache.entry("test", source, [source], build, made_with) / "copy"


def start(source, log, then):
    command = [sys.executable, "-c", SLOW_BUILD, source, log, then]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_an_entry_is_built_once_and_outside_the_data(source, data, cache_dir):
    builds = []
    assert copy_of(source, builds) == copy_of(source, builds)
    assert [draft.parent for draft in builds] == [cache_dir]
    assert list(data.iterdir()) == [source]


def test_a_stale_entry_is_replaced(source, cache_dir):
    builds = []
    copy_of(source, builds)
    source.write_text("other")
    os.utime(source, (1, 1))
    assert copy_of(source, builds).read_text() == "other"
    copy_of(source, builds, made_with="a newer library")
    assert len(builds) == 3
    assert len(list(cache_dir.glob("*/copy"))) == 1


@pytest.mark.parametrize("name", ["copy", "sizes.json"])
def test_an_entry_that_is_cut_short_is_built_again(name, source):
    builds = []
    os.truncate(copy_of(source, builds).with_name(name), 2)
    assert copy_of(source, builds).read_text() == "first"
    assert len(builds) == 2


def test_two_processes_share_one_build(source, tmp_path):
    log = tmp_path / "log"
    with start(source, log, "finish") as first, start(source, log, "finish") as second:
        assert first.stdout.readline() == second.stdout.readline() == "ready\n"
        first.stdin.close()
        second.stdin.close()
        assert first.stdout.read() == second.stdout.read() == "first\n"
    assert log.read_text() == "built\n"


def test_what_a_killed_process_left_is_not_used(source, tmp_path, cache_dir):
    with start(source, tmp_path / "log", "die") as process:
        process.communicate()
    assert [path.read_text() for path in cache_dir.glob("*/copy")] == ["half"]
    copy_of(source, [])
    assert [path.read_text() for path in cache_dir.glob("*/copy")] == ["first"]


def test_a_full_disk_is_blamed_on_the_cache_and_leaves_nothing(source, cache_dir, refusal):
    def build(folder):
        with streams.open_bytes(source):
            (folder / "copy").write_text("half")
            raise OSError(errno.ENOSPC, "No space left on device")

    assert "Set GRADGAP_CACHE" in refusal(cache.entry, "test", source, [source], build)
    assert list(cache_dir.glob("*/copy")) == []
