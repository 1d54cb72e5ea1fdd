"""Each selection's gradient, projected to a few numbers."""

import numpy as np
import torch

from gradgap._datasets import Indices
from gradgap._devices import HOST, without_autocast
from gradgap._evidence import Floats
from gradgap._session.consumers.sketches import Sketches
from gradgap._session.consumers.stream import Gradients, GradientStream

_SKETCH_LENGTH = 2**14


class Projection:
    """A consumer that maps each selection's gradient to ``width`` numbers, by one random map.

    Inner products stay right on average. The map depends only on ``seed`` and on the parameters'
    sizes, so vectors from different calls can be compared. Only one gradient is held at a time, as
    a sketch, which is then multiplied by a matrix of random signs.
    """

    def __init__(self, stream: GradientStream, *, width: int, seed: int) -> None:
        self.vectors: Floats = np.zeros((len(stream.owners), width))
        """After ``finish``: a row for each selection."""
        self._ranks = stream.ranks
        self._sketch = Sketches(stream.layout, 1, _SKETCH_LENGTH, stream.devices, seed)
        generator = np.random.default_rng([seed, width])
        signs = generator.choice([-1.0, 1.0], (_SKETCH_LENGTH, width))
        self._map = torch.from_numpy(signs / np.sqrt(width)).to(stream.layout.dtype)
        self._current: int | None = None

    def add(self, index: int, rows: Indices, gradients: Gradients, weight: float) -> None:
        if index != self._current:
            self._project_current()
            self._current = index
        self._sketch.add_all(0, gradients, weight)

    def finish(self) -> None:
        self._project_current()
        self._ranks.all_reduce(torch.from_numpy(self.vectors))

    def _project_current(self) -> None:
        if self._current is None:
            return
        with without_autocast(HOST):
            self.vectors[self._current] = (self._sketch.table()[0].cpu() @ self._map).numpy()
        self._sketch.clear()
        self._current = None
