"""The standard models learn only from the rows that they are given."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from gradgap._check.models import twins
from gradgap._check.models.material import Features, Translations
from gradgap._check.models.parts import Parts
from gradgap._check.models.tokens import Tokens, words_and_pairs
from gradgap._results.errors import ABSOLUTE_ERROR, ERROR_RATE, WRONG_SEQUENCES, WRONG_TOKENS
from gradgap._training.objectives import SEQUENCES
from gradgap._training.sequences import END, PAD, START, UNKNOWN

TRAIN, CONTROL, ADDED, SCORED = np.split(np.arange(100), [60, 80, 90])
PARTS = Parts(TRAIN, CONTROL, ADDED, SCORED, np.arange(100))


def material(task, changed=()):
    """Every kind of input. The ``changed`` rows are made wholly new, with values of their own."""
    rng, odd = np.random.default_rng(0), np.isin(np.arange(100), changed)
    texts = [" ".join(rng.choice(list("abcdef"), rng.integers(1, 6))) for _ in range(100)]
    texts = ["x y z " * 3 if new else text for text, new in zip(texts, odd, strict=True)]
    if task == "sequence":
        return Translations(
            Tokens.of(texts, str.split), Tokens.of([t[::-1] for t in texts], str.split)
        )
    numbers, categories = rng.normal(size=(100, 3)), rng.integers(4, size=(100, 2), dtype=np.int32)
    images = rng.integers(256, size=(100, 32, 32, 3), dtype=np.uint8)
    target = rng.normal(size=100) if task == "regression" else rng.integers(3, size=100)
    numbers[odd], categories[odd], images[odd], target[odd] = [1e6, np.nan, -5], 9, 255, 7
    return Features(
        task, target, numbers, categories, (Tokens.of(texts, words_and_pairs),), (images,)
    )


def scores(data, out):
    budget = replace(twins.budget(data, 60), steps=3, repeats=1, probes=1, samples=16)
    both = twins.train_both(data, PARTS, budget, seed=0, out=out, on_step=lambda: None)
    return [list(each.values())[-1][0] for each in both]


@pytest.mark.parametrize("task", ["classification", "regression", "sequence"])
def test_no_row_outside_training_changes_a_model_or_its_encoders(task, tmp_path):
    kept = np.r_[CONTROL[:10], SCORED[:5]]
    model, twin = scores(material(task), tmp_path / "plain")
    unseen = scores(material(task, np.r_[CONTROL[10:], SCORED[5:]]), tmp_path / "unseen")
    assert unseen[0][kept] == pytest.approx(model[kept], rel=1e-5)
    assert unseen[1][kept] == pytest.approx(twin[kept], rel=1e-5)

    added = scores(material(task, ADDED), tmp_path / "added")
    assert added[0][kept] == pytest.approx(model[kept], rel=1e-5)
    assert added[1][kept] != pytest.approx(twin[kept], rel=1e-5)
    assert np.isnan(model[TRAIN]).all()
    assert np.isnan(twin[np.r_[TRAIN, ADDED]]).all()


def test_numbers_are_scaled_as_scikit_learn_scales_them():
    from sklearn.preprocessing import StandardScaler

    data = material("regression")
    data.numbers[:, 0] = data.numbers[:, 0] * 1e90 + 1e91
    data.numbers[::7, 1] = np.nan
    data.numbers[TRAIN, 2] = 0.1  # constant in training, so it can only mislead
    numbers = twins.learner(data, TRAIN).batch(np.arange(100))[0].numpy()
    expected = StandardScaler().fit(data.numbers[TRAIN]).transform(data.numbers)
    assert numbers[:, :2] == pytest.approx(np.nan_to_num(expected[:, :2]), abs=1e-5)
    assert not numbers[:, 2].any()
    assert numbers[:, 3].tolist() == np.isnan(data.numbers[:, 1]).tolist()


def test_a_regression_is_scored_in_the_targets_own_unit():
    data = material("regression")
    data.target[:] = data.target * 1000 + 5000
    found = twins.learner(data, TRAIN).scores(lambda _: torch.ones(20, 1), CONTROL)
    predicted = data.target[TRAIN].mean() + data.target[TRAIN].std()
    assert found[ABSOLUTE_ERROR].numpy() == pytest.approx(abs(data.target[CONTROL] - predicted))


def test_a_class_that_training_lacks_is_never_right():
    learner = twins.learner(material("classification", SCORED), TRAIN)
    says_unknown = torch.tensor([[0.0, 0, 0, 9]] * 10)
    assert learner.scores(lambda _: says_unknown, SCORED)[ERROR_RATE].all()


def test_a_token_that_training_lacks_is_never_right():
    data = Translations(*(Tokens.of(side, str.split) for side in (["a", "b a"], ["A", "B A"])))
    learner = twins.learner(data, np.array([0]))
    source, target = learner.batch([0, 1])
    assert source.tolist() == [[4, PAD], [UNKNOWN, 4]]
    assert target.tolist() == [[START, 4, END, PAD], [START, UNKNOWN, 4, END]]
    echo = torch.nn.functional.one_hot(target[:, 1:]).float()
    assert learner.scores(lambda *_: echo, np.arange(2))[WRONG_SEQUENCES].tolist() == [False, True]


def test_a_language_without_spaces_still_has_words():
    assert words_and_pairs("很好 ok") == ["很", "好", "ok", "很 好", "好 ok"]


def test_sequences_of_any_length_in_one_batch_give_the_plain_loss_and_marks():
    texts = [" ".join("abc"[n % 3] for n in range(length)) for length in (3, 250, 1, 100, 120)]
    data, rows = Translations(*[Tokens.of(texts, str.split)] * 2), np.arange(5)
    learner = twins.learner(data, rows)
    model, batch = learner.model(), learner.batch(rows)
    found, plain = learner.loss_fn(model, batch), SEQUENCES.loss_fn(model, batch)
    assert (found.total.item(), found.count) == (pytest.approx(plain.total.item()), plain.count)
    wrong, counted = SEQUENCES.mistakes(model, batch)
    assert torch.equal(learner.scores(model, rows)[WRONG_TOKENS], wrong.sum(1) / counted.sum(1))
