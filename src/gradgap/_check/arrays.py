"""Turning the columns of a task into the arrays that the standard models train on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gradgap._check.models.data import FeatureData, ModelData, SequenceData
from gradgap._check.models.tokens import TokenizedTexts, words_and_pairs
from gradgap._check.options import REGRESSION, SEQUENCE
from gradgap._check.readers import thumbnails
from gradgap._check.readers.fields import Fields
from gradgap._check.readers.tables import Indices, Table
from gradgap._check.user_data import UserData, tokenizer_for
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt
from gradgap._report.progress import progress_bars
from gradgap._results.check import PredictionTask

MAX_TOKENS = 1000
"""The longest input or target sequence."""
MAX_MAGNITUDE = 1e100


def to_arrays(user_data: UserData, task: PredictionTask, usable: Indices) -> ModelData:
    """Load the features and the target.

    The arrays have an entry for every row that was read, but only the ``usable`` rows are valid.
    """
    fields = user_data.fields
    if task.name == SEQUENCE:
        (source_column,) = task.features
        return SequenceData(_sequences(fields, source_column), _sequences(fields, task.target))

    # A factor of numbers is both a number and a category to the model.
    numeric_factors = [
        name for name in task.features_of_kind("number") if name in user_data.factors
    ]
    category_columns = task.features_of_kind("category") + numeric_factors
    categories = [fields.levels(name).codes + 1 for name in category_columns]
    number_columns = task.features_of_kind("number", "date")
    numbers = [_numbers(fields, name) for name in number_columns]
    target: NDArray[Any]
    if task.name == REGRESSION:
        target = _numbers(fields, task.target)
    else:
        target = fields.levels(task.target).codes
    texts = [_bags_of_words(fields, name) for name in task.features_of_kind("text")]
    images = [_images(user_data, name, usable) for name in task.features_of_kind("image")]
    return FeatureData(
        is_regression=task.name == REGRESSION,
        target=target,
        numbers=_stack_columns(numbers, len(fields), np.float64),
        categories=_stack_columns(categories, len(fields), np.int32),
        texts=tuple(texts),
        images=tuple(images),
        number_columns=tuple(number_columns),
        category_columns=tuple(category_columns),
        date_columns=tuple(task.features_of_kind("date")),
    )


def _stack_columns(columns: Sequence[NDArray[Any]], rows: int, dtype: DTypeLike) -> NDArray[Any]:
    if not columns:
        return np.empty((rows, 0), dtype)
    return np.stack(columns, axis=1, dtype=dtype)


def _numbers(fields: Fields, name: str) -> NDArray[np.float64]:
    values = fields.numbers(name)
    too_large = abs(values) > MAX_MAGNITUDE
    if too_large.any():
        row = int(too_large.argmax())
        raise GradgapError(
            f"{fields.place(row)}: {excerpt(name)} is {values[row]:g}, and the limit is "
            f"±{MAX_MAGNITUDE:g}. Rescale the column, or empty the cell if it stands for a missing "
            "value."
        )
    return values


def _bags_of_words(fields: Fields, name: str) -> TokenizedTexts:
    return TokenizedTexts.from_texts(fields.texts(name), words_and_pairs)


def _sequences(fields: Fields, name: str) -> TokenizedTexts:
    texts = fields.texts(name)
    tokens = TokenizedTexts.from_texts(texts, tokenizer_for(texts))
    row = int(tokens.lengths.argmax())
    longest = int(tokens.lengths[row])
    if longest > MAX_TOKENS:
        raise GradgapError(
            f"{fields.place(row)}: {excerpt(name)} has {longest:,} tokens, and the limit is "
            f"{MAX_TOKENS:,}. Remove or shorten such rows."
        )
    return tokens


def image_paths(user_data: UserData, name: str, usable: Indices) -> list[Path]:
    """Find the file that a column names in each of these rows."""
    cells = _path_cells(user_data, name)
    paths = []
    start = 0
    for table in user_data.tables:  # one at a time, since relative paths start from its own folder
        stop = start + len(table)
        rows = usable[(start <= usable) & (usable < stop)]
        paths += _locate_images(table, cells[start:stop], rows - start, user_data.image_dir)
        start = stop
    return paths


def _images(user_data: UserData, name: str, usable: Indices) -> NDArray[np.uint8]:
    paths = image_paths(user_data, name, usable)
    with progress_bars(lasting=False) as progress:
        bar = progress.add_task("reading images", total=len(paths))
        pixels = thumbnails.decode(paths, on_image=lambda: progress.advance(bar))
    if len(usable) == len(user_data.fields):
        return pixels
    all_rows = np.zeros((len(user_data.fields), *pixels.shape[1:]), np.uint8)
    all_rows[usable] = pixels
    return all_rows


def _path_cells(user_data: UserData, name: str) -> list[Any]:
    if not user_data.is_folder:
        return user_data.fields.texts(name)
    # Straight from the tables, where they are spelt exactly as on disk.
    cells = []
    for table in user_data.tables:
        cells += table.columns[-1].cells.to_pylist()
    return cells


def _locate_images(
    table: Table, cells: Sequence[str], rows: Indices, image_dir: Path | None
) -> list[Path]:
    def place(index: int) -> str:
        return table.place(int(rows[index]))

    return thumbnails.locate([cells[row] for row in rows], table.path, image_dir, place)
