"""The summary of a run or a probe, and that each of its claims follows from their numbers."""

from dataclasses import replace

import pytest
from ranked import ODD_NAMES, STORED, UNDEFINED, group, layer, scored_run, source, stored

import gradgap
from gradgap._report.run_summary import probe_summary, run_summary
from gradgap._report.terminal import WIDTH
from gradgap._report.text import printable
from gradgap._results import Outcome, Overview


def answers(run):
    return {answer.title: " ".join(answer.sentences) for answer in run_summary(run).answers}


def test_a_clear_drop_is_an_alarm_in_the_users_metric_and_points_to_diagnose():
    run = scored_run("direction", drop=(0.52, 0.03))
    summary = run_summary(run)
    assert "35.0% on the held-out data and 87.0% on the control" in summary.headline
    assert (summary.tone, summary.notes) == ("alarm", ())
    assert list(answers(run)) == ["Why", "What helps"]
    assert "gradgap.diagnose" in answers(run)["What helps"]
    assert "Why" not in answers(scored_run("loss", drop=(0.52, 0.03)))


@pytest.mark.parametrize(
    ("fired", "drop", "tone", "note"),
    [
        ((), (0.0, 0.02), "calm", None),
        ((), (-0.2, 0.02), "calm", None),
        (("direction", "loss"), (0.0, 0.02), "calm", "need not cost"),
        ((), (0.1, 0.2), "open", "not ruled out"),
    ],
)
def test_without_a_clear_drop_there_is_no_alarm_and_no_remedy(fired, drop, tone, note):
    summary = run_summary(scored_run(*fired, drop=drop, layers={"a": layer(0.1, lower=True)}))
    assert (summary.tone, summary.answers) == (tone, ())
    assert [note in text for text in summary.notes] == [True] * (note is not None)


@pytest.mark.parametrize(("rows", "advice"), [(1000, "more held-out"), (32, "Raise samples=")])
def test_more_samples_are_advised_only_if_there_are_more_rows(rows, advice):
    sizes = {"rows": {"held_out": 1000, "control": 1000}, "scored": {"held_out": rows}}
    assert advice in run_summary(scored_run(drop=(0.1, 0.2), probe=sizes)).notes[0]


def test_a_group_with_a_drop_is_not_hidden_by_a_whole_that_is_fine():
    groups = {"turned": group(0.1, "direction"), "a": group(0.5, drop=0.2), "b": group(0, drop=0.3)}
    summary = run_summary(scored_run(groups=groups))
    assert summary.tone == "alarm"
    assert "a part of the held-out data does worse" in summary.headline
    assert summary.answers[0].rows == (
        ("b", "1,200", "57.0%", "30.0 points [25.0, 35.0]"),
        ("a", "1,200", "67.0%", "20.0 points [15.0, 25.0]"),
    )
    assert "turned" not in summary.text()


def test_only_a_source_that_harms_is_named_and_the_worst_first():
    found = answers(scored_run(sources={"a": source(0.5), "b": source(-0.2), "c": source(-0.6)}))
    assert found["Why"] == '2 sources work against the held-out data, above all "c".'
    assert 'labels of "c"' in found["What helps"]
    assert answers(scored_run(sources={"a": source(0.5), "b": source(0.0)})) == {}


def test_without_a_control_that_is_said_first_and_one_is_asked_for():
    run = scored_run(probe={"drop": None, "scores": {"held_out": 0.5}})
    summary = run_summary(replace(run, outcome=Outcome("no_control")))
    assert summary.headline.startswith("There is no control")
    assert "50.0% on the held-out data" in summary.headline
    assert summary.tone == "open"
    assert "Pass control=" in summary.answers[0].sentences[0]


def test_a_drop_before_the_first_step_is_no_alarm():
    run = scored_run(drop=(0.3, 0.02), probe={"step": 0}, groups={"a": group(0, drop=0.3)})
    summary = run_summary(run)
    assert (summary.tone, summary.answers) == ("open", ())
    assert "untrained" in summary.notes[0]
    assert probe_summary(run.probes[0]).tone == "alarm"  # measure's step 0 may be of any model


def test_a_run_that_ends_in_failures_names_the_last_and_the_first():
    *_, good, failed, _ = stored("v1").overview.probes
    probes = good, replace(failed, failure="Cause."), replace(failed, step=9, failure="Effect.")
    run = Overview(probes, Outcome(None), UNDEFINED, None)
    assert run_summary(run).headline == "The last probe, at step 9, failed: Effect."
    assert answers(run) == {
        "Why": "Every probe has failed since step 2, where the cause was: Cause."
    }


def test_the_papers_quantities_and_the_notes_on_them_are_only_in_the_details():
    run = gradgap.load(STORED / "v1-where")
    probe = replace(run.probes[-1], notes=("Rows are shared.", "UDDR is approximate."))
    for result in (run, probe):
        for word in ("cosine", "UDDR", "layer", "Systematic", "forecast"):
            assert word in result.details()
            assert word not in str(result)
    assert "Rows are shared." in str(probe)


def test_the_fullest_summary_has_20_lines_and_any_name_stays_text():
    run = scored_run(
        "direction",
        drop=(0.3, 0.02),
        probe={"notes": tuple(name * 9 for name in ODD_NAMES)},
        groups=dict.fromkeys(ODD_NAMES, group(0, drop=0.3)),
        sources=dict.fromkeys(ODD_NAMES[::-1], source(-0.5)),
    )
    lines = run_summary(run).text().split("\n")
    assert len(lines) <= 20
    assert all(line == printable(line) for line in lines)
    assert all(len(line) <= WIDTH for line in lines[: lines.index("", 3)])
