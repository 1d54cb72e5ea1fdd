"""What ``metric`` may return, read as a number per row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gradgap._errors import GradgapError
from gradgap._evidence import Floats

Metric = Callable[[Any, Any], Any]

_FORM = (
    "It must return one number per row, where higher is better, such as "
    "model(batch[0]).argmax(1) == batch[1]."
)


def metric_name(metric: object) -> str | None:
    """What results call it. Refuses what is not a function."""
    if metric is None:
        return None
    if not callable(metric):
        raise GradgapError(
            f"metric is a {type(metric).__name__}. Pass a function metric(model, batch). {_FORM}"
        )
    name = getattr(getattr(metric, "func", metric), "__name__", type(metric).__name__)
    return name if name.isidentifier() else "metric"


def read_metric(result: Any, rows: int) -> Floats:
    try:
        if isinstance(result, list | tuple):
            result = [float(value) for value in result]
        elif isinstance(result, torch.Tensor) and not result.is_complex():
            result = result.detach().cpu().double().numpy()
        values = np.asarray(result)
    except (TypeError, ValueError, RuntimeError):
        values = np.asarray(None)
    if values.dtype.kind not in "biuf":
        kind = "None" if result is None else f"a {type(result).__name__}"
        raise GradgapError(f"metric returned {kind}, which holds no number per row. {_FORM}")
    if values.size != rows or (values.ndim and len(values) != rows):
        found = "one number" if values.size == 1 else f"shape {values.shape}"
        hint = " Leave out the mean." if values.size == 1 else ""
        raise GradgapError(f"metric returned {found} for {rows} rows. {_FORM}{hint}")
    return values.astype(np.float64).reshape(rows)
