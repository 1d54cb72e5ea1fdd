"""Ticks for axes that span many sizes."""

import math

from matplotlib.ticker import MaxNLocator


def signed(bottom: float, top: float) -> list[float]:
    """Round numbers for an axis that is linear near zero and logarithmic beyond."""
    reach = max(-bottom, top)
    if reach <= 4:
        return [t for t in MaxNLocator(6).tick_values(bottom, top) if bottom <= t <= top]
    decades = math.ceil(math.log10(reach))
    stride = math.ceil(decades / 4)
    first_digits = (1, 3) if decades <= 2 else (1,)
    sizes = [
        digit * 10.0**power
        for power in range(stride - 1, decades + 1, stride)
        for digit in first_digits
    ]
    return sorted(t for t in (0, *sizes, *(-size for size in sizes)) if bottom <= t <= top)


def label(value: float, _position: int | None) -> str:
    return f"{round(value, 12) if abs(value) > 1e-3 else value:g}".replace("-", "−")
