"""Ten times the samples, the parameters or the probes, and the time that commands take."""

import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import gradgap
from gradgap._cli.stored_runs import write_report

from subjects import dense
from timing import interleaved, ratio, row, table

FEW, MANY = 200, 2000

# The widths give a tenth, about the same as, 10 and 100 times the paper's fully connected network.
_WIDTHS = {"0.09": 35, "0.9": 261, "9": 1232, "90": 4456}


def main(device, rounds):
    table(
        "Ten times as much: the time over that of the smaller case", "what grows", "timed", "ratio"
    )
    with tempfile.TemporaryDirectory() as folder:
        for size in ("0.9", "9"):
            small = dense(_WIDTHS[size], device)
            found = _probing(small, small, folder, 3 * rounds, samples=2560)
            row(f"samples, 256 to 2,560, on {size} million parameters", "a probe", found)
        for first, second in zip(_WIDTHS, list(_WIDTHS)[1:], strict=False):
            pair = (dense(_WIDTHS[size], device) for size in (first, second))
            row(
                f"parameters, {first} to {second} million",
                "a probe",
                _probing(*pair, folder, rounds),
            )

        grown, tiny, runs = f"probes, {FEW:,} to {MANY:,}", dense(8, device, side=2), {}

        def monitor(probes):
            runs[probes] = Path(tempfile.mkdtemp(dir=folder))
            with tiny.probing(out=runs[probes]) as watching:
                for _ in range(probes - 1):
                    watching.step()

        row(grown, "all probes", _tenfold(monitor, min(rounds, 3)))
        row(
            grown,
            "`load`, and the verdict",
            _tenfold(lambda n: str(gradgap.load(runs[n])), 3 * rounds),
        )
        page = partial(write_report, out=Path(folder, "page"), overwrite=True)
        page([runs[FEW]])
        row(grown, "the report", _tenfold(lambda n: page([runs[n]]), rounds))
        _commands(runs[MANY], 3 * rounds)


def _probing(small, large, folder, rounds, **options_of_large):
    with ExitStack() as stack:
        first = stack.enter_context(small.probing(out=tempfile.mkdtemp(dir=folder)))
        second = stack.enter_context(
            large.probing(out=tempfile.mkdtemp(dir=folder), **options_of_large)
        )
        works = {"small": first.step, "large": second.step}
        times = interleaved(works, rounds)
    return ratio(times["large"], times["small"])


def _tenfold(work, rounds):
    times = interleaved({probes: partial(work, probes) for probes in (FEW, MANY)}, rounds)
    return ratio(times[MANY], times[FEW])


def _commands(run, rounds):
    command = Path(sysconfig.get_path("scripts"), "gradgap")
    lines = {
        "numpy": [sys.executable, "-c", "import numpy"],
        "`gradgap --help`": [command, "--help"],
        f"`gradgap show`, {MANY:,} probes": [command, "show", run],
    }
    works = {
        name: partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL)
        for name, line in lines.items()
    }
    times = interleaved(works, rounds)
    table('Commands: their time over that of `python -c "import numpy"`', "command", "ratio")
    for name in list(lines)[1:]:
        row(name, ratio(times[name], times["numpy"]))
