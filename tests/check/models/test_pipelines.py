"""The standard models learn only from the rows that they are given, and are scored fairly."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

from gradgap._check.models.data import FeatureData, SequenceData
from gradgap._check.models.tokens import TokenizedTexts, words_and_pairs
from gradgap._check.monitoring import Monitoring
from gradgap._check.splitting import Partition
from gradgap._check.training import default_budget, fit_pipeline, train_model_and_twin
from gradgap._results.errors import ABSOLUTE_ERROR, ERROR_RATE, WRONG_SEQUENCES, WRONG_TOKENS
from gradgap._training.objectives import SEQUENCES
from gradgap._training.sequences import END, PAD, START, UNKNOWN

TRAIN, CONTROL, ADDED, SCORED = np.split(np.arange(100), [60, 80, 90])
PARTITION = Partition(TRAIN, CONTROL, ADDED, SCORED, clusters=np.arange(100))


def tokenized(texts):
    return TokenizedTexts.from_texts(texts, str.split)


def model_data(task, changed=()):
    """Every kind of input. The ``changed`` rows get values that no other row has."""
    rng = np.random.default_rng(0)
    changed = list(changed)
    texts = [" ".join(rng.choice(list("abcdef"), rng.integers(1, 6))) for _ in range(100)]
    for row in changed:
        texts[row] = "x y z " * 3
    if task == "sequence":
        return SequenceData(tokenized(texts), tokenized(text[::-1] for text in texts))

    is_regression = task == "regression"
    numbers = rng.normal(size=(100, 3))
    categories = rng.integers(4, size=(100, 2), dtype=np.int32)
    images = rng.integers(256, size=(100, 32, 32, 3), dtype=np.uint8)
    target = rng.normal(size=100) if is_regression else rng.integers(3, size=100)
    numbers[changed] = [1e6, np.nan, -5]
    categories[changed] = 9
    images[changed] = 255
    target[changed] = 7
    words = TokenizedTexts.from_texts(texts, words_and_pairs)
    return FeatureData(is_regression, target, numbers, categories, (words,), (images,))


def row_errors(data, out):
    """Each row's error in the finest measure, for the model and for its twin."""
    budget = replace(default_budget(data, 60), steps=3, repeats=1, probes=1, samples=8)
    trained = train_model_and_twin(data, PARTITION, budget, seed=0, out=out, on_step=lambda: None)
    finest = list(trained.model_errors)[-1]
    return trained.model_errors[finest][0], trained.twin_errors[finest][0]


@pytest.mark.usefixtures("small_lstm")
@pytest.mark.parametrize("task", ["classification", "regression", "sequence"])
def test_no_row_outside_training_and_no_probe_changes_a_model(task, tmp_path, monkeypatch):
    model, twin = row_errors(model_data(task), tmp_path)
    assert np.isnan(model[TRAIN]).all()
    assert np.isnan(twin[np.r_[TRAIN, ADDED]]).all()

    monkeypatch.setattr(Monitoring, "attach", lambda *_: nullcontext(lambda: None))
    monkeypatch.setattr(Monitoring, "blind_spot", lambda *_: "not measured")
    kept = np.r_[CONTROL[:10], SCORED[:5]]
    unseen_changed = model_data(task, changed=np.r_[CONTROL[10:], SCORED[5:]])
    new_model, new_twin = row_errors(unseen_changed, tmp_path)
    assert new_model[kept] == pytest.approx(model[kept], rel=1e-5)
    assert new_twin[kept] == pytest.approx(twin[kept], rel=1e-5)

    new_model, new_twin = row_errors(model_data(task, changed=ADDED), tmp_path)
    assert new_model[kept] == pytest.approx(model[kept], rel=1e-5)
    assert new_twin[kept] != pytest.approx(twin[kept], rel=1e-5)


def test_numbers_are_scaled_as_scikit_learn_scales_them():
    from sklearn.preprocessing import StandardScaler

    data = model_data("regression")
    data.numbers[:, 0] = data.numbers[:, 0] * 1e90 + 1e91
    data.numbers[::7, 1] = np.nan
    data.numbers[TRAIN, 2] = 0.1  # constant in training, so it can only mislead
    numbers = fit_pipeline(data, TRAIN).batch(np.arange(100))[0].numpy()
    expected = StandardScaler().fit(data.numbers[TRAIN]).transform(data.numbers)
    assert numbers[:, :2] == pytest.approx(np.nan_to_num(expected[:, :2]), abs=1e-5)
    assert not numbers[:, 2].any()
    assert numbers[:, 3].tolist() == np.isnan(data.numbers[:, 1]).tolist()


def test_a_regression_is_scored_in_the_targets_own_unit():
    data = model_data("regression")
    data.target[:] = data.target * 1000 + 5000
    found = fit_pipeline(data, TRAIN).errors(lambda _: torch.ones(20, 1), CONTROL)
    predicted = data.target[TRAIN].mean() + data.target[TRAIN].std()
    assert found[ABSOLUTE_ERROR].numpy() == pytest.approx(abs(data.target[CONTROL] - predicted))


def test_a_class_that_training_lacks_is_never_right():
    pipeline = fit_pipeline(model_data("classification", SCORED), TRAIN)
    says_unknown = torch.tensor([[0.0, 0, 0, 9]] * 10)
    assert pipeline.errors(lambda _: says_unknown, SCORED)[ERROR_RATE].all()


def test_a_token_that_training_lacks_is_never_right():
    data = SequenceData(tokenized(["a", "b a"]), tokenized(["A", "B A"]))
    pipeline = fit_pipeline(data, np.array([0]))
    inputs, target = pipeline.batch([0, 1])
    assert inputs.tolist() == [[4, PAD], [UNKNOWN, 4]]
    assert target.tolist() == [[START, 4, END, PAD], [START, UNKNOWN, 4, END]]
    echo = torch.nn.functional.one_hot(target[:, 1:]).float()
    assert pipeline.errors(lambda *_: echo, np.arange(2))[WRONG_SEQUENCES].tolist() == [False, True]


def test_a_language_without_spaces_still_has_words():
    assert words_and_pairs("很好 ok") == ["很", "好", "ok", "很 好", "好 ok"]


def test_sequences_of_any_length_in_one_batch_give_the_plain_loss_and_errors():
    texts = [" ".join("abc"[n % 3] for n in range(length)) for length in (3, 250, 1, 100, 120)]
    data = SequenceData(tokenized(texts), tokenized(texts))
    rows = np.arange(5)
    pipeline = fit_pipeline(data, rows)
    model = pipeline.new_model()
    batch = pipeline.batch(rows)
    found = pipeline.loss_fn(model, batch)
    plain = SEQUENCES.loss_fn(model, batch)
    assert (found.total.item(), found.count) == (pytest.approx(plain.total.item()), plain.count)
    wrong, counted = SEQUENCES.mistakes(model, batch)
    assert torch.equal(pipeline.errors(model, rows)[WRONG_TOKENS], wrong.sum(1) / counted.sum(1))
