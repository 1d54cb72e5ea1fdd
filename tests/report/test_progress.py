"""The progress of a slow probe, on a clock that the tests set."""

import io
import math
import random
import sys
import threading
from types import SimpleNamespace

import pytest
from rich.console import Console
from rich.live import Live
from tqdm import tqdm

from gradgap._report import progress
from gradgap._report.progress import probe_progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


class Broken(Terminal):
    def write(self, text):
        raise OSError("the pipe is gone")


@pytest.fixture
def probe(monkeypatch):
    """Runs a probe from its calls of ``advance``, each as (seconds, done, total)."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "monotonic", lambda: clock.now)
    monkeypatch.setattr(progress, "_SECONDS_OF_SILENCE", 2)
    monkeypatch.setattr(progress._ProbeDisplay, "last_line_at", -math.inf)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")

    def run(stream, *calls, title="Probing step 120"):
        start = clock.now
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            with probe_progress(title) as advance:
                for seconds, done, total in calls:
                    clock.now = start + seconds
                    advance(done, total)
                    assert sys.stderr is stream

    return run


@pytest.mark.parametrize("kind", [Terminal, Notebook, io.StringIO])
def test_a_quick_probe_shows_nothing(probe, kind):
    stream = kind()
    probe(stream, (0.1, 10, 100), (1.9, 100, 100))
    assert stream.getvalue() == ""


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_a_bar_shows_the_time_left_of_a_growing_total_and_is_erased(probe, kind, capsys):
    stream = kind()
    probe(stream, (4, 500, 1000), (4.01, 501, 1000), (10, 1000, 4000))
    before, half, quarter, blank, after = stream.getvalue().split("\r")
    assert half.startswith(f"Probing step 120 [{'━' * 10:20}] 500 of 1,000 rows, 0:00:04 left")
    assert f"[{'━' * 5:20}] 1,000 of 4,000 rows, 0:00:30 left" in quarter
    assert (before, blank, after) == ("", " " * 79, "")
    assert len(half) == len(quarter) == 79
    assert capsys.readouterr().out == ""


def test_the_bar_fits_a_narrow_terminal_and_is_erased_after_an_error(probe, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    stream = Terminal()
    with pytest.raises(ValueError, match="unpack"):
        probe(stream, (3, 1, 2), ())
    assert [len(line) for line in stream.getvalue().split("\r")] == [0, 29, 29, 0]


def test_a_log_gets_a_plain_line_at_most_every_30_seconds_even_over_many_probes(probe):
    log = io.StringIO()
    probe(log, *((seconds, seconds, 100) for seconds in range(41)))
    probe(log, (5, 1, 2))
    probe(log, (20, 0, 0), title="Probing step 130")
    assert log.getvalue().split("\n") == [
        "Probing step 120: 2 of 100 rows, 0:01:38 left",
        "Probing step 120: 32 of 100 rows, 0:01:08 left",
        "Probing step 130: 0 of 0 rows",
        "",
    ]


def test_no_stream_makes_it_raise(probe):
    closed = Terminal()
    closed.close()
    for stream in (None, object(), closed, Broken()):
        probe(stream, (3, 1, 2), (40, 2, 2))


def test_it_starts_no_thread_and_draws_no_random_number(probe, monkeypatch):
    started = []
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread))
    state = random.getstate()
    stream = Terminal()
    probe(stream, (3, 1, 2))
    assert "1 of 2 rows" in stream.getvalue()
    assert (started, random.getstate()) == ([], state)


def test_under_a_live_display_of_rich_a_line_is_printed_above_it(probe):
    screen = Terminal()
    with Live("epoch 3", console=Console(file=screen, color_system=None), auto_refresh=False):
        probe(sys.stderr, (3, 1, 2))
    assert "Probing step 120: 1 of 2 rows, 0:00:03 left\nepoch 3" in screen.getvalue()


def test_beside_tqdm_it_stays_on_one_line_which_tqdm_then_draws_again(probe):
    screen = Terminal()
    with tqdm(total=5, file=screen, mininterval=0, desc="epoch") as bar:
        probe(screen, (3, 1, 2))
        bar.update()
        *_, ours, blank, _, theirs = screen.getvalue().split("\r")
        assert "\n" not in screen.getvalue()
    assert ours.startswith("Probing")
    assert blank.isspace()
    assert theirs.startswith("epoch:  20%")


def test_a_command_with_bars_of_its_own_keeps_its_probes_silent(probe):
    silent, after = Terminal(), Terminal()
    with progress.without_probe_progress():
        probe(silent, (3, 10, 100))
    probe(after, (3, 10, 100))
    assert silent.getvalue() == ""
    assert "10 of 100 rows" in after.getvalue()
