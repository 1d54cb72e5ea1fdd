"""One probe: which rows it asks a session for, and how the answers become ``Evidence``."""

from gradgap._probe.layers import Layers
from gradgap._probe.prober import OnProgress, Prober

__all__ = ["Layers", "OnProgress", "Prober"]
