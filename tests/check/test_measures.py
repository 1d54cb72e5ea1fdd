"""The measures of a check, against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from gradgap import GradgapError
from gradgap._check.measures import Measures, measure_of, raw_of_classes, raw_of_numbers
from gradgap._check.models.data import FeatureData, SequenceData
from gradgap._check.models.tokens import TokenizedTexts
from gradgap._results import errors

TRAIN, CONTROL, HELD_OUT = np.split(np.arange(900), 3)


def data_of(target, is_regression=False):
    return FeatureData(is_regression, target, np.empty((900, 0)), np.empty((900, 0)))


def binary(seed):
    """Return the measures, the held-out classes, and a model's chances with many ties."""
    rng = np.random.default_rng(seed)
    target = (rng.random(900) < 0.15).astype(int)
    chances = (0.1 + 0.2 * target + 0.5 * rng.random(900)).round(1)[HELD_OUT]
    raw = raw_of_classes(np.log([1 - chances, chances]).T, target[HELD_OUT], np.array([0.65, 0.35]))
    return Measures(data_of(target), TRAIN, CONTROL, HELD_OUT, None), raw, target[HELD_OUT], chances


def test_the_terms_average_to_the_measure():
    measures, raw, target, chances = binary(0)
    expected = {
        errors.WRONG_PAIRS: 1 - metrics.roc_auc_score(target, chances),
        errors.BALANCED_ERROR: 1 - metrics.balanced_accuracy_score(target, chances > 0.35),
        errors.ERROR_RATE: 1 - metrics.accuracy_score(target, chances > 0.5),
        errors.LOG_LOSS: metrics.log_loss(target, chances),
    }
    found = {name: measures.terms(name, HELD_OUT, raw).mean() for name in measures.names}
    assert found == pytest.approx(expected)
    relative = raw_of_numbers(chances, target + 1.0)[errors.RELATIVE_ERROR].mean()
    assert relative == pytest.approx(metrics.mean_absolute_percentage_error(target + 1, chances))


@pytest.mark.parametrize("name", [errors.WRONG_PAIRS, errors.BALANCED_ERROR])
def test_the_spread_of_the_terms_gives_the_sampling_error(name):
    terms = np.array([m.terms(name, HELD_OUT, raw) for m, raw, *_ in map(binary, range(300))])
    foretold = terms.std(axis=1).mean() / np.sqrt(len(HELD_OUT))
    assert 0.9 < foretold / terms.mean(axis=1).std() < 1.3


def test_the_control_is_scored_on_the_held_out_classes():
    target = np.r_[np.arange(600) % 3, np.zeros(300, int)]
    measures = Measures(data_of(target), TRAIN, CONTROL, HELD_OUT, None)
    raw = {errors.BALANCED_ERROR: 1.0 * (target[CONTROL] == 0)}
    assert measures.terms(errors.BALANCED_ERROR, CONTROL, raw).mean() == pytest.approx(1)


def test_to_know_where_a_sequence_ends_is_only_a_guess():
    rows = np.random.default_rng(0).choice(list("abcdefghijkl"), (900, 2))
    tokens = TokenizedTexts.from_texts(map(" ".join, rows), str.split)
    measures = Measures(SequenceData(tokens, tokens), TRAIN, CONTROL, HELD_OUT, None)
    guessing = measures.guessing(errors.WRONG_TOKENS, CONTROL)
    assert guessing == pytest.approx(2 / 3 * 11 / 12, abs=0.03)


def test_a_metric_must_suit_the_target():
    classes, numbers = data_of(np.arange(900) % 3), data_of(np.arange(900.0), is_regression=True)
    assert measure_of("Balanced accuracy", classes, TRAIN) == errors.BALANCED_ERROR
    assert measure_of("relative", numbers, CONTROL) == errors.RELATIVE_ERROR
    for metric, data, cause in [("auc", classes, "3 classes"), ("mape", numbers, "above 0")]:
        with pytest.raises(GradgapError, match=cause):
            measure_of(metric, data, TRAIN)
