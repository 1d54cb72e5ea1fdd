"""The options that users pass: their checks, and the defaults that several calls share."""

import numbers
from typing import Any, overload

from gradgap._errors import GradgapError

BATCH_SIZE = 64
"""The batch size where neither the user nor a loader names one."""


@overload
def whole_number(name: str, value: Any, *, least: int) -> int: ...
@overload
def whole_number(name: str, value: Any, *, least: int, word: str) -> int | None: ...
def whole_number(name: str, value: Any, *, least: int, word: str | None = None) -> int | None:
    """Return the option as an int, or ``None`` if it is ``word``."""
    if isinstance(value, str) and value == word:
        return None
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    other = f', or "{word}"' if word else ""
    raise GradgapError(f"{name} is {value!r}. Pass a whole number, {least} or more{other}.")


def given_batch_size(value: Any) -> int | None:
    """Check the option ``batch_size``. ``None`` leaves the choice to the data."""
    return None if value is None else whole_number("batch_size", value, least=1)


def require_loss_fn(loss_fn: object) -> None:
    """Refuse a ``loss_fn`` that cannot be called."""
    if not callable(loss_fn):
        raise GradgapError(
            f"loss_fn is a {type(loss_fn).__name__}. Pass a function loss_fn(model, batch)."
        )


def one_of(name: str, value: Any, *choices: str) -> str:
    """Return the option if it is one of the choices, and else refuse it."""
    if isinstance(value, str) and value in choices:
        return value
    raise GradgapError(f"{name} is {value!r}. Pass {' or '.join(map(repr, choices))}.")
