"""A user's data as arrays. Nothing here is fitted, so it may hold the rows of every part."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gradgap._check.models.tokens import Tokens


@dataclass(frozen=True, eq=False)
class Features:
    """The inputs and the target of a classification or a regression."""

    task: Literal["classification", "regression"]
    target: NDArray[Any]
    """Per row, a class from 0 up, or a number."""
    numbers: NDArray[np.float64]
    """Rows × columns, with NaN where missing."""
    categories: NDArray[np.int32]
    """Rows × columns of levels from 1 up, with 0 where missing."""
    texts: tuple[Tokens, ...] = ()
    images: tuple[NDArray[np.uint8], ...] = ()
    """Each is rows × side × side × 3."""


@dataclass(frozen=True, eq=False)
class Translations:
    """Sequences, and those that they should be turned into."""

    source: Tokens
    target: Tokens


Material = Features | Translations
