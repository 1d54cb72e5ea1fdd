"""Checks that the control can stand for data with no shift.

The test compares the held-out data with the control. If the control is easier because the model
has trained on it, or if only one of the two is augmented, the test finds a gap that is no shift.
"""

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from torch.utils.data import default_collate

from gradgap._datasets.origins import origins
from gradgap._datasets.overlap import MOST_ROWS, Keys, Overlap, contents, row_keys
from gradgap._datasets.rows import Columns, Examples, Indices, Rows, reading
from gradgap._errors import GradgapError
from gradgap._evidence import CONTROL, HELD_OUT, TRAIN
from gradgap._isolation import untouched

Reseed = Callable[[int], None]

# How many rows are loaded to compare their contents: of training, and of each other data set.
_TRAIN_ROWS = 1024
_OTHER_ROWS = 256
# Loading a data set stops at this size, if its rows are large.
_MOST_BYTES = 2**25
# For this many rows of the control, the training rows that they most likely equal are loaded too.
_GUESSED_ROWS = 64

# This many rows are each loaded twice. If so many of them change, the data is augmented.
_RELOADED_ROWS = 64
_CHANGED_ROWS = 8

_REPEATS = (
    "The control repeats training rows, so the model does better on it than on any new data, and "
    "the test would find a gap without a shift. Pass as control rows that training never reads."
)
_CONTROL_AUGMENTED = (
    "The control is randomly augmented and the held-out data is not, so the test would find a gap "
    "without a shift. Read the control's rows with the held-out data's transform."
)
_HELD_OUT_AUGMENTED = (
    "The held-out data is randomly augmented like the training data and the control is not, so "
    "the test would find a gap without a shift. Read the held-out rows with the control's "
    "transform."
)


def control_fault(data: Mapping[str, Rows], reseed: Reseed) -> str | None:
    """Return why a test against this control would mislead, with the fix, or ``None``.

    Call it in isolation. ``reseed(seed)`` seeds every generator that loading a row may use.
    """
    if CONTROL not in data:
        return None
    try:
        if _repeats_stored_rows(data) or _repeats_loaded_rows(data, reseed):
            return _REPEATS
        return _augmentation_fault(data, reseed)
    except GradgapError:  # a collate function may refuse a lone row; the probe reports any other
        return None


def _repeats_stored_rows(data: Mapping[str, Rows]) -> bool:
    """Compare all rows by what is kept of them in memory, before any transform."""
    if len(data[TRAIN]) > MOST_ROWS:
        return False

    def overlap_with_train(name: str) -> Overlap:
        if len(data[name]) > MOST_ROWS:
            return Overlap(rows=0, shared=0, is_beyond_chance=False)
        keys = row_keys({TRAIN: data[TRAIN], name: data[name]}, stored=True)
        return Overlap.of(keys[name], keys[TRAIN])

    return _control_overlaps_more(overlap_with_train)


def _repeats_loaded_rows(data: Mapping[str, Rows], reseed: Reseed) -> bool:
    """Compare samples of the rows as the model gets them, each loaded with the same seed."""
    train, control = data[TRAIN], data[CONTROL]
    if _is_only_indexed(train) and _is_only_indexed(control) and len(train) <= MOST_ROWS:
        return False  # all rows have been compared already

    guessed = _sample(control, _OTHER_ROWS)[:_GUESSED_ROWS]
    train_rows = [*_likely_matches(train, control, guessed), *_sample(train, _TRAIN_ROWS).tolist()]
    train_keys = _loaded_keys(train, TRAIN, dict.fromkeys(train_rows), reseed)

    def overlap_with_train(name: str) -> Overlap:
        rows = _sample(data[name], _OTHER_ROWS).tolist()
        return Overlap.of(_loaded_keys(data[name], name, rows, reseed), train_keys)

    return _control_overlaps_more(overlap_with_train)


def _control_overlaps_more(overlap_with_train: Callable[[str], Overlap]) -> bool:
    """Return whether the control shares clearly more rows with training than the held-out data.

    If both share equally many, the control has no advantage.
    """
    control = overlap_with_train(CONTROL)
    if not control.is_beyond_chance:
        return False
    held_out = overlap_with_train(HELD_OUT)
    size_ratio = control.rows / max(held_out.rows, 1)
    expected = held_out.shared * size_ratio
    standard_error = math.sqrt(expected * (1 + size_ratio))
    return control.shared > expected + 3 * standard_error


