"""A user's data as arrays. Nothing here is fitted to the data, so it may hold held-out rows too."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradgap._check.models.tokens import TokenizedTexts


@dataclass(frozen=True, eq=False)
class FeatureData:
    """The inputs and the target of a classification or a regression."""

    is_regression: bool
    target: NDArray[Any]
    """Each row's number, or its class from 0 up."""
    numbers: NDArray[np.float64]
    """Of shape [rows, columns], with NaN where a value is missing."""
    categories: NDArray[np.int32]
    """Of shape [rows, columns], with levels from 1 up, and 0 where a value is missing."""
    texts: tuple[TokenizedTexts, ...] = ()
    """One for each column of text."""
    images: tuple[NDArray[np.uint8], ...] = ()
    """One for each column of images, of shape [rows, side, side, 3]."""


@dataclass(frozen=True, eq=False)
class SequenceData:
    """The input and the target sequences of a sequence-to-sequence task."""

    inputs: TokenizedTexts
    targets: TokenizedTexts


ModelData = FeatureData | SequenceData
