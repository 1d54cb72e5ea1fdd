"""The paper's six classifiers. Each predicts two factors with one linear head on a shared body."""

from collections.abc import Callable
from importlib import import_module
from itertools import pairwise
from operator import attrgetter, itemgetter
from typing import Any

import torch
from torch import nn

from gradgap._errors import GradgapError
from gradgap._paper.experiments.corpus import Corpus
from gradgap._paper.experiments.models.transformer import TransformerEncoder
from gradgap._training.sequences import PAD


def dense(*widths: int) -> list[nn.Module]:
    """Return a linear layer and a ReLU from each width to the next."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return layers


class Classifier(nn.Module):
    """A body and a linear head that returns logits for two factors of ``levels`` levels each.

    ``features`` picks the tensor for the head, if the body returns more than a tensor. Flattened,
    that tensor has ``width`` values per row.
    """

    def __init__(
        self,
        body: nn.Module,
        width: int,
        levels: int,
        features: Callable[[Any], torch.Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Linear(width, 2 * levels)
        self._features = features

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if inputs.ndim == 4:  # convolutions run faster with the channels innermost
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        output = self.body(inputs)
        if self._features is not None:
            output = self._features(output)
        logits = self.head(output.flatten(1))
        return tuple(logits.chunk(2, dim=1))


def fully_connected(corpus: Corpus, layers: int) -> Classifier:
    """Build a network with ``layers`` hidden layers of 256 units."""
    inputs = corpus.width if corpus.form == "one_hot" else 3 * corpus.width**2
    hidden_widths = [256] * layers
    body = nn.Sequential(nn.Flatten(), *dense(inputs, *hidden_widths))
    return Classifier(body, 256, corpus.outputs)


def convolutional(corpus: Corpus, layers: int) -> Classifier:
    """Build a CNN with ``layers`` convolutions of 16 channels, followed by two dense layers."""
    body = nn.Sequential()
    channels = [3] + [16] * layers
    for inputs, outputs in pairwise(channels):
        body.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)])
    body.extend([_FlattenPixels(), *dense(16 * corpus.width**2, 32, 16)])
    return Classifier(body, 16, corpus.outputs)


def resnet(corpus: Corpus, _layers: None) -> Classifier:
    """Build a ResNet-50, whose depth is fixed."""
    transformers = import_transformers()
    config = transformers.ResNetConfig(
        depths=[3, 4, 6, 3], hidden_sizes=[256, 512, 1024, 2048], layer_type="bottleneck"
    )
    body = transformers.ResNetModel(config)
    return Classifier(body, 2048, corpus.outputs, attrgetter("pooler_output"))


def vit(corpus: Corpus, layers: int) -> Classifier:
    """Build a vision Transformer whose head reads the class token."""
    transformers = import_transformers()
    config = transformers.ViTConfig(
        image_size=corpus.width,
        patch_size=8,
        hidden_size=64,
        num_hidden_layers=layers,
        num_attention_heads=4,
        intermediate_size=128,
    )
    body = transformers.ViTModel(config, add_pooling_layer=False)
    return Classifier(body, 64, corpus.outputs, _class_token)


def lstm(corpus: Corpus, layers: int) -> Classifier:
    """Build a bidirectional LSTM whose head reads the states of all tokens."""
    body = nn.Sequential(
        nn.Embedding(corpus.vocabulary, 128, padding_idx=PAD),
        nn.LSTM(128, 64, layers, batch_first=True, bidirectional=True),
    )
    return Classifier(body, 128 * corpus.width, corpus.outputs, itemgetter(0))


def transformer(corpus: Corpus, layers: int) -> Classifier:
    """Build a Transformer encoder whose head reads the states of all tokens."""
    body = TransformerEncoder(corpus.vocabulary, 256, layers)
    return Classifier(body, 256 * corpus.width, corpus.outputs)


def import_transformers() -> Any:
    """Import the optional library ``transformers``, or say how to install it."""
    try:
        return import_module("transformers")
    except ImportError as error:
        raise GradgapError(
            "ResNet-50 and ViT need transformers. Install it with: pip install 'gradgap[paper]'"
        ) from error


def _class_token(output: Any) -> torch.Tensor:
    state: torch.Tensor = output.last_hidden_state[:, 0]
    return state


class _FlattenPixels(nn.Module):
    """Flattens images with the channels innermost, as they lie in memory, which saves a copy."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 2, 3, 1).flatten(1)
