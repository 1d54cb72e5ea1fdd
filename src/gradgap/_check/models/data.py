"""A user's data as arrays. Nothing here is fitted to the data, so it may hold held-out rows too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradgap._check.models.tokens import TokenizedTexts
from gradgap._check.readers.tables import Indices

_NEARLY_ALL = 0.9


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
    number_columns: tuple[str | None, ...] = ()
    """The user's name for each column of ``numbers``, or ``None`` for one that we have added."""
    category_columns: tuple[str, ...] = ()
    date_columns: tuple[str, ...] = ()

    @property
    def columns(self) -> set[str]:
        """The names of the columns of numbers and of categories."""
        return {name for name in self.number_columns + self.category_columns if name is not None}

    @cached_property
    def class_count(self) -> int:
        return int(self.target.max()) + 1

    def class_counts(self, rows: Indices) -> Indices:
        return np.bincount(self.target[rows], minlength=self.class_count)

    def without(self, columns: Sequence[str]) -> "FeatureData":
        """Return the data without these columns of numbers or of categories."""
        numbers = [i for i, name in enumerate(self.number_columns) if name not in columns]
        categories = [i for i, name in enumerate(self.category_columns) if name not in columns]
        return replace(
            self,
            numbers=self.numbers[:, numbers],
            categories=self.categories[:, categories],
            number_columns=tuple(self.number_columns[i] for i in numbers),
            category_columns=tuple(self.category_columns[i] for i in categories),
        )

    def with_new_values_marked(
        self, train: Indices, held_out: Indices
    ) -> tuple["FeatureData", tuple[str, ...]]:
        """Find the columns whose held-out values are nearly all beyond those of training.

        Each gets a further column that is 1 for a new value, and so 0 throughout training. The
        model ignores it, but a twin can learn from it, even if the column itself is left out.
        So it can from one with the new numbers on a scale of their own, as of another unit.
        Such a date stops at the ends of training's range, since no trend in time is to be trusted.
        """
        marks = {}
        rescaled = []
        numbers = self.numbers.copy()
        for name, values in zip(self.number_columns, numbers.T, strict=True):
            low, high = np.fmin.reduce(values[train]), np.fmax.reduce(values[train])
            is_new = (values < low) | (values > high)
            if name is not None and is_new[held_out].mean() >= _NEARLY_ALL:
                marks[name] = is_new
                if name in self.date_columns:
                    values.clip(low, high, out=values)
                elif np.ptp(values[is_new]) > 0:
                    standardised = (values - values[is_new].mean()) / values[is_new].std()
                    rescaled.append(np.where(is_new, standardised, 0))
        for name, codes in zip(self.category_columns, self.categories.T, strict=True):
            is_new = ~np.isin(codes, codes[train])
            if is_new[held_out].mean() >= _NEARLY_ALL:
                marks[name] = is_new
        marked = replace(
            self,
            numbers=np.column_stack([numbers, *marks.values(), *rescaled]),
            number_columns=self.number_columns + (None,) * (len(marks) + len(rescaled)),
        )
        return marked, tuple(marks)


@dataclass(frozen=True, eq=False)
class SequenceData:
    """The input and the target sequences of a sequence-to-sequence task."""

    inputs: TokenizedTexts
    targets: TokenizedTexts


ModelData = FeatureData | SequenceData
