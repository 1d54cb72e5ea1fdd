"""The count that is read from a loss's graph, on batches of different shapes."""

import pytest
import torch
import torch.nn.functional as F

from gradgap._divisors import SUMMED, UNREAD, divisors

WEIGHTS = torch.tensor([1.0, 2.0, 7.0])


class Batch:
    def __init__(self, rows, length):
        self.w = torch.randn(4, 3, requires_grad=True)
        self.z = torch.randn(rows, length, 4) @ self.w
        self.y = torch.randint(3, (rows, length))
        self.y[0, 1:] = -100
        self.mask = (self.y != -100).float()
        self.each = self.entropy(reduction="none")
        self.rows, self.places, self.tokens = rows, rows * length, self.mask.sum().item()
        self.weight = WEIGHTS[self.y[self.y != -100]].sum().item()

    def entropy(self, **options):
        return F.cross_entropy(self.z.transpose(1, 2), self.y, **options)

    def first(self):
        return F.cross_entropy(self.z[:, 0], self.y[:, 0])


LOSSES = {
    "tokens": (lambda b: b.entropy(), "tokens"),
    "class weights": (lambda b: b.entropy(weight=WEIGHTS), "weight"),
    "a sum over a count": (lambda b: b.entropy(reduction="sum") / b.tokens, "tokens"),
    "two divisions": (lambda b: b.each.sum() / b.rows / (b.tokens / b.rows), "tokens"),
    "a mask": (lambda b: (b.each * b.mask).sum() / b.mask.sum(), "tokens"),
    "a mean over a mean": (lambda b: b.each.mean() / b.mask.mean(), "tokens"),
    "a sum in two steps": (lambda b: b.each.sum(1).sum() / b.mask.sum(), "tokens"),
    "reshaped": (lambda b: -(1 - b.entropy().double().clone().view(1).squeeze()), "tokens"),
    "the mean of one number": (lambda b: b.entropy().mean().sum(), "tokens"),
    "a stack": (lambda b: torch.stack([b.entropy(), 2 * b.entropy()]).mean(), "tokens"),
    "a summed stack": (lambda b: torch.stack([b.entropy(), b.entropy()]).sum() / 2, "tokens"),
    "a mean of means": (lambda b: b.z[:, 0].square().mean(0).mean(), "rows"),
    "along the last": (lambda b: b.z[:, 0].T.square().mean(-1).sum(), "rows"),
    "rows' own means": (lambda b: (b.each.sum(1) / b.mask.sum(1)).mean(), "rows"),
    "every place": (lambda b: F.mse_loss(b.z, b.z.detach() + 1), "places"),
    "two terms": (lambda b: b.first() - b.z[:, 0].square().mean() / 3, "rows"),
    "a penalty": (lambda b: b.entropy() + b.w.pow(2).sum() / 2 + b.w.abs().mean(), "tokens"),
    "a norm": (lambda b: b.entropy() + b.w.norm() + (b.w - 1).square().sum(), "tokens"),
}


@pytest.mark.parametrize("name", LOSSES)
def test_each_term_has_the_true_count_up_to_a_constant(name):
    loss, over = LOSSES[name]
    batches = [Batch(2, 9), Batch(7, 2), Batch(12, 5)]
    ratios = [[term / getattr(b, over) for term in divisors(loss(b))] for b in batches]
    assert ratios[0]
    assert ratios[1] == pytest.approx(ratios[0], rel=1e-6)
    assert ratios[2] == pytest.approx(ratios[0], rel=1e-6)


def test_terms_that_are_no_mean_are_named():
    b = Batch(3, 4)
    assert divisors(b.each.sum() + b.entropy().sqrt() + b.first()) == [SUMMED, UNREAD, 3]
    assert divisors((b.w[0] - torch.randn(5, 3)).square().mean()) == [15]
    assert divisors((b.w - torch.randn(5, 4, 3)).square().mean()) == [60]
