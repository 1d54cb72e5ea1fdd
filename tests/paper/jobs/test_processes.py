import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from gradgap._paper.jobs import Done, Progress, run

from cluster import PATIENCE, wait_until
from jobs import toy_work
from jobs.toy_work import cause, item, outcomes

PARENT = """
import contextlib, pathlib, signal, sys
from jobs.toy_work import item, outcomes, sign_in_and_hang

signal.signal(signal.SIGINT, signal.default_int_handler)
with contextlib.suppress(KeyboardInterrupt):
    outcomes([item(key, sign_in_and_hang, pathlib.Path(sys.argv[1])) for key in "abc"], jobs=2)
"""


def test_items_run_at_once_in_no_more_processes_than_asked(tmp_path):
    items = [item(key, toy_work.wait_for_two_processes, tmp_path) for key in "abcd"]
    pids = {pid for pid, _ in outcomes(items, jobs=2).values()}
    assert len(pids - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, pids))


def test_a_killed_process_loses_nothing_and_disturbs_no_other(tmp_path):
    starts = []

    def listen(event):
        if event == Progress(event.key, 0.0):
            starts.append(event.key)
        if event == Done("killed", 0):
            (tmp_path / "go").touch()

    items = [
        item("beside", toy_work.wait_for_file, tmp_path / "go"),
        item("killed", toy_work.die_once, tmp_path / "died"),
        item("after", toy_work.give, 1),
    ]
    assert outcomes(items, listen, jobs=2) == {"beside": 0, "killed": 0, "after": 1}
    assert sorted(starts) == ["after", "beside", "killed", "killed"]


def test_an_item_that_kills_three_processes_fails_alone():
    ended = outcomes([item("killer", toy_work.die), item("fine", toy_work.give, 1)], jobs=2)
    assert "died 3 times" in cause(ended["killer"])
    assert ended["fine"] == 1


def test_what_an_item_prints_goes_to_standard_error(capfd):
    outcomes([item("a", toy_work.print_twice)], jobs=2)
    assert capfd.readouterr() == ("", "from Python\nfrom C\n")


def test_an_error_of_the_listener_leaves_no_process():
    before = multiprocessing.active_children()
    with pytest.raises(ZeroDivisionError):
        run([item(key, toy_work.report_forever) for key in "ab"], lambda event: 1 / 0, jobs=2)
    assert set(multiprocessing.active_children()) <= set(before)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("how", ["Ctrl-C", "killed"])
def test_the_processes_end_with_their_parent(how, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", PARENT, tmp_path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stderr=subprocess.PIPE,
        process_group=0,
    ) as parent:
        try:
            wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
            workers = [psutil.Process(int(file.name)) for file in tmp_path.iterdir()]
            if how == "Ctrl-C":  # a terminal sends it to the whole group
                os.killpg(parent.pid, signal.SIGINT)
                assert parent.communicate(timeout=PATIENCE)[1] == b""
            else:
                parent.kill()
            wait_until(lambda: all(map(has_ended, workers)))
        finally:
            parent.kill()
