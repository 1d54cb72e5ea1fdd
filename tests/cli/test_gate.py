"""``gradgap show --max-drop``."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from ranked import STORED, TINY_GROUP, UNDEFINED, cosine, group, scored_run

import gradgap
from gradgap import GradgapError
from gradgap._cli.gate import OVERALL, Limit, group_drops, judge, judge_diagnosis, judge_run
from gradgap._evidence import Scores
from gradgap._report.numbers import Unit
from gradgap._runs import Record, Run, new_header
from gradgap._stats.drop import drop

import samples
from diagnosed import correct, new_kind, rows, trained, with_a_slice

RATE = Unit("correct", rate=True)
FIVE_POINTS = Limit.parse("5%")


def run_of(*probes):
    """Its results come from the probes alone, so it needs no evidence."""
    return Run(new_header({"every": 1}), [Record(probe, None) for probe in probes], None)


def test_a_broken_model_fails_and_the_same_model_repaired_passes(command):
    usual = rows(600)
    data = {"held_out": {"day": rows(3000), "night": new_kind(100)}, "control": rows(1000)}
    more = samples.joined({"usual": usual, "night": new_kind(200)})
    for name, train in {"broken": usual, "repaired": more}.items():
        torch.manual_seed(0)
        model, _ = trained(train)
        gradgap.measure(model, samples.loss_fn, train=train, **data, metric=correct, out=name)

    status, text, _ = command("show", "broken", "--max-drop", "0.05")
    assert gradgap.load("broken").drop.low < 0.05  # the group alone fails it
    assert status == 1
    assert text.splitlines()[-1].startswith('The gate fails: the drop on group "night" is')
    assert command("show", "broken")[0] == 0
    status, text, _ = command("show", "repaired", "--max-drop", "5%")
    assert (status, text.splitlines()[-1][:15]) == (0, "The gate passes")

    status, text, _ = command("show", "broken", "--max-drop", "5%", "--json")
    found = json.loads(text)
    gate = found.pop("gate")
    assert (status, gate["passed"], gate["max_drop"]) == (1, False, 0.05)
    assert list(gate["over"]) == ['group "night"']
    assert found == gradgap.load("broken").to_dict()


@pytest.mark.parametrize(
    ("estimate", "passed", "words"),
    [
        (cosine(0.08, 0.02), False, "8.0 points [6.0, 10.0], clearly over 5.0 points"),
        (cosine(0.08, 0.04), True, "it may be, at 8.0 points [4.0, 12.0]"),
        (cosine(-0.5, 0.02), True, "no drop is clearly over 5.0 points."),
    ],
)
def test_only_the_lower_end_of_an_interval_fails_the_gate(estimate, passed, words):
    gate = judge({OVERALL: estimate}, FIVE_POINTS, RATE)
    assert gate.passed == passed
    assert words in str(gate)


@pytest.mark.parametrize(("right", "of"), [(60, 100), (700, 1000), (6, 30)])
def test_a_groups_interval_is_about_that_of_a_correction_on_its_scores(right, of):
    def scores(count, size):
        return Scores((np.arange(size) < count) * 1.0, np.ones(size), np.ones(size), rate=True)

    both = {"held_out": scores(right, of), "control": scores(900, 1000)}
    own = replace(group(0, drop=0.3), drop=drop(both, "right"), rows=of)
    probe = scored_run(groups=dict.fromkeys("abcdefghij", own)).probes[0]
    corrected = group_drops(probe)['group "a"']
    assert corrected.low == pytest.approx(drop(both, "right", among=10).low, abs=0.015)
    assert corrected.low < own.drop.low - 0.015


def test_a_group_that_is_not_worse_passes_and_one_that_is_too_small_is_counted():
    groups = {"odd": replace(group(0, drop=0.3), worse=False), "few": TINY_GROUP}
    gate = judge_run(run_of(*scored_run(groups=groups).probes), FIVE_POINTS)
    assert gate.passed
    assert "1 part could not be judged" in gate.reason


def test_a_slice_fails_a_diagnosis_whose_whole_would_pass():
    diagnosis = with_a_slice()[2]
    gate = judge_diagnosis(diagnosis, Limit.parse("0.4"))
    assert diagnosis.drop.high < 0.4
    assert not gate.passed
    assert diagnosis.slices[0].description in gate.reason
    assert judge_diagnosis(replace(diagnosis, slices=()), Limit.parse("0.4")).passed


def test_a_failed_last_probe_fails_and_an_earlier_one_does_not():
    probes = gradgap.load(STORED / "v1").probes
    gate = judge_run(run_of(*probes[:3]), Limit.parse("100"))
    assert not gate.passed
    assert probes[2].failure in gate.reason
    assert judge_run(run_of(*probes), Limit.parse("100")).passed


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"drop": None}, "no control. Pass control="),
        ({"control_fault": "Take them out."}, "unfit. Take them out."),
        ({"drop": UNDEFINED}, "too few rows"),
    ],
)
def test_what_cannot_be_judged_does_not_pass(change, words):
    with pytest.raises(GradgapError, match=words):
        judge_run(run_of(*scored_run(probe=change).probes), FIVE_POINTS)


def test_a_run_without_a_trained_model_does_not_pass():
    with pytest.raises(GradgapError, match="no probe"):
        judge_run(run_of(), FIVE_POINTS)
    with pytest.raises(GradgapError, match="before training"):
        judge_run(samples.monitored(steps=0), Limit.parse("100"))


@pytest.mark.parametrize("limit", ["-0.1", "nan", "inf", "five", "", "5%%", "5%"])
def test_a_bad_limit_for_a_loss_exits_with_2(command, limit):
    status, out, error = command("show", STORED / "v1", f"--max-drop={limit}")
    assert (status, out, error.count("Error: --max-drop is")) == (2, "", 1)


def test_a_rate_cannot_drop_by_more_than_1():
    with pytest.raises(GradgapError, match=r"0\.05 or 5%"):
        judge({OVERALL: cosine(0.0)}, Limit.parse("5"), RATE)
