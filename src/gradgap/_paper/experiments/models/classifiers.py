"""The six classifiers: a body, and one linear head that gives logits for each of two factors."""

from collections.abc import Callable
from importlib import import_module
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from gradgap._errors import GradgapError
from gradgap._training.corpus import PAD, Corpus
from gradgap._training.layers import Encoder, dense


class Classifier(nn.Module):
    """``features`` picks a tensor from the body's output; it is flattened for the head."""

    def __init__(
        self,
        body: nn.Module,
        width: int,
        levels: int,
        features: Callable[[Any], torch.Tensor] = lambda output: output,
    ) -> None:
        super().__init__()
        self.body, self.head, self._features = body, nn.Linear(width, 2 * levels), features

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if inputs.ndim == 4:  # convolutions run faster with the channels innermost
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        return tuple(self.head(self._features(self.body(inputs)).flatten(1)).chunk(2, dim=1))


def fully_connected(corpus: Corpus, layers: int) -> Classifier:
    inputs = corpus.width if corpus.form == "one_hot" else 3 * corpus.width**2
    body = nn.Sequential(nn.Flatten(), *dense(inputs, *[256] * layers))
    return Classifier(body, 256, corpus.outputs)


def convolutional(corpus: Corpus, layers: int) -> Classifier:
    body = nn.Sequential()
    for channels in pairwise([3, *[16] * layers]):
        body += nn.Sequential(nn.Conv2d(*channels, 3, padding=1), nn.ReLU(inplace=True))
    body += nn.Sequential(_FlattenPixels(), *dense(16 * corpus.width**2, 32, 16))
    return Classifier(body, 16, corpus.outputs)


def resnet(corpus: Corpus, _layers: None) -> Classifier:
    library = transformers()
    shape = library.ResNetConfig(
        depths=[3, 4, 6, 3], hidden_sizes=[256, 512, 1024, 2048], layer_type="bottleneck"
    )
    return Classifier(library.ResNetModel(shape), 2048, corpus.outputs, lambda o: o.pooler_output)


def vit(corpus: Corpus, layers: int) -> Classifier:
    library = transformers()
    shape = library.ViTConfig(
        image_size=corpus.width,
        patch_size=8,
        hidden_size=64,
        num_hidden_layers=layers,
        num_attention_heads=4,
        intermediate_size=128,
    )
    body = library.ViTModel(shape, add_pooling_layer=False)
    return Classifier(body, 64, corpus.outputs, lambda output: output.last_hidden_state[:, 0])


def lstm(corpus: Corpus, layers: int) -> Classifier:
    body = nn.Sequential(
        nn.Embedding(corpus.vocabulary, 128, padding_idx=PAD),
        nn.LSTM(128, 64, layers, batch_first=True, bidirectional=True),
    )
    return Classifier(body, 128 * corpus.width, corpus.outputs, lambda output: output[0])


def transformer(corpus: Corpus, layers: int) -> Classifier:
    return Classifier(Encoder(corpus.vocabulary, 256, layers), 256 * corpus.width, corpus.outputs)


class _FlattenPixels(nn.Module):
    """Flattens with the channels innermost, as they lie in memory, which saves a copy."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 2, 3, 1).flatten(1)


def transformers() -> Any:
    try:
        return import_module("transformers")
    except ImportError as error:
        raise GradgapError(
            "ResNet-50 and ViT need transformers. Install it with: pip install 'gradgap[paper]'"
        ) from error
