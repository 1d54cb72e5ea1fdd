"""The one package that runs a user's model. All other packages get numbers from a ``Session``."""

from gradgap._session.consumers.gram import GramMatrix
from gradgap._session.consumers.layout import as_matrix
from gradgap._session.consumers.projection import Projection
from gradgap._session.consumers.stream import Gradients, GradientStream
from gradgap._session.consumers.totals import Totals
from gradgap._session.last_layer import Vectors
from gradgap._session.loss import (
    LossFn,
    LossKind,
    LossTotal,
    Metric,
    Sum,
    metric_name,
    require_finite,
)
from gradgap._session.models import connect_ranks, unsharded
from gradgap._session.reference import Reference
from gradgap._session.replicas import find_difference
from gradgap._session.selection import Batch, Selection
from gradgap._session.session import MODES, Session
from gradgap._session.twin import Twin

__all__ = [
    "MODES",
    "Batch",
    "GradientStream",
    "Gradients",
    "GramMatrix",
    "LossFn",
    "LossKind",
    "LossTotal",
    "Metric",
    "Projection",
    "Reference",
    "Selection",
    "Session",
    "Sum",
    "Totals",
    "Twin",
    "Vectors",
    "as_matrix",
    "connect_ranks",
    "find_difference",
    "metric_name",
    "require_finite",
    "unsharded",
]
