"""Which measure decides, on made-up errors."""

import numpy as np

from gradgap._check.decision import decide_finding
from gradgap._check.models.data import FeatureData, SequenceData
from gradgap._check.models.tokens import TokenizedTexts
from gradgap._check.splitting import Partition
from gradgap._results.errors import ERROR_RATE, LOG_LOSS, WRONG_SEQUENCES, WRONG_TOKENS

ROWS = np.arange(8000)
PARTITION = Partition(*np.split(ROWS, 4), ROWS)
HELD_OUT = ROWS >= 4000


def finding_and_measure(target, model, twin):
    """``model`` and ``twin`` hold each row's predicted chance of class 1."""

    def scores(chance):
        right = np.where(target, chance, 1 - chance)[None]
        return {ERROR_RATE: 1.0 * (right < 0.5), LOG_LOSS: -np.log(right)}

    data = FeatureData(False, target * 1, np.empty((8000, 0)), np.empty((8000, 0)))
    finding, errors = decide_finding(data, PARTITION, scores(model), scores(twin))
    return finding, errors[0].measure


def test_a_rare_class_that_is_commoner_among_noisy_rows_is_not_helped_by_doubt():
    target = ROWS % np.where(HELD_OUT, 5, 20) == 0
    model = np.where(target & ~HELD_OUT, 0.3, 0.02)
    finding, measure = finding_and_measure(target, model, np.where(HELD_OUT, 0.2, model))
    assert (finding.code, measure) == ("did_not_help", ERROR_RATE)
    assert "The log loss does fall" in finding.reason


def test_the_log_loss_decides_if_a_rare_class_is_never_named():
    target = ROWS % 20 == 0
    twin = np.where(target, 0.4, 0.01)
    finding, measure = finding_and_measure(target, np.where(HELD_OUT, 0.01, twin), twin)
    assert (finding.code, measure) == ("helps", LOG_LOSS)


def test_to_know_where_a_sequence_ends_is_not_to_have_learnt_it():
    rng = np.random.default_rng(0)
    tokens = TokenizedTexts.from_texts(
        (" ".join(row) for row in rng.choice(list("abcdefghijkl"), (8000, 2))), str.split
    )

    def advice(wrong_tokens):
        scores = {
            WRONG_SEQUENCES: np.ones((1, 8000)),
            WRONG_TOKENS: np.full((1, 8000), wrong_tokens),
        }
        return decide_finding(SequenceData(tokens, tokens), PARTITION, scores, scores)[0].advice

    assert "guess" in advice(2 / 3 * 11 / 12)
    assert "guess" not in advice(0.5)
