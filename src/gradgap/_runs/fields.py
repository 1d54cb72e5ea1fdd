"""Single values in a stored line, checked as they are read."""

from typing import Any


def optional(value: float | str | None) -> float | None:
    return None if value is None else float(value)


def typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"a field holds a {type(value).__name__}")
    return value


def sketch(value: Any) -> int | None:
    length: int | None = typed(value, int | None)
    if length is not None and not 0 < length < 2**63:
        raise ValueError("a sketch has an impossible length")
    return length
