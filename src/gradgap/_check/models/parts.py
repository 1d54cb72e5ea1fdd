"""Which rows are trained on, which are scored, and which the probes tell apart."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gradgap._datasets.rows import Indices


@dataclass(frozen=True, eq=False)
class Parts:
    """Row numbers. The held-out rows are in two halves."""

    train: Indices
    control: Indices
    added: Indices
    """The half that the twin also trains on."""
    scored: Indices
    """The half that neither model trains on."""
    clusters: NDArray[np.intp]
    """An id for each row of the data."""
    groups: Mapping[str, Indices] = field(default_factory=dict)
    sources: Mapping[str, Indices] = field(default_factory=dict)
    """The held-out and the training rows again, under names. Only the probes know of them."""

    @property
    def held_out(self) -> Indices:
        return np.union1d(self.added, self.scored)
