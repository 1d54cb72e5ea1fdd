from itertools import product

import numpy as np
import pytest
import torch

from gradgap import GradgapError
from gradgap._paper.data import cfq, fashion
from gradgap._paper.data.locate import MissingData
from gradgap._paper.experiments.corpus import Corpus
from gradgap._paper.experiments.data_sets import load, unseen_pairs
from gradgap._training.colours import COLOURS
from gradgap._training.sequences import END, PAD, START


@pytest.mark.parametrize(("levels", "k"), [(10, 5), (5, 3)])
def test_a_pair_is_seen_if_the_second_label_is_among_the_k_from_the_first(levels, k):
    pairs = list(product(range(levels), repeat=2))
    seen = {(first, (first + step) % levels) for first in range(levels) for step in range(k)}
    assert unseen_pairs(np.array(pairs), levels).tolist() == [pair not in seen for pair in pairs]


def test_of_two_by_two_only_blond_and_male_is_held_out():
    pairs = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
    assert unseen_pairs(pairs, 2).tolist() == [False, False, False, True]


def test_both_splits_put_each_row_in_one_part_and_have_the_same_sizes():
    corpus = load("onehot", None)
    paper, random = (
        corpus.split_rows(split, np.random.default_rng(1)) for split in ("paper", "random")
    )
    for parts in (paper, random):
        assert sorted(np.concatenate(list(parts.values()))) == list(range(70_000))
    assert [len(rows) for rows in paper.values()] == [len(rows) for rows in random.values()]
    assert len(paper["control"]) == (~corpus.held_out).sum() // 10

    def unseen(parts):
        return [corpus.held_out[parts[name]].mean() for name in ("train", "held_out", "control")]

    assert unseen(paper) == [0, 1, 0]
    assert unseen(random) == pytest.approx([0.5] * 3, abs=0.03)


def test_too_few_rows_are_refused():
    labels = np.zeros((50, 2), dtype=int)
    corpus = Corpus("one_hot", labels, labels, np.arange(50) < 10, 20, 10)
    with pytest.raises(GradgapError, match="40 rows for training and 10 to hold out"):
        corpus.split_rows("paper", np.random.default_rng(0))


def test_the_one_hot_input_is_the_two_labels():
    inputs, first, second = load("onehot", None).batch(range(100))
    assert torch.equal(inputs, torch.cat([torch.eye(10)[first], torch.eye(10)[second]], dim=1))


def test_a_fashion_image_is_scaled_and_then_multiplied_by_its_colour(fashion_dir):
    grey, classes = fashion.read(fashion_dir)
    rows = [0, 5, 69_999]
    images, labels, colours = load("fashion", fashion_dir).batch(rows)
    expected = COLOURS[colours][:, :, None, None] * (grey[rows, None] / 255 - 0.5)
    np.testing.assert_allclose(images, expected, atol=1e-6)
    assert labels.tolist() == classes[rows].tolist()


@pytest.mark.parametrize(("name", "held_out"), [("fashion5x5", 0.4), ("fashion2x2", 0.0104)])
def test_the_image_stand_ins_have_the_size_and_the_split_of_the_real_data(
    name, held_out, fashion_dir
):
    corpus = load(name, fashion_dir)
    images = corpus.batch(range(50))[0]
    assert (images.shape[1:], images.min(), images.max() <= 0.5) == ((3, 64, 64), -0.5, True)
    assert corpus.held_out.mean() == pytest.approx(held_out, rel=0.1)
    assert len(np.unique(corpus.targets, axis=0)) == corpus.outputs**2


def test_photographs_get_their_channels_first():
    pixels = np.zeros((2, 64, 64, 3), dtype=np.uint8)
    pixels[1, 5, 7, 2] = 255
    corpus = Corpus("photos", pixels, np.zeros((2, 2), dtype=int), np.zeros(2, bool), 64, 2)
    images = corpus.batch([1])[0]
    assert (images > -0.5).nonzero().tolist() == [[0, 2, 5, 7]]
    assert images.max() == 0.5


def test_cfq_is_encoded_token_for_token(shared_data, monkeypatch):
    whole = cfq.read(shared_data, "mcd1")
    pairs = cfq.Pairs(whole.train[:500], whole.test[:300], complete=True)
    monkeypatch.setattr(cfq, "read", lambda *_: pairs)
    corpus = load("cfq-mcd1", None)
    assert np.bincount(corpus.held_out).tolist() == [500, 300]
    chosen = sorted(pairs.test)
    sources, targets = corpus.batch(500 + np.arange(300))
    for encoded, texts in [
        (sources, [source.split() for source, _ in chosen]),
        (targets, [["<", *target.split(), ">"] for _, target in chosen]),
    ]:
        assert encoded.shape[1] == max(map(len, texts))
        words = [word for text in texts for word in text]
        table = set(zip(words, encoded[encoded != PAD].tolist(), strict=True))
        assert len(table) == len(dict(table)) == len(set(dict(table).values()))
    assert {("<", START), (">", END)} <= table


def test_part_of_a_split_does_not_pass_for_the_split(monkeypatch):
    part = cfq.Pairs([("Who", "SELECT")], [("What", "SELECT")], complete=False)
    monkeypatch.setattr(cfq, "read", lambda *_: part)
    with pytest.raises(MissingData, match="only part of MCD2"):
        load("cfq-mcd2", None)


def test_questions_are_labelled_by_opening_word_and_entities(monkeypatch):
    labelled = {
        "Did M0 marry M1 and M0": [0, 1],
        "Was M0 a actor": [1, 0],
        "Were M0 , M1 , M2 , M3 , M4 , and M5 edited": [2, 4],
        "What did M0 , M1 , and M2 direct": [3, 2],
        "Which actor married": [4, 0],
        "Who married M1 , M2 , M3 , and M4": [4, 3],
    }
    pairs = cfq.Pairs([(question, "q") for question in labelled], [], complete=True)
    monkeypatch.setattr(cfq, "read", lambda *_: pairs)
    assert load("questions", None).targets.tolist() == list(labelled.values())
