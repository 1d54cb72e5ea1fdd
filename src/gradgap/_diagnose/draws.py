"""Draws the rows of each training step, so that two twins differ in as few as possible."""

import math
from dataclasses import replace

import numpy as np

from gradgap._datasets import Indices, Rows, first_row
from gradgap._evidence import Floats


def draw_steps(
    data: Rows, weights: Floats, *, steps: int, size: int, generator: np.random.Generator
) -> Indices:
    """Return steps × size rows, each drawn with a chance in proportion to its weight.

    Equal weights give shuffled epochs, as in plain training. A row of weight 0 is never drawn.
    """
    rows = np.flatnonzero(weights)
    count = steps * size
    if np.ptp(weights[rows]) == 0:
        epochs = [generator.permutation(rows) for _ in range(math.ceil(count / len(rows)))]
        return np.concatenate(epochs)[:count].reshape(steps, size)
    return generator.choice(len(data), (steps, size), p=weights / weights.sum())


def redrawn(
    drawn: Indices, weights: Floats, new_weights: Floats, generator: np.random.Generator
) -> Indices:
    """Turn a draw by ``weights`` into one by ``new_weights``, changing as few rows as possible.

    This is a maximal coupling. A row that has lost weight stays with the chance new / old, and the
    others are replaced from the rows that have gained weight.
    """
    old = weights / weights.sum()
    new = new_weights / new_weights.sum()
    gained = np.maximum(new - old, 0)
    is_replaced = generator.random(drawn.shape) * old[drawn] >= new[drawn]
    result = drawn.copy()
    if gained.any():
        result[is_replaced] = generator.choice(len(old), is_replaced.sum(), p=gained / gained.sum())
    return result


def draw_whole_batches(
    data: Rows, weights: Floats, *, steps: int, size: int, generator: np.random.Generator
) -> list[Indices]:
    """Draw each step's rows from one part and one bucket, for data that no batch may mix."""
    is_even = np.ptp(weights) == 0
    data = replace(data, weights=None if is_even else weights)
    batches = [data.training_batch(size, generator) for _ in range(steps)]
    return [first_row(data, part) + rows for part, rows in batches]
