"""One probe: which rows it asks a session for, and how the answers become ``Evidence``."""

from gradgap._probe.layers import Layers
from gradgap._probe.optimizers import unwrapped_optimizer
from gradgap._probe.prober import OnProgress, Prober
from gradgap._probe.scoring import scores_of_rows

__all__ = ["Layers", "OnProgress", "Prober", "scores_of_rows", "unwrapped_optimizer"]
