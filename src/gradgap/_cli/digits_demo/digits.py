"""scikit-learn's handwritten digits, coloured. They ship with it, so nothing is downloaded."""

import numpy as np
import torch
from sklearn.datasets import load_digits

from gradgap._training.colours import draw_colours, paint

Columns = tuple[torch.Tensor, ...]

_EVALUATION_ROWS = 304


def coloured_digits(seed: int, *, random_split: bool) -> dict[str, Columns]:
    """``train``, ``held_out`` and ``control``, each as (images, digits, colours).

    Held-out rows have digit × colour pairs that training never sees. With ``random_split``, the
    same coloured images are dealt out at random instead. Each image is used once: one that was
    in two data sets would break the control.
    """
    rng = np.random.default_rng(seed)
    pixels, digits = load_digits(return_X_y=True)
    order = rng.permutation(len(digits))
    colours = draw_colours(digits, np.isin(np.arange(len(digits)), order[:_EVALUATION_ROWS]), rng)
    images = paint((pixels / 16 - 0.5).astype(np.float32), colours)
    if random_split:
        order = rng.permutation(order)
    held_out, control, train = np.split(order, [_EVALUATION_ROWS, 2 * _EVALUATION_ROWS])
    return {
        name: tuple(torch.from_numpy(column[rows]) for column in (images, digits, colours))
        for name, rows in [("train", train), ("held_out", held_out), ("control", control)]
    }
