"""How a trainer tells a probe that it clips gradients before its optimizer sees them."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Clipped:
    """An optimizer, and the clipping before each of its steps. A limit of 0 means none."""

    optimizer: Any
    norm: float = 0.0
    """The limit of ``clip_grad_norm_``."""
    value: float = 0.0
    """The limit of ``clip_grad_value_``."""
