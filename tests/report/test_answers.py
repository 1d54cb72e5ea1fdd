"""The four answers, and that each next step follows from the run's own numbers."""

from dataclasses import replace

import pytest
from ranked import UNDEFINED, UNRESOLVED, cosine, group, layer, source, stored

from gradgap._report.answers import answers, gap_in_errors
from gradgap._results.errors import Difference, Errors
from gradgap._results.overview import Overview
from gradgap._results.verdict import Outcome

REAL = stored("v1").overview
LOW, HIGH, SAME = cosine(0.3), cosine(0.8), cosine(0.98, 0.02)


def run(*fired, drop=(0.0, 0.02), held_out=LOW, control=HIGH, probe=(), **where):
    """``drop`` is one of accuracy, and its margin. Nothing in ``fired``: nothing was detected."""
    outcome = Outcome("systematic" if fired else "not_detected", 0.001 if fired else 0.6, fired)
    rows = {name: n for name, n in REAL.succeeded[-1].rows.items() if control or name != "control"}
    scores = {"held_out": 0.87 - drop[0], "control": 0.87}
    scored = {"drop": control and cosine(*drop), "metric": "right", "rate": True, "scores": scores}
    last = replace(REAL.succeeded[-1], rows=rows, **scored, **dict(probe))
    return Overview(
        (last,), outcome if control else Outcome("no_control"), held_out, control, **where
    )


def steps(overview, **options):
    return [answer.next_step for answer in answers(overview, **options)]


@pytest.mark.parametrize(
    ("fired", "held_out", "short", "words"),
    [
        (["direction"], cosine(0.3), "Yes, in the gradients", "0.300 [0.250, 0.350]"),
        (["direction"], cosine(-0.5), "Yes, in the gradients", "against each other"),
        ([], cosine(0.3), "No drop found", "different directions"),
        ([], cosine(0.96, 0.02), "A small one", "nearly the same way"),
        ([], SAME, "None found", "nearly the same way"),
        (["loss"], SAME, "A small one", "nearly the same way"),
        ([], cosine(0.8, 0.2), "No drop found", "may or may not"),
        ([], UNRESOLVED, "No drop found", "noise hides"),
        ([], UNDEFINED, "No drop found", "a gradient is zero"),
    ],
)
def test_without_a_drop_the_gap_is_read_from_the_cosines_interval(fired, held_out, short, words):
    gap = answers(run(*fired, held_out=held_out))[0]
    assert gap.short == short
    assert words in gap.sentence


def test_a_clear_drop_is_a_gap_whatever_the_cosine():
    gap = answers(run(held_out=SAME, drop=(0.52, 0.03)))[0]
    assert gap.short == "Yes, a drop of 52.0 points"
    assert "35.0% on the held-out data and 87.0% on the control" in gap.sentence
    in_a_group = answers(run(held_out=SAME, groups={"night": group(0.9, drop=0.3)}))[0]
    assert in_a_group.short == 'Yes, in the group "night"'


def test_none_found_needs_intervals_that_rule_a_gap_out():
    assert answers(run(held_out=SAME, drop=(0.1, 0.2)))[0].short == "No clear drop"
    assert answers(run(held_out=cosine(0.8, 0.2), control=None))[0].short == "Not resolved"


@pytest.mark.parametrize(("low", "short"), [(0.05, "Yes, in the error rate"), (0, "None found")])
def test_none_found_never_stands_beside_a_checks_higher_error(low, short):
    excess = Difference(0.1, low, 0.2)
    errors = Errors("error rate", 0.1, 0.2, excess, 0.2, 0.1, excess, 0.1)
    assert gap_in_errors(answers(run(held_out=SAME))[0], errors).short == short


def test_what_is_not_resolved_gets_the_samples_to_try_in_the_readers_own_terms():
    assert "samples=4096" in steps(run(held_out=UNRESOLVED))[0]
    assert "--samples 4096" in steps(run(held_out=UNRESOLVED), check=True)[0]
    assert "4096, which should roughly resolve the control's" in steps(run(control=UNRESOLVED))[0]
    assert "would not resolve" in steps(run(held_out=UNDEFINED))[0]


