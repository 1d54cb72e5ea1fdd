"""Split rows into train, control and held-out parts, so that held-out combinations are new."""

from gradgap.splits._automatic import automatic
from gradgap.splits._cyclic import cyclic
from gradgap.splits._divergence import Divergence, divergence
from gradgap.splits._max_divergence import max_divergence
from gradgap.splits._named import named
from gradgap.splits._plain import given, random
from gradgap.splits._sequences import Sequences
from gradgap.splits._split import Split

__all__ = [
    "Divergence",
    "Sequences",
    "Split",
    "automatic",
    "cyclic",
    "divergence",
    "given",
    "max_divergence",
    "named",
    "random",
]