def _loaded_keys(data: Rows, name: str, rows: Iterable[int], reseed: Reseed) -> Keys:
    keys = []
    size = 0
    for row in rows:
        values = _load(data, name, row, reseed, seed=0)
        keys.append(hash(values))
        size += sum(map(len, values))
        if size > _MOST_BYTES:
            break
    return np.array(keys, np.int64)


def _likely_matches(train: Rows, control: Rows, control_rows: Indices) -> list[int]:
    """Return the training rows that these control rows equal, if both index the same examples.

    Either both are chosen from datasets in one order, or the control is one end of the other.
    """
    train_indices = _innermost_indices(train, TRAIN)
    wanted = _innermost_indices(control, CONTROL)[control_rows]
    matches = np.flatnonzero(np.isin(train_indices, wanted))
    train_row_of = dict(zip(train_indices[matches].tolist(), matches.tolist(), strict=True))
    guesses = []
    for row, index in zip(control_rows.tolist(), wanted.tolist(), strict=True):
        if index in train_row_of:
            guesses.append(train_row_of[index])
        guesses.append(row)
        guesses.append(len(train) - len(control) + row)
    return [guess for guess in guesses if 0 <= guess < len(train)]


def _innermost_indices(data: Rows, name: str) -> Indices:
    indices = np.zeros(len(data), np.intp)
    with reading(name):
        for origin in origins(data, through_wrappers=True):
            indices[origin.rows] = origin.indices
    return indices


def _augmentation_fault(data: Mapping[str, Rows], reseed: Reseed) -> str | None:
    control = _is_augmented(data[CONTROL], CONTROL, reseed)
    held_out = _is_augmented(data[HELD_OUT], HELD_OUT, reseed)
    if control is None or held_out is None or control == held_out:
        return None
    if control:
        return _CONTROL_AUGMENTED
    # Noise that training lacks too is a real shift in the held-out data.
    if _is_augmented(data[TRAIN], TRAIN, reseed):
        return _HELD_OUT_AUGMENTED
    return None


def _is_augmented(data: Rows, name: str, reseed: Reseed) -> bool | None:
    """Return whether the rows change from one loading to the next. ``None`` if that is unclear."""
    examples = data.loaded_from
    if examples is not None:
        # A probe reads only the batches that were kept, so its isolation does not cover these.
        with untouched(examples.dataset, examples.collate) as generators:
            return _is_augmented(Rows((examples,)), name, generators.seed_all)
    if any(isinstance(part, Columns) and part.streamed for part in data.parts):
        return None
    if _is_only_indexed(data):
        return False

    rows = _sample(data, _RELOADED_ROWS)
    changed = 0
    for turn, row in enumerate(np.resize(rows, _RELOADED_ROWS).tolist()):
        first = _load(data, name, row, reseed, seed=2 * turn)
        second = _load(data, name, row, reseed, seed=2 * turn + 1)
        changed += first != second
        if changed == _CHANGED_ROWS:
            return None if _is_simulated(data, name, rows, reseed) else True
    return None if changed else False


def _is_simulated(data: Rows, name: str, rows: Indices, reseed: Reseed) -> bool:
    """Return whether the dataset draws each row anew, so that with one seed its rows repeat."""
    some = rows[: _RELOADED_ROWS // 2].tolist()
    different = {hash(_load(data, name, row, reseed, seed=0)) for row in some}
    return 2 * len(different) <= len(some)


def _is_only_indexed(data: Rows) -> bool:
    """Return whether loading a row runs none of the user's code."""
    for part in data.parts:
        if isinstance(part, Examples) and part.collate is not default_collate:
            return False
    return all(origin.columns is not None for origin in origins(data))


def _sample(data: Rows, size: int) -> Indices:
    """Return some rows in random order, so that the first ones are a random sample too."""
    return np.random.default_rng(len(data)).choice(len(data), min(size, len(data)), replace=False)


def _load(data: Rows, name: str, row: int, reseed: Reseed, *, seed: int) -> tuple[bytes, ...]:
    ((part, own),) = data.batches(np.array([row]), 1)
    reseed(seed)
    with reading(name):
        return contents(part.batch(own))
