"""Reads the few rows that the page shows, and makes out their images, texts and labels."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten_with_path

from gradgap._diagnose.case import Passed
from gradgap._errors import GradgapError
from gradgap._evidence import HELD_OUT
from gradgap._report.diagnosis import rows_to_show
from gradgap._report.thumbnail import thumbnail
from gradgap._results.diagnosis import Diagnosis, Example
from gradgap._session import Selection, Session

Decode = Callable[[list[int]], str]

_LONGEST_TEXT = 400
_LONGEST_LABEL = 40
_MOST_NUMBERS = 12
_SMALLEST_SIDE = 8
_CHANNELS = (1, 3)


def examples_of(
    diagnosis: Diagnosis,
    session: Session,
    passed: Mapping[str, Passed],
    metadata: pd.DataFrame,
    decode: Decode | None,
) -> tuple[Example, ...]:
    """Return the typical rows of each slice, and the first suspects."""
    examples = []
    for name, rows in rows_to_show(diagnosis).items():
        for row in rows:
            own = np.flatnonzero(passed[name].positions == row)[:1]
            batch, _ = next(Selection(name, session.data[name], own).batches(1, seed=0))
            label = text = image = ""
            with suppress(GradgapError):  # the diagnosis is worth having without its pictures
                label, text, image = session.call(lambda _, read: _describe(read, decode), batch)
            if name == HELD_OUT:
                cells = metadata.iloc[[row], :_MOST_NUMBERS].astype(str).iloc[0]
                known = ", ".join(f"{column} = {cell}" for column, cell in cells.items())
                text = " · ".join(filter(None, [text, known[:_LONGEST_TEXT]]))
            examples.append(Example(name, row, label, text, image))
    return tuple(examples)


def _describe(batch: Any, decode: Decode | None) -> tuple[str, str, str]:
    """Return the label, the text and the image of a batch of one row. Any may be empty.

    The row's input is its first image or text, or else its first numbers.
    """
    if isinstance(batch, Mapping):
        batch = dict(batch)
    labels, texts, images, numbers = [], [], [], []
    for path, leaf in tree_flatten_with_path(batch)[0]:
        if isinstance(leaf, str):
            texts.append(leaf)
        if not isinstance(leaf, Tensor) or leaf.is_complex() or leaf.layout != torch.strided:
            continue
        values = leaf.detach().cpu()
        values = values[0] if values.shape[:1] == (1,) else values
        is_ids = values.ndim == 1 and values.dtype in (torch.int32, torch.int64)
        if values.numel() == 1:
            labels.append(_numbers(values))
        elif (pixels := _as_pixels(values)) is not None:
            images.append(pixels)
        elif is_ids and decode and not texts and "mask" not in str(path):
            texts.append(str(decode(values[values >= 0].tolist())))
        else:
            numbers.append(_numbers(values))
    image = thumbnail(images[0]) if images else ""
    text = " | ".join(texts if texts or images else numbers[:1])
    return ", ".join(labels)[:_LONGEST_LABEL], text[:_LONGEST_TEXT], image


def _as_pixels(values: Tensor) -> Any:
    """Return height × width × channels, scaled to the whole range, if the shape is an image's."""
    if values.ndim == 2:
        values = values[None]
    if values.ndim != 3 or not (values.is_floating_point() or values.dtype == torch.uint8):
        return None
    if values.shape[0] in _CHANNELS:
        values = values.permute(1, 2, 0)
    if values.shape[2] not in _CHANNELS or min(values.shape[:2]) < _SMALLEST_SIDE:
        return None
    values = values.float().nan_to_num(0, 0, 0)
    low, high = values.aminmax()
    if low < 0 or high > 1:  # normalised in a way that we do not know
        values = (values - low) / (high - low).clamp(min=1e-12)
    return (255 * values).byte().expand(-1, -1, 3).numpy()


def _numbers(values: Tensor) -> str:
    shown = values.flatten()[:_MOST_NUMBERS].tolist()
    texts = [f"{value:.3g}" if isinstance(value, float) else str(value) for value in shown]
    return ", ".join(texts + ["…"] * (values.numel() > _MOST_NUMBERS))
