"""The paper's eight models. docs/paper.md lists what we assume where the paper is silent."""

from collections.abc import Callable
from typing import Any

from torch import nn

from gradgap._paper.experiments import recipes
from gradgap._paper.experiments.models import classifiers
from gradgap._training import sequence_models
from gradgap._training.corpus import Corpus

_BUILDERS: dict[recipes.Model, Callable[[Corpus, Any], nn.Module]] = {
    recipes.FC: classifiers.fully_connected,
    recipes.CNN: classifiers.convolutional,
    recipes.RESNET: classifiers.resnet,
    recipes.VIT: classifiers.vit,
    recipes.LSTM: classifiers.lstm,
    recipes.TRANSFORMER: classifiers.transformer,
    recipes.SEQ_LSTM: sequence_models.attention_lstm,
    recipes.SEQ_TRANSFORMER: sequence_models.Transformer,
}


def require_library(model: recipes.Model) -> None:
    """Raises now what building the model would raise later."""
    if model in (recipes.RESNET, recipes.VIT):
        classifiers.transformers()


def build(model: recipes.Model, corpus: Corpus, layers: int | None) -> nn.Module:
    """A fresh model for this data, with weights from torch's global generator."""
    return _BUILDERS[model](corpus, layers)
