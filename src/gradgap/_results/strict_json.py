"""Results as strict JSON, which has no infinities: they become "inf" and "-inf"."""

import math
from dataclasses import is_dataclass
from typing import Any


def encode(value: Any) -> Any:
    """Turn nested dataclasses, dicts and tuples into dicts and lists that ``json`` can write."""
    if isinstance(value, float):
        plain = float(value)  # NumPy's floats are a subclass
        return plain if math.isfinite(plain) else str(plain)
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if hasattr(value, "item"):  # any other NumPy scalar
        return encode(value.item())
    if is_dataclass(value):
        return encode(vars(value))
    return value
