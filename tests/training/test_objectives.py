import torch

from gradgap._training.objectives import FACTORS, SEQUENCES, mean_loss
from gradgap._training.sequences import END, PAD, START


def test_the_sequence_loss_is_a_mean_over_real_tokens():
    target = torch.tensor([[START, 4, END, PAD], [START, 5, 6, END], [START, END, PAD, PAD]])
    logits = torch.randn(3, 3, 8)
    losses = [
        -logits[row, place].log_softmax(0)[token]
        for row in range(3)
        for place, token in enumerate(target[row, 1:])
        if token != PAD
    ]
    loss = mean_loss(SEQUENCES.loss_fn(lambda *_: logits, (None, target)))
    torch.testing.assert_close(loss, torch.stack(losses).mean())


def test_a_row_is_right_only_if_both_factors_are():
    guesses = torch.eye(2)[[0, 0, 1, 1]], torch.eye(2)[[0, 1, 0, 0]]
    batch = None, torch.zeros(4, dtype=int), torch.zeros(4, dtype=int)
    assert FACTORS.accuracy(lambda _: guesses, [batch]) == (1 / 4, 5 / 8)
