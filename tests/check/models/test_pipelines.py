"""The standard models learn only from the rows that they are given, and are scored fairly."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from gradgap._check import training
from gradgap._check.measures import Measures
from gradgap._check.models.data import FeatureData, SequenceData
from gradgap._check.models.features import FeaturePipeline
from gradgap._check.models.sequences import SequencePipeline
from gradgap._check.models.tokens import TokenizedTexts, words_and_pairs
from gradgap._check.parts import Parts
from gradgap._results.errors import ABSOLUTE_ERROR, WRONG_SEQUENCES, WRONG_TOKENS
from gradgap._training.objectives import SEQUENCES
from gradgap._training.sequences import UNKNOWN

TRAIN, CONTROL, HELD_OUT = np.split(np.arange(100), [60, 80])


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


@pytest.mark.usefixtures("small_lstm")
@pytest.mark.parametrize("task", ["classification", "regression", "sequence"])
def test_the_held_out_targets_do_not_change_a_model(task):
    def control_errors(data):
        rows = TRAIN, CONTROL, HELD_OUT
        parts = Parts(*rows, np.arange(100), Measures(data, *rows, None), among=1)
        budget = replace(training.default_budget(data, 60), steps=3)
        trained = training.train(data, parts, budget, 0, lambda _: None)
        return trained.evaluation.control[parts.measures.names[-1]].tolist()

    data = model_data(task)
    order = np.r_[TRAIN, CONTROL, HELD_OUT[::-1]]
    if task == "sequence":
        targets = data.targets
        texts = [
            " ".join(map(str, targets.tokens[s : s + n]))
            for s, n in zip(targets.starts, targets.lengths, strict=True)
        ]
        shuffled = replace(data, targets=tokenized([texts[row] for row in order]))
    else:
        shuffled = replace(data, target=data.target[order])
    assert control_errors(shuffled) == control_errors(data)


def test_what_training_never_saw_has_no_effect_of_our_making():
    data = replace(model_data("regression", changed=HELD_OUT), images=())
    data.numbers[:, 0], data.numbers[HELD_OUT] = 0.1, [5, np.nan, data.numbers[TRAIN, 2].mean()]
    pipeline = FeaturePipeline(data, TRAIN)
    model = pipeline.new_model()
    numbers, levels, _, _ = pipeline.batch(TRAIN)
    # A new network is additive, so the mean row gives the mean output.
    no_words = torch.zeros(60, 1, dtype=torch.long)
    usual = model([numbers, levels, no_words]).mean().item()
    assert model(pipeline.batch(HELD_OUT)[:-1]).flatten().tolist() == pytest.approx(
        [usual] * 20, abs=1e-5
    )


def test_numbers_are_standardised_on_training_and_clipped():
    data = model_data("regression", changed=HELD_OUT)
    numbers = FeaturePipeline(data, TRAIN).batch(np.arange(100))[0].numpy()
    expected = (data.numbers - data.numbers[TRAIN].mean(0)) / data.numbers[TRAIN].std(0)
    assert numbers[:, :3] == pytest.approx(np.nan_to_num(expected).clip(-8, 8), abs=1e-5)
    assert numbers[:, 3].tolist() == np.isnan(data.numbers[:, 1]).tolist()


@pytest.mark.parametrize("logarithmic", [False, True])
def test_a_regression_is_scored_in_the_targets_own_unit(logarithmic):
    data = model_data("regression")
    data.target[:] = data.target * 1000 + 5000
    pipeline = FeaturePipeline(data, TRAIN, logarithmic=logarithmic)
    found = pipeline.raw_values(lambda _: torch.zeros(20, 1), pipeline.batch(CONTROL))
    predicted = (
        np.exp(np.log(data.target[TRAIN]).mean()) if logarithmic else data.target[TRAIN].mean()
    )
    assert found[ABSOLUTE_ERROR] == pytest.approx(abs(data.target[CONTROL] - predicted))


def test_a_token_beyond_the_vocabulary_is_never_right(monkeypatch):
    monkeypatch.setattr("gradgap._check.models.sequences.MAX_VOCABULARY", 1)
    data = SequenceData(tokenized(["a", "b a"]), tokenized(["A", "B B B A"]))
    pipeline = SequencePipeline(data, np.array([0]))
    batch = pipeline.batch([0, 1])
    assert batch[1][1, 1] == UNKNOWN
    echo = torch.nn.functional.one_hot(batch[1][:, 1:]).float()
    assert pipeline.raw_values(lambda *_: echo, batch)[WRONG_SEQUENCES].tolist() == [0, 1]


def test_a_language_without_spaces_still_has_words():
    assert words_and_pairs("很好 ok") == ["很", "好", "ok", "很 好", "好 ok"]


def test_sequences_of_any_length_in_one_batch_give_the_plain_loss_and_errors():
    texts = [" ".join("abc"[n % 3] for n in range(length)) for length in (3, 250, 1, 100, 120)]
    data = SequenceData(tokenized(texts), tokenized(texts))
    rows = np.arange(5)
    pipeline = SequencePipeline(data, rows)
    model = pipeline.new_model()
    batch = pipeline.batch(rows)
    found = pipeline.loss_fn(model, batch)
    plain = SEQUENCES.loss_fn(model, batch)
    assert (found.total.item(), found.count) == (pytest.approx(plain.total.item()), plain.count)
    wrong, counted = SEQUENCES.mistakes(model, batch)
    shares = (wrong.sum(1) / counted.sum(1)).tolist()
    assert pipeline.raw_values(model, batch)[WRONG_TOKENS].tolist() == shares
