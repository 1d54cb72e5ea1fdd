"""The numbers that the rules take."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from gradgap._errors import GradgapError
from gradgap.splits import _words as words


def fraction(value: object, what: str, *, zero: bool = False, one: bool = False) -> float:
    number: Any = value if isinstance(value, Real) else math.nan
    if 0 < number < 1 or (zero and number == 0) or (one and number == 1):
        return float(number)
    low, high = "at least" if zero else "above", "at most" if one else "below"
    raise GradgapError(
        f"The {what} must be a number {low} 0 and {high} 1, such as 0.2, not {words.quote(value)}."
    )


def generator(seed: object) -> np.random.Generator:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise GradgapError(f"The seed must be a whole number, 0 or more, not {words.quote(seed)}.")
    # The constant keeps the split unrelated to data that was generated from the same seed.
    return np.random.default_rng([0x5B117, int(seed)])
