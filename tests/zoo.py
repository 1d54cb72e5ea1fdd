"""Small models, one per trait that has broken tools like ours."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradgap

import samples

PAD = 0


def sentences(rows, shift=0.0):
    """Padded token sequences of very different lengths, and their next tokens."""
    tokens = torch.randint(1 + int(5 * shift), 12, (rows, 9))
    lengths = torch.randint(2, 10 - int(4 * shift), (rows, 1))
    tokens[torch.arange(9) >= lengths] = PAD
    return tokens[:, :-1].clone(), tokens[:, 1:].clone()


def token_loss(model, batch):
    x, y = batch
    total = F.cross_entropy(model(x).flatten(0, 1), y.flatten(), ignore_index=PAD, reduction="sum")
    return gradgap.Sum(total, (y != PAD).sum())


def per_example_loss(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1], reduction="none")


def class_weighted_loss(model, batch):
    x, y = batch
    weights = torch.tensor([1.0, 3.0, 9.0], dtype=x.dtype)
    return gradgap.Sum(F.cross_entropy(model(x), y, weights, reduction="sum"), weights[y].sum())


def penalised_loss(model, batch):
    return samples.loss_fn(model, batch) + 0.1 * sum(p.square().sum() for p in model.parameters())


class Language(nn.Module):
    def __init__(self, *, lstm=False, tied=False, **embedding):
        super().__init__()
        self.embed, self.head = nn.Embedding(12, 8, **embedding), nn.Linear(8, 12)
        self.lstm = nn.LSTM(8, 8, num_layers=2, dropout=0.2, batch_first=True) if lstm else None
        if tied:
            self.head.weight = self.embed.weight

    def forward(self, x):
        x = self.embed(x)
        return self.head(self.lstm(x)[0] if self.lstm else x.tanh())


def batch_norm():
    return nn.Sequential(
        nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(0.3), nn.Linear(8, 3)
    )


def frozen():
    """A frozen stem whose BatchNorm the user keeps in eval mode."""
    model = nn.Sequential(
        batch_norm(), nn.Dropout(0.2), nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 3)
    )
    model[0].requires_grad_(False).eval()
    return model


class Routed(nn.Module):
    """Data-dependent control flow, and a parameter that is never used."""

    def __init__(self):
        super().__init__()
        self.usual, self.rare, self.unused = nn.Linear(6, 3), nn.Linear(6, 3), nn.Linear(2, 2)

    def forward(self, x):
        rare = x[:, 2] > 1.5
        return (
            torch.where(rare[:, None], self.rare(x), self.usual(x)) if rare.any() else self.usual(x)
        )


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.stem, self.block, self.head = nn.Linear(6, 8), nn.Linear(8, 8), nn.Linear(8, 3)
        self.stem.requires_grad_(False)
        self.reentrant = reentrant

    def forward(self, x):
        x = self.stem(x).requires_grad_()
        return self.head(checkpoint(self.block, x, use_reentrant=self.reentrant).tanh())


class Complex(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.head = (
            nn.Parameter(torch.randn(6, 4, dtype=torch.cdouble)),
            nn.Linear(4, 3),
        )

    def forward(self, x):
        return self.head((x.to(torch.cdouble) @ self.weight).abs().to(x.dtype))


class Bookkeeper(nn.Module):
    """Writes in every way that a forward pass can, in any mode."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 3)
        self.register_buffer("rebound", torch.zeros(()))
        self.register_buffer("written", torch.zeros(()), persistent=False)
        self.plain, self.calls, self.sizes = torch.zeros(()), 0, []

    def forward(self, x):
        self.rebound = self.rebound + 1
        self.written += 1
        self.plain += 1
        self.calls += 1
        self.sizes.append(len(x))
        self.linear.weight.data.clamp_(-0.3, 0.3)
        drift = self.calls + len(self.sizes) + self.plain.item() if self.training else 0
        return self.linear(x) * (1 + drift / 100)


@dataclass(frozen=True)
class Animal:
    model: Callable
    loss_fn: Callable = samples.loss_fn
    rows: Callable = samples.columns

    def build(self, dtype=torch.float64):
        def columns(*args):
            return tuple(c.to(dtype) if c.is_floating_point() else c for c in self.rows(*args))

        model = self.model()
        model = model.double() if dtype == torch.float64 else model.float()
        return model, {"train": columns(90), "held_out": columns(61, 1.0), "control": columns(43)}

    def mean_loss(self, model, batch):
        loss = self.loss_fn(model, batch)
        return loss.total / loss.count if isinstance(loss, gradgap.Sum) else loss.mean()


ZOO = {
    "batch norm and dropout": Animal(batch_norm),
    "lstm with a token mean": Animal(lambda: Language(lstm=True), token_loss, sentences),
    "tied weights": Animal(lambda: Language(tied=True), token_loss, sentences),
    "frozen layers": Animal(frozen),
    "max norm": Animal(lambda: Language(max_norm=1.0), token_loss, sentences),
    "sparse gradients": Animal(lambda: Language(sparse=True), token_loss, sentences),
    "a loss per example": Animal(samples.network, per_example_loss),
    "class weights": Animal(samples.network, class_weighted_loss),
    "a weight penalty": Animal(samples.network, penalised_loss),
    "control flow": Animal(Routed),
    "reentrant checkpoint": Animal(lambda: Checkpointed(True)),
    "non-reentrant checkpoint": Animal(lambda: Checkpointed(False)),
    "complex weights": Animal(Complex),
    "writes in forward": Animal(Bookkeeper),
}