def test_without_a_control_one_is_asked_for_and_nothing_is_concluded():
    _, *others = answers(run(control=None, layers={"a": layer(0.1, None), "b": layer(0.5, None)}))
    assert all(each.short.startswith("Unknown") and "control=" in each.next_step for each in others)


@pytest.mark.parametrize(("drawn", "advice"), [(60, "side has 60"), (32, "raise samples=")])
def test_more_samples_are_advised_only_if_there_are_more_rows(drawn, advice):
    samples = {"train": 32, "held_out": drawn, "control": drawn}
    assert advice in steps(run(probe={"samples": samples}))[1]


@pytest.mark.parametrize(
    ("fired", "drop", "short"),
    [
        ((), (0.0, 0.02), "Nothing to fix was found"),
        (("direction", "loss"), (0.0, 0.02), "Probably nothing to fix"),
        (("direction",), (0.05, 0.1), "Nothing clear to fix"),
        (("direction",), (0.3, 0.02), "Perhaps more such data, or another structure"),
    ],
)
def test_a_remedy_is_named_only_for_a_clear_drop(fired, drop, short):
    _, verdict, _, remedy = answers(run(*fired, drop=drop))
    assert remedy.short == short
    assert ("gradgap check" in remedy.next_step) == ("more such data" in short)
    assert ("nothing to fix" in verdict.next_step) == short.startswith("Probably")


def test_a_group_with_a_drop_is_not_hidden_by_a_whole_that_is_fine():
    groups = {"turned": group(0.1, "direction", "loss"), "hard": group(0.5, drop=0.3)}
    _, verdict, where, remedy = answers(run("direction", groups=groups))
    for text in (verdict.next_step, where.short, where.next_step, remedy.sentence):
        assert '"hard"' in text
        assert "turned" not in text


def test_the_source_that_harms_most_is_named_with_mixer():
    sources = {"web": source(0.5), "ads": source(-0.2), "spam": source(-0.6)}
    assert 'without "spam", or let gradgap.Mixer' in steps(run("loss", sources=sources))[3]
    assert "Mixer" not in steps(run("loss", sources={"web": source(0.5), "x": source(0.0)}))[3]


def test_a_layer_leads_only_if_its_test_found_it_lower():
    layers = {"stem": layer(0.1), "head": layer(0.2, lower=True)}
    assert 'check_structure to see whether "head"' in steps(run("direction", layers=layers))[2]
    for overview in (
        run("direction", layers={"head": layer(0.2), "stem": layer(0.88)}),
        run("direction", layers={"head": layer(0.2, lower=True)}),
    ):
        assert answers(overview)[2].short == "No place stands out"


def test_only_what_is_lacking_is_asked_for():
    layers, groups = {"head": layer(0.9)}, {"north": group(0.5)}
    assert "as held_out= and as train=" in steps(run(layers=layers))[2]
    assert steps(run(layers=layers, groups=groups))[2].endswith("data sets as train=.")
    assert "--factors" in steps(run(layers=layers), check=True)[2]
    assert "again to get its layers" in steps(REAL)[2]


def test_losses_before_the_first_step_lead_to_no_advice():
    _, verdict, _, remedy = answers(run("direction", probe={"step": 0}))
    assert verdict.next_step == remedy.next_step
    assert remedy.next_step.startswith("Train, and look again")


def test_a_run_of_failed_probes_answers_nothing_and_names_the_failure():
    failed = tuple(probe for probe in REAL.probes if probe.failure)
    found = answers(Overview(failed, Outcome(None), UNDEFINED, None))
    assert all(answer.short.startswith("Unknown") for answer in found)
    assert failed[0].failure in found[0].next_step
    assert "once the run has a probe" in steps(Overview((), Outcome(None), UNDEFINED, None))[0]
