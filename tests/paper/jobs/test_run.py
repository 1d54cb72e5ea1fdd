"""What holds wherever the items run: in this process, in local processes or on a cluster."""

import threading
import time

import pytest

from gradgap._paper.jobs import Done, Failed, Progress, run

from jobs import toy_work
from jobs.toy_work import NumbersFile, cause, item, outcomes


@pytest.fixture(params=["serial", "processes", "cluster"])
def where(request):
    if request.param == "cluster":
        return {"scheduler": request.getfixturevalue("cluster").address}
    return {"jobs": 1 if request.param == "serial" else 2}


def test_each_item_gives_its_own_result_or_a_failure_of_one_line(where, client_disk):
    small = NumbersFile.write([1, 2], client_disk / "small.txt")
    large = NumbersFile.write([10, 20], client_disk / "large.txt")
    items = [
        item("small sum", toy_work.power_sum, 1, load=small),
        item("large sum", toy_work.power_sum, 1, load=large),
        item("bad work", toy_work.divide_by_zero),
        item("small squares", toy_work.power_sum, 2, load=small),
        item("bad data", toy_work.give, 0, load=toy_work.missing_data),
    ]
    assert outcomes(items, **where) == {
        "small sum": 3,
        "large sum": 30,
        "bad work": Failed("bad work", "ZeroDivisionError: division by zero"),
        "small squares": 5,
        "bad data": Failed("bad data", "No data here. Download it."),
    }


@pytest.mark.parametrize("where", ["processes", "cluster"], indirect=True)
def test_an_item_that_cannot_be_pickled_fails_alone(where):
    items = [item("local", toy_work.give, lambda: None), item("fine", toy_work.give, 1)]
    ended = outcomes(items, **where)
    assert "local object" in cause(ended["local"])
    assert ended["fine"] == 1


def test_events_reach_the_callers_thread_while_work_goes_on(where, tmp_path):
    events = []
    threads = set()

    def listen(event):
        events.append(event)
        threads.add(threading.current_thread())
        if Done("quick", 1) in events and Progress("slow", 0.5) in events:
            (tmp_path / "go").touch()

    items = [item("quick", toy_work.give, 1), item("slow", toy_work.wait_for_file, tmp_path / "go")]
    assert outcomes(items, listen, **where) == {"quick": 1, "slow": 0}
    assert next(event for event in events if event.key == "slow") == Progress("slow", 0.0)
    assert threads == {threading.current_thread()}


def test_an_interruption_stops_all_work(where):
    def interrupt(event):
        if event.share > 0:
            raise KeyboardInterrupt

    # The cluster's fixture checks that nothing runs on.
    with pytest.raises(KeyboardInterrupt):
        run([item(key, toy_work.report_forever) for key in "abc"], interrupt, **where)


def test_progress_is_passed_on_at_most_four_times_a_second():
    events = []
    started_at = time.monotonic()
    run([item("a", toy_work.report_often)], events.append)
    assert 3 <= len(events) <= 3 + 4 * (time.monotonic() - started_at)
