"""Grey images of ten classes × ten colours, with half of the pairs seen in training."""

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int64]
Images = NDArray[np.float32]

COLOURS = np.array(
    [
        (0, 0, 1),
        (0, 1, 0),
        (0, 1, 1),
        (1, 0, 0),
        (1, 0, 1),
        (1, 1, 0),
        (1, 1, 1),
        (0.5, 0, 0),
        (0.5, 0.5, 0),
        (0.5, 0.5, 0.5),
    ],
    dtype=np.float32,
)


def draw_colours(classes: Labels, unseen: NDArray[np.bool_], rng: np.random.Generator) -> Labels:
    """A colour per image. The paper's rule: a pair is seen if (colour − class) mod 10 < 5."""
    return (classes + rng.integers(5, size=len(classes)) + 5 * unseen) % 10


def paint(grey: Images, colours: Labels) -> Images:
    """Rows × pixels in [−0.5, 0.5] → rows × 3 × pixels."""
    painted: Images = COLOURS[colours][:, :, None] * grey[:, None, :]
    return painted
