"""Finding duplicates: rows with the same long text, the same image, or the same features."""

import hashlib
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gradgap._check.arrays import image_paths
from gradgap._check.readers.fields.kinds import word_count
from gradgap._check.readers.tables import Indices
from gradgap._check.user_data import UserData
from gradgap._errors import GradgapError
from gradgap._results.check import PredictionTask

Ids = NDArray[np.intp]
"""A number for each row, which equal rows share."""
_Hashes = NDArray[np.uint64]

_LONG_TEXT = 5
"""People write the same few words by chance, but not this many."""
_COMMON_SHARE = 0.02
_COMMON_ROWS = 50
"""What is in more than that share and this many rows is a stock value, such as "No comment"."""
_TIMES_CHANCE = 10
_BLOCK_COUNTS = (2, 4, 8, 16)
_FEWEST_LONE = 50
_CROWDED = 0.01
"""The number of chance repeats from which a row counts as lying among similar rows."""


def duplicate_ids(user_data: UserData, task: PredictionTask | None, rows: Indices) -> Ids:
    """Number these rows so that duplicates, and only they, share a number."""
    fields = user_data.fields
    kinds = _input_columns(user_data, task)
    columns = {name: fields.value_ids(name)[rows] for name in kinds}

    # Texts and images are duplicates whatever stands beside them.
    contents = [name for name, kind in kinds.items() if kind in ("text", "image")]
    has_content = np.zeros(len(rows), bool)
    for name in contents:
        if kinds[name] == "image":
            columns[name] = _image_ids(user_data, name, rows, columns[name])
            has_content |= columns[name] >= 0
        elif len(kinds) == 1:
            has_content |= columns[name] >= 0
        else:
            texts = fields.texts(name)
            has_content |= [word_count((texts[row] or "")[:99]) >= _LONG_TEXT for row in rows]

    hashes = {name: _hashed(ids, seed) for seed, (name, ids) in enumerate(columns.items())}
    ids = np.arange(len(rows))
    if contents:
        content = _sum([hashes[name] for name in contents])
        ids[has_content] = len(rows) + pd.factorize(content[has_content])[0]
    if kinds and not has_content.all():
        others = [column[~has_content] for column in hashes.values()]
        ids[~has_content] = 2 * len(rows) + _equal_beyond_chance(others)

    is_common = np.bincount(ids)[ids] > max(_COMMON_ROWS, _COMMON_SHARE * len(rows))
    ids[is_common] = np.flatnonzero(is_common)
    return pd.factorize(ids)[0]


def _input_columns(user_data: UserData, task: PredictionTask | None) -> dict[str, str]:
    """Return the kind of each feature, or without a task of each column that could be one."""
    if task is not None:
        return dict(task.features)
    fields = user_data.fields
    if user_data.is_folder:
        return {fields.names[-1]: "image"}
    if user_data.source_column is not None:
        return {user_data.source_column: "text"}
    skipped = (user_data.target, user_data.cluster, *user_data.ignore)
    kinds = {name: fields.kind(name).name for name in fields.names if name not in skipped}
    return {name: kind for name, kind in kinds.items() if kind != "id" and fields.has(name)}


def _image_ids(user_data: UserData, name: str, rows: Indices, path_ids: Ids) -> Ids:
    """Number the images by the bytes of their files. Only files of equal size are read."""
    has_image = path_ids >= 0
    try:
        paths = image_paths(user_data, name, rows[has_image])
        sizes = {path: path.stat().st_size for path in paths}
        counts = Counter(sizes.values())
        keys = {path: _digest(path) for path, size in sizes.items() if counts[size] > 1}
    except (GradgapError, OSError):
        return (
            path_ids  # split needs no images, and check names the missing ones when it loads them
        )
    ids = np.full(len(rows), -1)
    ids[has_image] = pd.factorize(np.array([keys.get(path, path) for path in paths], object))[0]
    return ids


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _hashed(ids: Ids, seed: int) -> _Hashes:
    """Give each value 64 random bits, so that a sum over columns stands for their combination."""
    rng = np.random.default_rng(seed)
    bits: _Hashes = rng.integers(2**64, size=ids.max() + 2, dtype=np.uint64)
    return bits[ids]


def _sum(columns: list[_Hashes]) -> _Hashes:
    return sum(columns[1:], columns[0])


def _equal_beyond_chance(columns: list[_Hashes]) -> Ids:
    """Number equal rows alike, unless chance explains them."""
    whole = _sum(columns)
    ids = pd.factorize(whole)[0]
    if _beats_independence(whole, columns) and _lone_rows_repeat(ids, columns):
        return ids
    return np.arange(len(ids))


def _beats_independence(whole: _Hashes, columns: list[_Hashes]) -> bool:
    """Whether far more pairs of rows are equal than the columns' own frequencies would give."""
    equal_pairs = _others_equal(whole).sum() / 2
    if not equal_pairs:
        return False
    pairs = len(whole) * (len(whole) - 1) / 2
    expected = pairs * np.prod([_others_equal(column).sum() / 2 / pairs for column in columns])
    return bool(equal_pairs > _TIMES_CHANCE * expected + 3 * np.sqrt(expected))


def _lone_rows_repeat(ids: Ids, columns: list[_Hashes]) -> bool:
    """Whether rows without near copies repeat at least half as often as the others.

    Correlated columns, as in a survey, beat independence by chance alone. But chance repeats only
    the rows that also have near copies, which differ in a few columns. Copying repeats any row.
    """
    _, firsts, sizes = np.unique(ids, return_index=True, return_counts=True)
    is_repeated = sizes > 1
    is_crowded = _chance_repeats([column[firsts] for column in columns]) > _CROWDED
    lone = np.count_nonzero(~is_crowded)
    if lone < min(_FEWEST_LONE, 0.9 * len(firsts)) or lone < 0.1 * len(firsts):
        return False
    crowded_rate = is_repeated[is_crowded].sum() / (is_crowded.sum() + 10)  # a few rows say little
    return bool(2 * is_repeated[~is_crowded].mean() > crowded_rate)


def _chance_repeats(columns: list[_Hashes]) -> NDArray[np.float64]:
    """Estimate how often chance would repeat each of some different rows.

    For a block of columns, that is the number of rows that agree outside the block, times the
    share of rows that have these values in it. Blocks keep one-hot columns together.
    """
    whole = _sum(columns)
    repeats = np.zeros(len(whole))
    for count in {min(count, len(columns)) for count in _BLOCK_COUNTS}:
        for block in np.array_split(np.arange(len(columns)), count):
            inside = _sum([columns[index] for index in block])
            expected = _others_equal(whole - inside) * _others_equal(inside) / len(whole)
            repeats = np.maximum(repeats, expected)
    return repeats


def _others_equal(hashes: _Hashes) -> NDArray[np.intp]:
    ids = pd.factorize(hashes)[0]
    return np.bincount(ids)[ids] - 1
