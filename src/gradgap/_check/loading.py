"""The chosen columns as arrays for a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradgap._check.models.material import Features, Material, Translations
from gradgap._check.models.tokens import Tokens, words_and_pairs
from gradgap._check.options import REGRESSION, SEQUENCE
from gradgap._check.readers import thumbnails
from gradgap._check.reading import Reading, cutter
from gradgap._check.splitting import Rows
from gradgap._check.task import Task
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt
from gradgap._report.progress import progress_bars

MAX_TOKENS = 1000
"""In a source or a target sequence."""
MAX_MAGNITUDE = 1e100


def material(reading: Reading, task: Task, usable: Rows, image_dir: Path | None) -> Material:
    """It has an entry for every row that was read, but only those of usable rows mean anything."""
    fields = reading.fields
    if task.name == SEQUENCE:
        return Translations(*(_sequences(reading, name) for name in (*task.features, task.target)))
    numbered = [name for name in task.of_kind("number") if name in reading.factors]
    categories = [fields.levels(name).codes + 1 for name in task.of_kind("category") + numbered]
    numbers = [_numbers(reading, name) for name in task.of_kind("number", "date")]
    regression = task.name == REGRESSION
    return Features(
        task="regression" if regression else "classification",
        target=_numbers(reading, task.target) if regression else fields.levels(task.target).codes,
        numbers=_side_by_side(numbers, len(fields), np.float64),
        categories=_side_by_side(categories, len(fields), np.int32),
        texts=tuple(Tokens.of(fields.texts(n), words_and_pairs) for n in task.of_kind("text")),
        images=tuple(_images(reading, n, usable, image_dir) for n in task.of_kind("image")),
    )


def _side_by_side(columns: list[NDArray[Any]], rows: int, kind: type) -> NDArray[Any]:
    return np.stack(columns, axis=1, dtype=kind) if columns else np.empty((rows, 0), kind)


def _numbers(reading: Reading, name: str) -> NDArray[np.float64]:
    values = reading.fields.numbers(name)
    if (huge := abs(values) > MAX_MAGNITUDE).any():
        raise GradgapError(
            f"{reading.fields.place(int(huge.argmax()))}: {excerpt(name)} is "
            f"{values[huge.argmax()]:g}, and the limit is ±{MAX_MAGNITUDE:g}. Rescale the column, "
            "or empty the cell if it stands for a missing value."
        )
    return values


def _sequences(reading: Reading, name: str) -> Tokens:
    texts = reading.fields.texts(name)
    tokens = Tokens.of(texts, cutter(texts))
    if (longest := int(tokens.lengths.max())) > MAX_TOKENS:
        raise GradgapError(
            f"{reading.fields.place(int(tokens.lengths.argmax()))}: {excerpt(name)} has "
            f"{longest:,} tokens, and the limit is {MAX_TOKENS:,}. Remove or shorten such rows."
        )
    return tokens


def _images(reading: Reading, name: str, usable: Rows, image_dir: Path | None) -> NDArray[np.uint8]:
    """Each file's paths start from its own folder."""
    if reading.is_folder:  # spelt as on disk
        cells = [cell for table in reading.tables for cell in table.columns[-1].cells.to_pylist()]
    else:
        cells = reading.fields.texts(name)
    paths, start = [], 0
    for table in reading.tables:
        rows = usable[(usable >= start) & (usable < start + len(table))]
        place = _among(table.place, rows - start)
        paths += thumbnails.locate([cells[row] for row in rows], table.path, image_dir, place)
        start += len(table)
    with progress_bars(lasting=False) as progress:
        bar = progress.add_task("reading images", total=len(paths))
        pixels = thumbnails.decode(paths, lambda: progress.advance(bar))
    if len(usable) == len(cells):
        return pixels
    every = np.zeros((len(cells), *pixels.shape[1:]), np.uint8)
    every[usable] = pixels
    return every


def _among(place: Callable[[int], str], rows: Rows) -> Callable[[int], str]:
    return lambda index: place(int(rows[index]))
