"""The finding of ``gradgap check``: the rules that decide it, and its words."""

import pytest

from gradgap._report.finding import explain
from gradgap._results.errors import ABSOLUTE_ERROR, ERROR_RATE, Difference, Errors
from gradgap._results.finding import decide


def errors(control, excess, gain=(0, 0.01), measure=ABSOLUTE_ERROR):
    """``excess`` and ``gain`` are each a value and the reach of its interval."""
    excess, gain = (Difference(v, v - reach, v + reach) for v, reach in (excess, gain))
    held_out = control + excess.value
    return Errors(
        measure, control, held_out, excess, held_out, held_out - gain.value, gain, control
    )


@pytest.mark.parametrize(
    ("given", "headline", "words"),
    [
        (errors(1, (0, 0.1)), "no worse than the control", "worse by 0.100"),
        (errors(1, (-0.5, 0.1)), "no worse than the control", "easier"),
        (errors(1, (0.05, 0.01)), "no worse than the control", "a little higher"),
        (errors(1, (0, 0.1), (0.7, 0.1)), "no worse than the control", "Even so"),
        (errors(0.1, (0.5, 0.1), (0.04, 0.19), ERROR_RATE), "too few rows to tell", "it is open"),
        (errors(1, (0.3, 0.4), (0.5, 0.1)), "worse, and adding such rows helps", "Even so"),
        (errors(0.01, (0.04, 0.05), measure=ERROR_RATE), "too few rows to tell", "9.0 points"),
        (errors(1, (0, 0.4)), "too few rows to tell", "as much as 0.400"),
        (errors(1, (0.5, 0.6)), "too few rows to tell", "as much as 1.10"),
        (errors(1, (1, 0.1), (0.5, 0.1)), "worse, and adding such rows helps", "[0.400, 0.600]"),
        (
            errors(1, (1, 0.1), (0, 0.1)),
            "worse, and adding these rows did not help",
            "2.00 to 2.00",
        ),
        (
            errors(1, (1, 0.1), (0.05, 0.01)),
            "worse, and adding these rows did not help",
            "under 5%",
        ),
        (errors(1, (1, 0.1), (0.3, 0.4)), "too few rows to tell", "are worse, but it is open"),
        (errors(0.001, (0.002, 0.001), measure=ERROR_RATE), "no worse than the control", "0.3%"),
        (errors(0.0, (0.0, 0.2), measure=ERROR_RATE), "too few rows to tell", "20.0 points"),
    ],
)
def test_a_finding_needs_a_difference_that_is_both_clear_and_large(given, headline, words):
    guessing = 0.5 if given.measure == ERROR_RATE else 3
    finding = explain(decide(given, guessing), given, guessing)
    assert finding.headline == headline
    assert words in finding.reason


def test_a_nearly_perfect_model_is_not_worse_for_a_trace_of_error():
    given = errors(0.001, (0.002, 0.0005), (0.002, 0.0005))
    assert decide(given, guessing=10) == "no_worse"
    assert decide(given, guessing=0.01) == "helps"


def test_a_good_regression_is_still_worse_by_an_eighth():
    assert decide(errors(280, (35, 13), (1, 6)), guessing=2800) == "did_not_help"


def test_half_a_point_matters_if_the_class_is_that_rare():
    given = errors(0.001, (0.004, 0.002), (0.004, 0.002), ERROR_RATE)
    assert decide(given, guessing=0.5) == "no_worse"
    assert decide(given, guessing=0.004) == "helps"
