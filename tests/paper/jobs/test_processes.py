import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from gradgap._paper.jobs import run

from cluster import PATIENCE, wait_until
from jobs import errands
from jobs.errands import cause, outcomes, task

PARENT = """
import signal, sys
from pathlib import Path
from jobs import errands

folder = Path(sys.argv[1])
if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        errands.outcomes([errands.task(key, errands.silent, folder) for key in "ab"], jobs=2)
    except KeyboardInterrupt:
        pass
elif sys.argv[2] == "importing":
    errands.silent(folder, None, None)
"""


def test_tasks_run_at_once_in_no_more_processes_than_asked(tmp_path):
    ended = outcomes([task(key, errands.meet, tmp_path, 2) for key in "abcd"], jobs=2)
    assert len({pid for pid, _ in ended.values()} - {os.getpid()}) == 2
    assert not multiprocessing.active_children()


def test_a_death_fails_only_its_own_task(tmp_path):
    gate = tmp_path / "gate"
    tasks = [
        task("beside", errands.gated, gate),
        task("killed", errands.die),
        task("left", errands.leave),
        task("after", errands.give, 1),
    ]
    ended = outcomes(tasks, lambda event: event.key == "after" and gate.touch(), jobs=2)
    assert "lack of memory" in cause(ended["killed"])
    assert "exit code 7" in cause(ended["left"])
    assert (ended["beside"], ended["after"]) == (0, 1)


def test_what_a_task_prints_goes_to_standard_error(capfd):
    outcomes([task("a", errands.chatter)], jobs=2)
    assert capfd.readouterr() == ("", "from Python\nfrom C\n")


def test_an_error_of_the_listener_leaves_no_process():
    with pytest.raises(ZeroDivisionError):
        run([task(key, errands.stubborn) for key in "ab"], lambda event: 1 / 0, jobs=2)
    assert not multiprocessing.active_children()


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("name", "moment"),
    [
        ("SIGINT", "working"),
        ("SIGINT", "importing"),
        ("SIGTERM", "working"),
        ("SIGKILL", "working"),
    ],
)
def test_workers_end_silently_with_their_parent(name, moment, tmp_path):
    script, folder = tmp_path / "parent.py", tmp_path / "pids"
    script.write_text(PARENT)
    folder.mkdir()
    with subprocess.Popen(
        [sys.executable, script, folder, moment],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        stderr=subprocess.PIPE,
        process_group=0,
    ) as parent:
        try:
            wait_until(lambda: len(list(folder.iterdir())) == 2)
            workers = [psutil.Process(int(path.name)) for path in folder.iterdir()]
            # A terminal sends Ctrl-C to the whole group.
            (os.killpg if name == "SIGINT" else os.kill)(parent.pid, signal.Signals[name])
            assert parent.communicate(timeout=PATIENCE / 2)[1] == b""
            wait_until(lambda: all(map(gone, workers)))
        finally:
            parent.kill()
