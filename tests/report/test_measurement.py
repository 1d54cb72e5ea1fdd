"""A probe in words, printed and in a notebook."""

import dataclasses
import math

import pytest
import torch

import gradgap
from gradgap import Estimate
from gradgap._report.run import run_verdict_sentence
from gradgap._report.sentences import verdict_sentence
from gradgap._results import Outcome, Overview

import samples


@pytest.fixture(scope="module")
def result():
    torch.manual_seed(0)
    return gradgap.measure(samples.network(), samples.loss_fn, **samples.data_sets())


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        (Estimate(0.5, 0.25, 0.75, True), "0.500 [0.250, 0.750]"),
        (Estimate(1234.5, 1234.5, 1234.5, True), "1,234"),
        (Estimate(2e-7, 0.0, 12.0, True), "2.00e-07 [0, 12.0]"),
        (Estimate(math.inf, math.inf, math.inf, True), "inf"),
        (Estimate(None, -1, 1, False, 2048), "not resolved (try samples=2048)"),
        (Estimate(None, -1, 1, False), "not resolved"),
    ],
)
def test_an_estimate_reads_well(estimate, text):
    assert str(estimate) == text


@pytest.mark.parametrize(
    ("fired", "held_out", "finding"),
    [
        (("direction", "loss"), 6.0, "another direction, and its loss is higher (6 times"),
        (("direction",), 0.9, "another direction, but its loss is no worse (0.9 times"),
        (("direction",), 1.1, "another direction, but its loss is not clearly worse (1.1 times"),
        (("loss",), 2.0, "direction is not clearly different, but its loss is higher (2 times"),
        (("loss",), 0.9, "higher on the rows tested (on the whole sample, 0.9 times"),
        (("direction",), -3.0, "no worse (-3 against the control's 1)"),
    ],
)
def test_the_sentence_says_which_statistic_fired(fired, held_out, finding):
    losses = {"held_out": held_out, "control": 1.0}
    sentence = verdict_sentence(Outcome("systematic", 0.012, fired), losses)
    assert sentence.startswith("Systematic: ")
    assert "p = 0.012" in sentence
    assert finding in sentence


def test_details_and_notebook_lead_with_the_drop_and_end_with_the_caveat(result):
    for text in (result.details(), result._repr_html_()):
        assert text.index("The loss is") < text.index("Systematic")
        assert text.index("Systematic") < text.index(str(result.cosine)) < text.index("forecast")
        assert str(result.control_cosine) in text
        assert "exact for these 194 rows" in text


def test_a_runs_sentence_compares_losses_over_the_run_and_not_at_its_last_probe(result):
    pairs = [(30.0, 10.0), (0.3, 0.1), (0.01, 0.03)]  # shares of 3/4, 3/4 and 1/4
    probes = tuple(
        dataclasses.replace(result, losses={"train": 1.0, "held_out": a, "control": b})
        for a, b in pairs
    )
    overview = Overview(probes, Outcome("systematic", 0.01, ("loss",)), result.cosine, None)
    assert "higher (1.4 times the control's over the run)" in run_verdict_sentence(overview)


def test_the_table_says_how_many_rows_the_test_used_and_train_mode_is_not_exact(result):
    assert result.tested == 43 // 8 * 8
    assert "40 rows from each side" in result.details()
    assert "exact" not in dataclasses.replace(result, mode="train").details()


def test_a_users_text_stays_text(result):
    failed = dataclasses.replace(result, failure="<script>\x1b[2J\u202e")
    assert "<script>\\x1b[2J\\u202e" in str(failed)
    assert "&lt;script&gt;" in failed._repr_html_()
