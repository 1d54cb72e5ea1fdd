"""The one package that touches the model: model and data → the Gram matrix of chunk gradients."""

from gradgap._probe.collection import NotFinite
from gradgap._probe.forms import Clustered
from gradgap._probe.loss import LossFn, Sum
from gradgap._probe.prober import NotReady, Prober
from gradgap._probe.streams import Batches

__all__ = ["Batches", "Clustered", "LossFn", "NotFinite", "NotReady", "Prober", "Sum"]
