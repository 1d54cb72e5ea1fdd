"""Tells that a batch which ``loss_fn`` has refused lacks something that training's batches have."""

from collections.abc import Mapping
from typing import Any

from gradgap._trees import ARRAYS

ADVICE = (
    "If these rows have no labels, an ordinary loss or metric cannot score them: see "
    "docs/recipes.md#field-data-without-labels. Otherwise give them the form of the training rows."
)


def what_is_lacking(batch: Any, training_batch: Any) -> str | None:
    """Say what a training batch has and this batch lacks, or return ``None`` if nothing.

    >>> what_is_lacking({"x": 0}, {"x": 0, "labels": 0})
    "lacks the training batches' 'labels'"
    """
    if isinstance(batch, Mapping) and isinstance(training_batch, Mapping):
        keys = [repr(key) for key in training_batch if key not in batch]
        if keys:
            return f"lacks the training batches' {' and '.join(keys)}"
        return None
    if not isinstance(training_batch, list | tuple):
        return None
    if isinstance(batch, ARRAYS):
        batch = [batch]
    if isinstance(batch, list | tuple) and len(batch) < len(training_batch):
        return f"has {len(batch)} of the training batches' {len(training_batch)} elements"
    return None
