"""Tiny work items, in a module that other processes can import. They synchronise through files."""

import os
import signal
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gradgap import GradgapError
from gradgap._paper.jobs import Done, Failed, Progress, WorkItem, run

from cluster import wait_until


def item(key, work, *arguments, load=int):
    return WorkItem(key, load, partial(work, *arguments))


def outcomes(items, on_event=lambda event: None, **where):
    """Return each key's result or Failed, and check that no event follows an item's end."""
    ended = {}

    def listen(event):
        assert event.key not in ended
        if isinstance(event, Done):
            ended[event.key] = event.result
        elif not isinstance(event, Progress):
            ended[event.key] = event
        on_event(event)

    run(items, listen, **where)
    assert ended.keys() == {each.key for each in items}
    return ended


def cause(outcome):
    assert isinstance(outcome, Failed)
    return outcome.cause


@dataclass(frozen=True)
class NumbersFile:
    """Loads the numbers in a text file, and notes beside it which process did."""

    path: Path

    @classmethod
    def write(cls, numbers, path):
        path.write_text(" ".join(map(str, numbers)))
        return cls(path)

    def __call__(self):
        with self.path.with_suffix(".loads").open("a") as log:
            print(os.getpid(), file=log)
        return [float(word) for word in self.path.read_text().split()]

    def loading_pids(self):
        return [int(pid) for pid in self.path.with_suffix(".loads").read_text().split()]


def missing_data():
    raise GradgapError("No data here.\nDownload it.")


def power_sum(power, data, report):
    return sum(number**power for number in data)


def give(value, data, report):
    return value


def call(function, data, report):
    return function()


def divide_by_zero(data, report):
    report(0.5)
    return 1 / 0


def die(data, report):
    os.kill(os.getpid(), signal.SIGKILL)


def die_once(file, data, report):
    if not file.exists():
        file.touch()
        die(data, report)
    return data


def print_twice(data, report):
    print("from Python")
    os.write(1, b"from C\n")


def report_often(data, report):
    for step in range(100_000):
        report(step / 100_000)


def report_forever(data, report):
    while True:
        report(0.5)
        time.sleep(0.01)


def wait_for_file(file, data, report):
    """Report one half until the file exists, and then return the data."""
    wait_until(lambda: report(0.5) or file.exists())
    return data


def import_then_wait_for_file(file, data, report):
    import this_worker_has_it  # noqa: F401

    return wait_for_file(file, data, report)


def sign_in_and_hang(folder, data, report):
    (folder / str(os.getpid())).touch()
    wait_until(lambda: False)


_running = []


def wait_for_two_processes(folder, data, report):
    """Return this process's pid, and whether it ran nothing else meanwhile."""
    _running.append(None)
    (folder / str(os.getpid())).touch()
    wait_until(lambda: len(list(folder.iterdir())) >= 2)
    time.sleep(0.05)  # time for another item to start in this process, if it could
    was_alone = len(_running) == 1
    _running.pop()
    return os.getpid(), was_alone


def describe_arrays(data, report):
    return [(array.tolist(), array.dtype.str, array.flags.aligned) for array in data]
