"""Whether the control can stand for data with no shift.

The test compares the held-out data with the control. If the control is easier because the model
has trained on it, or if only one of the two is augmented, it finds a gap that is no shift.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from torch.utils.data import default_collate

from gradgap._datasets.origins import origins
from gradgap._datasets.overlap import MOST_ROWS, Keys, beyond_chance, contents, row_keys, shared
from gradgap._datasets.rows import Columns, Examples, Indices, Rows, reading
from gradgap._errors import GradgapError
from gradgap._evidence import CONTROL, HELD_OUT, TRAIN
from gradgap._isolation import untouched

Reseed = Callable[[int], None]

# How many rows are loaded to compare their contents. Large rows stop at the bytes.
_TRAIN_ROWS = 1024
_TESTED_ROWS = 256
_GUESSED_ROWS = 64
_MOST_BYTES = 2**25

# Rows that are each read twice, and how many must change to show an augmentation.
_REREAD_ROWS = 64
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
    """Why a test against this control would mislead, with the fix. ``None`` if it is sound.

    Call it in isolation. ``reseed(seed)`` seeds every generator that reading a row may use.
    """
    if CONTROL not in data:
        return None
    try:
        if _repeats_stored_rows(data) or _repeats_loaded_rows(data, reseed):
            return _REPEATS
        return _augmentation_fault(data, reseed)
    except GradgapError:  # a collate function may refuse a lone row; the probe names any other
        return None


def _repeats_stored_rows(data: Mapping[str, Rows]) -> bool:
    """Compares all rows by what is kept of them in memory, before any transform."""
    if max(len(data[TRAIN]), len(data[CONTROL])) > MOST_ROWS:
        return False

    def keys(name: str) -> Keys:
        if len(data[name]) > MOST_ROWS:
            return Counter()
        return row_keys(data[name], name, stored=True)

    return _repeats(keys(TRAIN), keys(CONTROL), lambda: keys(HELD_OUT))


def _repeats_loaded_rows(data: Mapping[str, Rows], reseed: Reseed) -> bool:
    """Compares samples of the rows as the model gets them, each loaded with the same seed."""
    train, control = data[TRAIN], data[CONTROL]
    if _only_indexed(train) and _only_indexed(control) and len(train) <= MOST_ROWS:
        return False  # all rows have been compared

    def keys(name: str, rows: Iterable[int]) -> Keys:
        found: Keys = Counter()
        size = 0
        for row in rows:
            values = _load(data[name], name, row, reseed, seed=0)
            found[hash(values)] += 1
            size += sum(map(len, values))
            if size > _MOST_BYTES:
                break
        return found

    tested = _sample(control, _TESTED_ROWS)
    likely = _likely_twins(train, control, tested[:_GUESSED_ROWS])
    searched = dict.fromkeys([*likely, *_sample(train, _TRAIN_ROWS).tolist()])
    return _repeats(
        keys(TRAIN, searched),
        keys(CONTROL, tested.tolist()),
        lambda: keys(HELD_OUT, _sample(data[HELD_OUT], _TESTED_ROWS).tolist()),
    )


def _repeats(train: Keys, control: Keys, held_out_keys: Callable[[], Keys]) -> bool:
    """Rows that the held-out data shares with training as often give the control no edge."""
    if not beyond_chance(control, train):
        return False
    held_out = held_out_keys()
    expected = shared(held_out, train) / max(held_out.total(), 1) * control.total()
    error = math.sqrt(expected * (1 + control.total() / max(held_out.total(), 1)))
    return shared(control, train) > expected + 3 * error


def _likely_twins(train: Rows, control: Rows, rows: Indices) -> list[int]:
    """The training rows that these rows of the control are, if both index the same examples.

    Either both are chosen from datasets in one order, or the control is one end of the other.
    """
    indices = {}
    for name, data in ((TRAIN, train), (CONTROL, control)):
        indices[name] = np.zeros(len(data), np.intp)
        with reading(name):
            for origin in origins(data, through_wrappers=True):
                indices[name][origin.rows] = origin.indices
    wanted = indices[CONTROL][rows]
    matches = np.flatnonzero(np.isin(indices[TRAIN], wanted))
    row_of = dict(zip(indices[TRAIN][matches].tolist(), matches.tolist(), strict=True))
    guesses = (
        guess
        for row, index in zip(rows.tolist(), wanted.tolist(), strict=True)
        for guess in (row_of.get(index, -1), row, len(train) - len(control) + row)
    )
    return [guess for guess in guesses if 0 <= guess < len(train)]


def _augmentation_fault(data: Mapping[str, Rows], reseed: Reseed) -> str | None:
    def augmented(name: str) -> bool | None:
        return _is_augmented(data[name], name, reseed)

    found = augmented(CONTROL), augmented(HELD_OUT)
    if found == (True, False):
        return _CONTROL_AUGMENTED
    # Noise that only the held-out data has is a real shift, and the control is like training.
    if found == (False, True) and augmented(TRAIN):
        return _HELD_OUT_AUGMENTED
    return None


def _is_augmented(data: Rows, name: str, reseed: Reseed) -> bool | None:
    """Whether its rows change from one reading to the next. ``None`` if that is unclear."""
    if (examples := data.loaded_from) is not None:
        # A probe reads only the batches that were kept, so its isolation does not cover these.
        with untouched(examples.dataset, examples.collate) as generators:
            return _is_augmented(Rows((examples,)), name, generators.seed_all)
    if any(isinstance(part, Columns) and part.streamed for part in data.parts):
        return None
    if _only_indexed(data):
        return False
    rows, changed = _sample(data, _REREAD_ROWS), 0
    for turn, row in enumerate(np.resize(rows, _REREAD_ROWS).tolist()):
        first, second = (_load(data, name, row, reseed, seed) for seed in (2 * turn, 2 * turn + 1))
        changed += first != second
        if changed == _CHANGED_ROWS:
            # A simulator draws each row anew, so with one seed its rows repeat. That is no fault.
            some = rows[: _REREAD_ROWS // 2].tolist()
            different = {hash(_load(data, name, row, reseed, seed=0)) for row in some}
            return True if 2 * len(different) > len(some) else None
    return None if changed else False


def _only_indexed(data: Rows) -> bool:
    """Whether reading a row runs none of the user's code."""
    collates = {
        part.collate is default_collate for part in data.parts if isinstance(part, Examples)
    }
    return all(collates) and all(origin.columns is not None for origin in origins(data))


def _sample(data: Rows, size: int) -> Indices:
    """In random order, so that its start is a random sample too."""
    return np.random.default_rng(len(data)).choice(len(data), min(size, len(data)), replace=False)


def _load(data: Rows, name: str, row: int, reseed: Reseed, seed: int) -> tuple[bytes, ...]:
    part, own = next(data.batches(np.array([row]), 1))
    reseed(seed)
    with reading(name):
        return contents(part.batch(own))
