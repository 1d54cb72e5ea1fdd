"""The models that the speed and memory benchmarks measure, on random rows of the real shapes."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import gradgap
from gradgap._paper.experiments.corpus import Corpus
from gradgap._paper.experiments.models import classifiers

DATA_SETS = ("train", "held_out", "control")
SMALL = ("fully connected", "1-d CNN", "encoder layer")
HEAVY = ("ResNet-50", "distilgpt2")


@dataclass(frozen=True)
class Subject:
    """A model with its loss and its three data sets."""

    model: nn.Module
    row_losses: Callable
    """Gives a loss per row, which TorchJD needs. The others are given ``loss_fn``."""
    loss_fn: Callable
    data: dict[str, tuple[torch.Tensor, ...]]

    @property
    def device(self):
        return next(self.model.parameters()).device

    @property
    def trainable_bytes(self):
        return sum(p.nbytes for p in self.model.parameters() if p.requires_grad)

    @property
    def has_batch_norm(self):
        return any(isinstance(module, nn.BatchNorm2d) for module in self.model.modules())

    def training_rows(self, count):
        """Return a batch of the first training rows, on the model's device."""
        return tuple(column[:count].to(self.device) for column in self.data["train"])

    def monitor(self, **options):
        return gradgap.Monitor(self.model, self.loss_fn, **self.data, **options)

    @contextmanager
    def probing(self, **options):
        """Yield a Monitor that probes at each ``step()``, and ends without its closing probe."""
        monitor = self.monitor(every=1, **options)
        yield monitor
        monitor._close(probe=False)
        for probe in monitor.run.probes:
            if probe.failure:
                raise gradgap.GradgapError(f"A probe failed: {probe.failure}")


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


def _label_losses(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1], reduction="none")


def _label_loss(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def _signal_cnn(rows):
    """Three convolutions over 6 channels of 256 time steps, as for a wearable's sensors."""
    model = nn.Sequential(
        *(nn.Conv1d(6, 32, 7, padding=3), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.Conv1d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.Conv1d(64, 128, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool1d(1)),
        *(nn.Flatten(), nn.Linear(128, 10)),
    )
    data = {name: (torch.randn(rows, 6, 256), torch.randint(10, (rows,))) for name in DATA_SETS}
    return model, _label_losses, _label_loss, data


class _EncoderLayer(nn.Module):
    """One transformer layer of width 64, over 32 tokens out of 1,000."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(1000, 64)
        self.layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
        self.head = nn.Linear(64, 10)

    def forward(self, tokens):
        return self.head(self.layer(self.embedding(tokens)).mean(dim=1))


def _encoder_layer(rows):
    data = {n: (torch.randint(1000, (rows, 32)), torch.randint(10, (rows,))) for n in DATA_SETS}
    return _EncoderLayer(), _label_losses, _label_loss, data


def _distilgpt2(rows):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.float32)
    data = {name: (torch.randint(model.config.vocab_size, (rows, 32)),) for name in DATA_SETS}
    return model, _text_losses, _text_loss, data


_BUILDERS = {
    "fully connected": lambda n: _classifier(classifiers.fully_connected, "grey", 28, 10, 5, n),
    "1-d CNN": _signal_cnn,
    "encoder layer": _encoder_layer,
    "CNN": lambda n: _classifier(classifiers.convolutional, "photos", 64, 5, 3, n),
    "LSTM": lambda n: _classifier(classifiers.lstm, "text", 100, 5, 3, n, 30_000),
    "Transformer": lambda n: _classifier(classifiers.transformer, "text", 100, 5, 3, n, 30_000),
    "ResNet-50": lambda n: _classifier(classifiers.resnet, "photos", 64, 5, None, n),
    "distilgpt2": _distilgpt2,
}
NAMES = tuple(_BUILDERS)


def subject(name, device="cpu", rows=2048, seed=0):
    """Return a subject with ``rows`` in each data set, which stay on the host.

    Dropout is off, as in a probe, and BatchNorm is in train mode, as in training.
    """
    torch.manual_seed(seed)
    model, *rest = _BUILDERS[name](rows)
    for module in model.eval().modules():
        # These RNNs have no dropout, and cuDNN has no backward pass in eval mode.
        if isinstance(module, nn.RNNBase | nn.BatchNorm2d):
            module.train()
    return Subject(model.to(device), *rest)


def dense(width, device, side=28, rows=4096):
    """The fully connected network at another width, with rows enough for ten times the samples."""

    def build(corpus, layers):
        body = nn.Sequential(nn.Flatten(), *classifiers.dense(3 * side**2, *[width] * layers))
        return classifiers.Classifier(body, width, corpus.outputs)

    torch.manual_seed(0)
    model, *rest = _classifier(build, "grey", side, 10, 5, rows)
    return Subject(model.to(device).eval(), *rest)
