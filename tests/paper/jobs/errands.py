"""Tiny loaders and works, in a module that workers can import. They meet through files."""

import os
import signal
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gradgap import GradgapError
from gradgap._paper.jobs import Done, Failed, Progress, Task, run

from cluster import wait_until


def task(key, work, *arguments, load=int):
    return Task(key, load, partial(work, *arguments))


def outcomes(tasks, on_event=lambda event: None, **where):
    """Each key's result or Failed, after checking that it ended once and then fell silent."""
    ended = {}

    def listen(event):
        assert event.key not in ended
        if not isinstance(event, Progress):
            ended[event.key] = event.result if isinstance(event, Done) else event
        on_event(event)

    run(tasks, listen, **where)
    assert ended.keys() == {each.key for each in tasks}
    return ended


def cause(outcome):
    assert isinstance(outcome, Failed)
    return outcome.cause


@dataclass(frozen=True)
class Mapped:
    """Maps a .npy file, and notes beside it which process did."""

    path: Path

    @classmethod
    def of(cls, values, path):
        import numpy as np

        np.save(path, values)
        return cls(path)

    def __call__(self):
        import numpy as np

        with self.path.with_suffix(".loads").open("a") as log:
            print(os.getpid(), file=log)
        return np.load(self.path, mmap_mode="r")

    def loads(self):
        return [int(pid) for pid in self.path.with_suffix(".loads").read_text().split()]


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def missing_data():
    raise GradgapError("No data here.\nDownload it.")


def power_sum(power, data, report):
    return float((data**power).sum())


def give(value, data, report):
    return value


def make(factory, data, report):
    return factory()


def needs_colours(gate, data, report):
    import colorsys  # noqa: F401

    return gated(gate, data, report)


def a_lambda():
    return lambda: None


def divide_by_zero(data, report):
    return 1 / 0


def die(data, report):
    os.kill(os.getpid(), signal.SIGKILL)


def leave(data, report):
    os._exit(7)


def chatter(data, report):
    print("from Python", flush=True)
    os.write(1, b"from C\n")


def many_steps(data, report):
    for step in range(100_000):
        report(step / 100_000)


def stubborn(data, report):
    """Never ends, and swallows every ordinary error."""
    while True:
        try:
            report(0.5)
        except Exception:
            continue
        time.sleep(0.01)


def gated(gate, data, report):
    """Reports one half until the file exists."""
    wait_until(lambda: report(0.5) or gate.exists())
    return float(data if isinstance(data, int) else data.sum())


def silent(folder, data, report):
    """Signs in and never reports."""
    (folder / str(os.getpid())).touch()
    wait_until(lambda: False)


_running = []


def meet(folder, count, data, report):
    """Waits until ``count`` processes have come. Tells whether it had its own to itself."""
    _running.append(None)
    (folder / str(os.getpid())).touch()
    wait_until(lambda: len(list(folder.iterdir())) >= count)
    time.sleep(0.05)  # Room for an intruder.
    alone = len(_running) == 1
    _running.pop()
    return os.getpid(), alone
