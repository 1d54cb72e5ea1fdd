"""The paper's eight models, and the structured models that our studies compare them with.

docs/research/paper.md lists what we assume where the paper is silent.
"""

from collections.abc import Callable
from typing import Any

from torch import nn

from gradgap._paper.experiments import recipes
from gradgap._paper.experiments.corpus import Corpus
from gradgap._paper.experiments.models import classifiers
from gradgap._paper.experiments.models.transformer import Seq2SeqTransformer
from gradgap._training.sequences import AttentionLSTM


def _seq2seq_lstm(corpus: Corpus, layers: int) -> nn.Module:
    return AttentionLSTM(corpus.vocabulary, corpus.outputs, layers)


def _seq2seq_transformer(corpus: Corpus, layers: int) -> nn.Module:
    return Seq2SeqTransformer(corpus.vocabulary, corpus.outputs, layers)


_BUILDERS: dict[recipes.ModelSpec, Callable[[Corpus, Any], nn.Module]] = {
    recipes.FC: classifiers.fully_connected,
    recipes.CNN: classifiers.convolutional,
    recipes.RESNET: classifiers.resnet,
    recipes.VIT: classifiers.vit,
    recipes.LSTM: classifiers.lstm,
    recipes.TRANSFORMER: classifiers.transformer,
    recipes.SEQ_LSTM: _seq2seq_lstm,
    recipes.SEQ_TRANSFORMER: _seq2seq_transformer,
}


def require_library(model: recipes.ModelSpec) -> None:
    """Raise before any training if the model needs a library that is not installed."""
    if model in (recipes.RESNET, recipes.VIT):
        classifiers.import_transformers()


def build(model: recipes.ModelSpec, corpus: Corpus, layers: int | None) -> nn.Module:
    """Build the model for this data, with initial weights from torch's global generator."""
    return _BUILDERS[model](corpus, layers)
