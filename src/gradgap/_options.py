"""Checks of the options that users pass."""

import numbers
from typing import Any, overload

from gradgap._errors import GradgapError


@overload
def whole_number(name: str, value: Any, *, least: int) -> int: ...
@overload
def whole_number(name: str, value: Any, *, least: int, word: str) -> int | None: ...
def whole_number(name: str, value: Any, *, least: int, word: str | None = None) -> int | None:
    """The option as an int, or ``None`` if it is ``word``."""
    if isinstance(value, str) and value == word:
        return None
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    other = f', or "{word}"' if word else ""
    raise GradgapError(f"{name} is {value!r}. Pass a whole number, {least} or more{other}.")


def one_of(name: str, value: Any, *choices: str) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise GradgapError(f"{name} is {value!r}. Pass {' or '.join(map(repr, choices))}.")
