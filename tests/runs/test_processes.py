"""A writer in another process, which is killed. It needs no model, so it imports no torch."""

import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import gradgap
from gradgap import GradgapError
from gradgap._runs.reader import read

import samples

START = """
import dataclasses, os, pathlib, pickle, sys
from gradgap._runs import Record, Writer

header, (first, *_) = pickle.load(sys.stdin.buffer)
writer = Writer(pathlib.Path(sys.argv[1]), resuming=False)
writer.start(header, [], None)

def add(step):
    writer.add(Record(dataclasses.replace(first.measurement, step=step), first.evidence))
"""

KEEPS_WRITING = """
for step in range(2_000):
    add(step)
    print("pydantic" in sys.modules, flush=True)
sys.stdin.read()
"""

READS_AND_FORKS = """
import gradgap

add(0)
gradgap.load(sys.argv[1])  # closing another descriptor of the log must not release the lock
if not os.fork():  # like a loader's worker, which outlives its parent for a while
    print(flush=True)
sys.stdin.read()
"""


@contextmanager
def writing(folder, script):
    """A process that writes copies of a stored probe to ``folder``."""
    command = [sys.executable, "-c", START + script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        pickle.dump(read(Path(__file__).parent / "stored" / "v2"), process.stdin)
        process.stdin.flush()
        yield process


def monitor_into(out, **options):
    model, data = samples.network(), samples.data_sets()
    return gradgap.Monitor(model, samples.loss_fn, **data, samples=16, out=out, **options)


def test_after_a_kill_every_finished_probe_loads_and_the_writer_needed_no_pydantic(tmp_path):
    with writing(tmp_path, KEEPS_WRITING) as process:
        printed = [process.stdout.readline() for _ in range(5)]
        process.kill()
        printed += process.stdout.readlines()
    steps = [probe.step for probe in gradgap.load(tmp_path).probes]
    assert steps in ([*range(len(printed))], [*range(len(printed) + 1)])
    assert printed[0].strip() == b"False"


def test_a_run_can_be_resumed_once_its_process_is_dead_and_not_before(tmp_path):
    with writing(tmp_path, READS_AND_FORKS) as process:
        process.stdout.readline()
        with pytest.raises(GradgapError, match="already holds a run"):
            monitor_into(tmp_path)
        with pytest.raises(GradgapError, match="Another process is still writing"):
            monitor_into(tmp_path, resume_step=0)
        process.kill()
        process.wait()
        with monitor_into(tmp_path, resume_step=0) as monitor:
            monitor.step()
    assert gradgap.load(tmp_path) == monitor.run
