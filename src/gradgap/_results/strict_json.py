"""Values as strict JSON holds them: it has no infinities, so they become "inf" and "-inf"."""

import math
from dataclasses import is_dataclass
from typing import Any


def encode(value: Any) -> Any:
    """Nested dataclasses, dicts and tuples as dicts and lists."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    return encode(vars(value)) if is_dataclass(value) else value
