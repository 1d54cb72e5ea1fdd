"""Which measure decides, on scores that are made by hand."""

import numpy as np

from gradgap._check.judging import judge
from gradgap._check.models.material import Features, Translations
from gradgap._check.models.parts import Parts
from gradgap._check.models.tokens import Tokens
from gradgap._results.errors import ERROR_RATE, LOG_LOSS, WRONG_SEQUENCES, WRONG_TOKENS

ROWS = np.arange(8000)
PARTS = Parts(*np.split(ROWS, 4), ROWS)
HELD_OUT = ROWS >= 4000


def judged(target, model, twin):
    """The model and the twin are each row's chance of class 1."""

    def scores(chance):
        right = np.where(target, chance, 1 - chance)[None]
        return {ERROR_RATE: 1.0 * (right < 0.5), LOG_LOSS: -np.log(right)}

    data = Features("classification", target * 1, np.empty((8000, 0)), np.empty((8000, 0)))
    finding, errors = judge(data, PARTS, scores(model), scores(twin))
    return finding, errors[0].measure


def test_a_rare_class_that_is_commoner_among_noisy_rows_is_not_helped_by_doubt():
    target = ROWS % np.where(HELD_OUT, 5, 20) == 0
    model = np.where(target & ~HELD_OUT, 0.3, 0.02)
    finding, measure = judged(target, model, np.where(HELD_OUT, 0.2, model))
    assert (finding.code, measure) == ("did_not_help", ERROR_RATE)
    assert "The log loss does fall" in finding.reason


def test_the_log_loss_decides_if_a_rare_class_is_never_named():
    target = ROWS % 20 == 0
    twin = np.where(target, 0.4, 0.01)
    finding, measure = judged(target, np.where(HELD_OUT, 0.01, twin), twin)
    assert (finding.code, measure) == ("helps", LOG_LOSS)


def test_to_know_where_a_sequence_ends_is_not_to_have_learnt_it():
    rng = np.random.default_rng(0)
    tokens = Tokens.of(
        (" ".join(row) for row in rng.choice(list("abcdefghijkl"), (8000, 2))), str.split
    )

    def advice(wrong_tokens):
        scores = {
            WRONG_SEQUENCES: np.ones((1, 8000)),
            WRONG_TOKENS: np.full((1, 8000), wrong_tokens),
        }
        return judge(Translations(tokens, tokens), PARTS, scores, scores)[0].advice

    assert "guess" in advice(2 / 3 * 11 / 12)
    assert "guess" not in advice(0.5)
