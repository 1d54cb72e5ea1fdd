import sys

import numpy as np
import pytest
import torch

from gradgap import GradgapError
from gradgap._paper.experiments import recipes
from gradgap._paper.experiments.corpus import PRECISE_FACTORS, Corpus
from gradgap._paper.experiments.models import build
from gradgap._training.objectives import SEQUENCES, mean_loss
from gradgap._training.sequences import END, PAD, START

NOTHING = np.zeros(0)
PHOTOS = Corpus("photos", NOTHING, NOTHING, NOTHING, 64, 5)
TEXT = Corpus("text", NOTHING, NOTHING, NOTHING, 100, 5, vocabulary=1000)
WORDS = Corpus("sequences", NOTHING, NOTHING, NOTHING, 4, 8, vocabulary=8)

sequence_models = pytest.mark.parametrize(
    "kind", [recipes.SEQ_LSTM, recipes.SEQ_TRANSFORMER], ids=lambda kind: kind.name
)


def dense(inputs, outputs):
    return (inputs + 1) * outputs


def attention_layer(width, hidden):
    return 4 * dense(width, width) + dense(width, hidden) + dense(hidden, width) + 2 * 2 * width


@pytest.mark.parametrize(
    ("kind", "corpus", "body", "features"),
    [
        (recipes.FC, PHOTOS, dense(3 * 64 * 64, 256) + 4 * dense(256, 256), 256),
        (
            recipes.CNN,
            PHOTOS,
            dense(27, 16) + 2 * dense(144, 16) + dense(16 * 64 * 64, 32) + dense(32, 16),
            16,
        ),
        (recipes.RESNET, PHOTOS, 23_508_032, 2048),
        # Patches, class token, 65 positions, five layers and the last norm.
        (recipes.VIT, PHOTOS, dense(192, 64) + 66 * 64 + 5 * attention_layer(64, 128) + 128, 64),
        (recipes.LSTM, TEXT, 1000 * 128 + 3 * 2 * 4 * 64 * (128 + 64 + 2), 100 * 128),
        (recipes.TRANSFORMER, TEXT, 1000 * 256 + 3 * attention_layer(256, 256) + 512, 100 * 256),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_classifier_has_the_papers_shape(kind, corpus, body, features):
    model = build(kind, corpus, kind.paper.layers)
    assert sum(parameter.numel() for parameter in model.body.parameters()) == body
    assert model.head.in_features == features
    inputs = torch.rand(2, 3, 64, 64) if corpus is PHOTOS else torch.randint(1, 1000, (2, 100))
    assert [logits.shape for logits in model(inputs)] == [(2, 5), (2, 5)]


def test_missing_transformers_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(GradgapError, match=r"pip install .*\[paper\]"):
        build(recipes.VIT, PHOTOS, 5)


@sequence_models
def test_a_token_depends_on_neither_padding_nor_later_tokens(kind):
    model = build(kind, WORDS, 2).double()
    source = torch.tensor([[4, 5, PAD, PAD], [7, 6, 5, 4]])
    target = torch.tensor([[START, 4, 5, 6], [START, 7, 7, 7]])
    together = model(source, target)
    torch.testing.assert_close(model(source[:1, :2], target[:1, :2]), together[:1, :2])
    assert not torch.allclose(model(torch.tensor([[5, 4]]), target[:1]), together[:1])


def reversals(rows):
    lengths = torch.randint(1, 5, (rows,)).tolist()
    source, target = torch.full((rows, 4), PAD), torch.full((rows, 6), PAD)
    for row, length in enumerate(lengths):
        words = torch.randint(4, 8, (length,))
        source[row, :length] = words
        target[row, : length + 2] = torch.tensor([START, *words.flip(0), END])
    return source, target


def greedy(model, source):
    said = [START]
    while said[-1] != END and len(said) < 8:
        said.append(int(model(source[None], torch.tensor([said]))[0, -1].argmax()))
    return said


@sequence_models
def test_exact_match_is_that_of_greedy_decoding(kind):
    model = build(kind, WORDS, 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for _ in range(20):
        optimizer.zero_grad()
        mean_loss(SEQUENCES.loss_fn(model, reversals(32))).backward()
        optimizer.step()
    model.double().eval()
    source, target = reversals(60)
    right = [greedy(model, s) == t[t != PAD].tolist() for s, t in zip(source, target, strict=True)]
    assert 0.1 < np.mean(right) < 0.95  # half trained, so that both outcomes are tried
    batches = [(source[:7], target[:7]), (source[7:], target[7:])]
    assert SEQUENCES.accuracy(model, batches)[0] == np.mean(right)


def test_the_gradient_of_a_tiny_loss_is_not_lost_to_rounding():
    logits, label = torch.tensor([[17.0, 0.0]], requires_grad=True), torch.tensor([0])
    PRECISE_FACTORS.loss_fn(lambda _: [logits], (None, label)).backward()
    assert logits.grad[0].tolist() == pytest.approx([-np.exp(-17), np.exp(-17)], rel=1e-5)
