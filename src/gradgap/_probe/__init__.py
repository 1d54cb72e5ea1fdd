"""The one package that touches the model: model and data → the Gram matrix of chunk gradients."""

from gradgap._datasets.forms import Clustered
from gradgap._datasets.streams import Batches
from gradgap._distributed.ranks import Ranks
from gradgap._errors import NotFinite, NotReady
from gradgap._isolation.switches import uncompiled
from gradgap._probe.layers import Layers
from gradgap._probe.prober import Prober
from gradgap._session.loss import LossFn, Sum
from gradgap._session.metric import Metric
from gradgap._session.models import ranks_of
from gradgap._session.modes import MODES

__all__ = [
    "MODES",
    "Batches",
    "Clustered",
    "Layers",
    "LossFn",
    "Metric",
    "NotFinite",
    "NotReady",
    "Prober",
    "Ranks",
    "Sum",
    "ranks_of",
    "uncompiled",
]
