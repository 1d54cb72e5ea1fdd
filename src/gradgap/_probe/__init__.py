"""The one package that touches the model: model and data → the Gram matrix of chunk gradients."""

from gradgap._probe.failures import NotFinite, NotReady
from gradgap._probe.forms import Clustered
from gradgap._probe.layers import Layers
from gradgap._probe.loss import LossFn, Sum
from gradgap._probe.metric import Metric
from gradgap._probe.models import team_of
from gradgap._probe.modes import MODES
from gradgap._probe.prober import Prober
from gradgap._probe.ranks.team import Team
from gradgap._probe.streams import Batches
from gradgap._probe.switches import uncompiled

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
    "Sum",
    "Team",
    "team_of",
    "uncompiled",
]
