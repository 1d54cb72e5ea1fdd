from dataclasses import replace
from pathlib import Path

import pytest

import gradgap
from gradgap._distributed import Ranks
from gradgap._monitor.log import Log
from gradgap._runs.reader import read

STORED = Path(__file__).parents[1] / "runs" / "stored" / "v1"


def test_a_probe_of_the_same_step_replaces_the_last_one_on_disk_too(tmp_path):
    header, (first, second, third, *_) = read(STORED)
    again = replace(third, measurement=replace(third.measurement, step=second.measurement.step))
    log = Log(tmp_path, Ranks(), resume_step=None)
    log.open(header["settings"], 0, difference=None)
    log.start(first)
    for record in (first, second, again):
        log.add(record)
    assert log.run.probes == (first.measurement, again.measurement)
    assert gradgap.load(tmp_path) == log.run
    log.close()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["probes.jsonl", "run.json"]


@pytest.mark.parametrize(
    ("asked", "resume_step", "expected"),
    [("auto", 3, "eval"), ("train", 3, "train"), ("auto", 0, "auto"), ("auto", None, "auto")],
)
def test_only_a_resumed_run_keeps_its_stored_mode(asked, resume_step, expected):
    assert Log(STORED, Ranks(), resume_step=resume_step).mode(asked) == expected


def test_without_a_stored_run_the_mode_is_the_one_asked_for(tmp_path):
    for out in (None, tmp_path, tmp_path / "absent"):
        assert Log(out, Ranks(), resume_step=3).mode("auto") == "auto"
