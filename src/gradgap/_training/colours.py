"""The paper's colouring of grey images: ten classes, ten colours, half of the pairs held out."""

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int64]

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
"""The red, green and blue weights of each colour."""


def draw_colours(classes: Labels, unseen: NDArray[np.bool_], rng: np.random.Generator) -> Labels:
    """Draw a random colour for each image.

    By the paper's rule, a pair is in the training data if (colour − class) mod 10 < 5. The images
    for which ``unseen`` is true get one of the other five colours.
    """
    offsets = rng.integers(5, size=len(classes)) + 5 * unseen
    return (classes + offsets) % 10


def paint(grey: NDArray[np.float32], colours: Labels) -> NDArray[np.float32]:
    """Multiply each grey image by its colour.

    ``grey`` has the shape (rows, pixels) and values in [−0.5, 0.5]. The result has the shape
    (rows, 3, pixels).
    """
    painted: NDArray[np.float32] = COLOURS[colours][:, :, None] * grey[:, None, :]
    return painted
