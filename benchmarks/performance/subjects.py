"""The models that the speed and memory benchmarks measure, on random rows of the real shapes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import gradgap
from gradgap._paper.experiments.corpus import Corpus
from gradgap._paper.experiments.models import classifiers

DATA_SETS = ("train", "held_out", "control")
SMALL, LARGE = "fully connected", ("Transformer", "ResNet-50", "distilgpt2")


@dataclass(frozen=True)
class Subject:
    model: nn.Module
    row_losses: Callable
    """(model, batch) → a loss per row. TorchJD needs these; the others are given ``loss_fn``."""
    loss_fn: Callable
    data: dict[str, tuple[torch.Tensor, ...]]
    samples: int
    batch_size: int
    """Of its training, and the most that gradgap may run at once."""

    @property
    def trainable_bytes(self):
        return sum(p.nbytes for p in self.model.parameters() if p.requires_grad)

    def monitor(self, layers=0, **options):
        """The rivals give no result per layer, so what those cost is measured apart."""
        sizes = {"samples": self.samples, "batch_size": self.batch_size, "layers": layers}
        options = {"mode": "eval", **options}  # as the rivals run BatchNorm
        return gradgap.Monitor(self.model, self.loss_fn, **self.data, **sizes, **options)


def _factor_losses(model, batch, reduction="none"):
    inputs, first, second = batch
    a, b = model(inputs)
    return F.cross_entropy(a, first, reduction=reduction) + F.cross_entropy(
        b, second, reduction=reduction
    )


def _factor_loss(model, batch):
    return _factor_losses(model, batch, "mean")


def _text_losses(model, batch):
    (tokens,) = batch
    logits = model(tokens, use_cache=False).logits
    following = F.pad(tokens[:, 1:], (0, 1), value=-100)
    losses = F.cross_entropy(logits.flatten(0, 1), following.flatten(), reduction="none")
    return losses.view(tokens.shape).sum(1) / (tokens.shape[1] - 1)


def _text_loss(model, batch):
    """As users write it: the model works out its own loss."""
    return model(batch[0], labels=batch[0], use_cache=False).loss


def _classifier(build, form, width, levels, layers, rows, vocabulary=0):
    nothing = np.empty(0)
    model = build(Corpus(form, nothing, nothing, nothing, width, levels, vocabulary), layers)

    def columns():
        if form == "text":
            inputs = torch.randint(4, vocabulary, (rows, width))
        else:
            inputs = torch.rand(rows, 3, width, width) - 0.5
        return inputs, *torch.randint(levels, (2, rows))

    return model, _factor_losses, _factor_loss, {name: columns() for name in DATA_SETS}


def _distilgpt2(rows):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.float32)
    data = {name: (torch.randint(model.config.vocab_size, (rows, 32)),) for name in DATA_SETS}
    return model, _text_losses, _text_loss, data


_BUILDERS = {
    SMALL: lambda n: _classifier(classifiers.fully_connected, "grey", 28, 10, 5, n),
    "CNN": lambda n: _classifier(classifiers.convolutional, "photos", 64, 5, 3, n),
    "LSTM": lambda n: _classifier(classifiers.lstm, "text", 100, 5, 3, n, 30_000),
    "Transformer": lambda n: _classifier(classifiers.transformer, "text", 100, 5, 3, n, 30_000),
    "ResNet-50": lambda n: _classifier(classifiers.resnet, "photos", 64, 5, None, n),
    "distilgpt2": _distilgpt2,
}
NAMES = tuple(_BUILDERS)
_HEAVY = ("ResNet-50", "distilgpt2")


def subject(name, device="cpu", rows=2048, seed=0):
    """In eval mode, with ``rows`` in each data set. The data stays on the host."""
    torch.manual_seed(seed)
    model, *rest = _BUILDERS[name](rows)
    size = 32 if name in _HEAVY and torch.device(device).type == "cpu" else 256
    for module in model.eval().modules():
        if isinstance(module, nn.RNNBase):
            module.train()  # it has no dropout, and cuDNN has no backward pass in eval mode
    return Subject(model.to(device), *rest, samples=size, batch_size=size)


def dense(width, device, side=28, rows=4096):
    """The fully connected network at another width, with rows enough for ten times the samples."""

    def build(corpus, layers):
        body = nn.Sequential(nn.Flatten(), *classifiers.dense(3 * side**2, *[width] * layers))
        return classifiers.Classifier(body, width, corpus.outputs)

    torch.manual_seed(0)
    model, *rest = _classifier(build, "grey", side, 10, 5, rows)
    return Subject(model.to(device).eval(), *rest, samples=256, batch_size=256)
