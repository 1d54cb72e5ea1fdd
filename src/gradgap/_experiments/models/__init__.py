"""The paper's eight models. docs/paper.md lists what we assume where the paper is silent."""

from collections.abc import Callable
from typing import Any

from torch import nn

from gradgap._experiments import recipes
from gradgap._experiments.corpus import Corpus
from gradgap._experiments.models import classifiers, sequences

_BUILDERS: dict[recipes.Model, Callable[[Corpus, Any], nn.Module]] = {
    recipes.FC: classifiers.fully_connected,
    recipes.CNN: classifiers.convolutional,
    recipes.RESNET: classifiers.resnet,
    recipes.VIT: classifiers.vit,
    recipes.LSTM: classifiers.lstm,
    recipes.TRANSFORMER: classifiers.transformer,
    recipes.SEQ_LSTM: sequences.attention_lstm,
    recipes.SEQ_TRANSFORMER: sequences.Transformer,
}


def require_library(model: recipes.Model) -> None:
    """Raises now what building the model would raise later."""
    if model in (recipes.RESNET, recipes.VIT):
        classifiers.transformers()


def build(model: recipes.Model, corpus: Corpus, layers: int | None) -> nn.Module:
    """A fresh model for this data, with weights from torch's global generator."""
    return _BUILDERS[model](corpus, layers)
