"""What holds wherever the tasks run."""

import threading
import time

import numpy as np
import pytest

from gradgap import GradgapError
from gradgap._paper.jobs import Done, Failed, Progress, run

from jobs import errands
from jobs.errands import Mapped, cause, outcomes, task


@pytest.fixture(params=["serial", "processes", "cluster"])
def where(request):
    if request.param == "cluster":
        return {"scheduler": request.getfixturevalue("cluster").address}
    return {"jobs": 1 if request.param == "serial" else 2}


def test_results_equal_a_plain_loop(where, client_disk):
    arrays = np.random.default_rng(0).normal(size=(2, 1000))
    loaders = [Mapped.of(each, client_disk / f"{i}.npy") for i, each in enumerate(arrays)]
    cases = {f"{i}^{power}": (i, power) for power in (1, 2, 3) for i in (0, 1)}
    tasks = [task(key, errands.power_sum, p, load=loaders[i]) for key, (i, p) in cases.items()]
    assert outcomes(tasks, **where) == {
        key: (arrays[i] ** p).sum() for key, (i, p) in cases.items()
    }


def test_a_failure_is_one_line_and_spares_the_others(where):
    tasks = [
        task("work", errands.divide_by_zero),
        task("load", errands.give, 0, load=errands.missing_data),
        task("fine", errands.give, 1),
    ]
    assert outcomes(tasks, **where) == {
        "work": Failed("work", "ZeroDivisionError: division by zero"),
        "load": Failed("load", "No data here. Download it."),
        "fine": 1,
    }


@pytest.mark.parametrize("where", ["processes", "cluster"], indirect=True)
def test_what_cannot_travel_fails_only_its_own_task(where):
    tasks = [
        task("work out", errands.give, lambda: None),
        task("work in", errands.give, errands.Unloadable()),
        task("result out", errands.make, errands.a_lambda),
        task("result in", errands.make, errands.Unloadable),
        task("fine", errands.give, 1),
    ]
    ended = outcomes(tasks, **where)
    assert all("local object" in cause(ended[key]) for key in ("work out", "result out"))
    assert all("not a number" in cause(ended[key]) for key in ("work in", "result in"))
    assert ended["fine"] == 1


def test_events_reach_the_callers_thread_while_work_goes_on(where, tmp_path):
    events, threads = [], set()

    def listen(event):
        events.append(event)
        threads.add(threading.current_thread())
        if Done("quick", 1) in events and Progress("slow", 0.5) in events:
            (tmp_path / "gate").touch()

    tasks = [task("quick", errands.give, 1), task("slow", errands.gated, tmp_path / "gate")]
    assert outcomes(tasks, listen, **where) == {"quick": 1, "slow": 0}
    assert next(each for each in events if each.key == "slow") == Progress("slow", 0.0)
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("error", [OSError("disk full"), KeyboardInterrupt()], ids=repr)
def test_an_error_of_the_listener_stops_everything(where, error):
    def listen(event):
        assert isinstance(event, Progress)
        if event.share:
            raise error

    with pytest.raises(type(error)) as caught:
        run([task(key, errands.stubborn) for key in "abc"], listen, **where)
    assert caught.value is error


def test_progress_is_throttled():
    events, start = [], time.monotonic()
    run([task("a", errands.many_steps)], events.append)
    assert 3 <= len(events) <= 3 + 4 * (time.monotonic() - start)


def test_tasks_start_in_order():
    assert list(outcomes([task(key, errands.give, 0) for key in "cab"])) == list("cab")


def test_keys_must_differ():
    with pytest.raises(ValueError, match="key of its own"):
        run([task("a", errands.give, 0)] * 2, print)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"jobs": 0}, "at least 1"), ({"jobs": 2, "scheduler": "127.0.0.1"}, "not both")],
)
def test_senseless_options_are_refused(options, message):
    with pytest.raises(GradgapError, match=message):
        run([], print, **options)
