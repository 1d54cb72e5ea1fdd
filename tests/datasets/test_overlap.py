import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

import gradgap
from gradgap._datasets import as_rows
from gradgap._datasets.overlap import row_keys

import samples


class Lazy:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return self.x[row], self.y[row]


def slicers():
    x, y = samples.columns(100)
    lazy, examples = Lazy(x, y), list(zip(x, y, strict=True))
    return {
        "copied columns": lambda rows: (x[rows], y[rows]),
        "tensor dataset": lambda rows: TensorDataset(x[rows], y[rows]),
        "subset": lambda rows: Subset(Subset(lazy, range(100)), rows),
        "concatenated": lambda rows: Subset(lazy, rows[:9]) + Subset(lazy, rows[9:]),
        "sampler": lambda rows: DataLoader(lazy, 8, sampler=rows),
        "list": lambda rows: [examples[row] for row in rows],
    }


@pytest.mark.parametrize("form", slicers())
def test_rows_in_two_data_sets_get_a_warning(form):
    rows = slicers()[form]
    data = {"train": rows([*range(50)]), "held_out": rows([*range(70, 100)])}
    model = samples.network()
    assert not gradgap.measure(model, samples.loss_fn, **data, control=rows([*range(50, 70)])).notes
    with pytest.warns(gradgap.GradgapWarning, match="held_out and control have 5 rows in common"):
        gradgap.measure(model, samples.loss_fn, **data, control=rows([*range(50, 75)]))


def test_discrete_rows_that_repeat_by_chance_do_not():
    data = {
        name: (torch.randint(2, (300, 6)).double(), torch.zeros(300, dtype=torch.long))
        for name in ("train", "held_out", "control")
    }
    assert gradgap.measure(samples.network(), samples.loss_fn, **data).notes == ()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, ">f4", np.int64, np.complex128])
@pytest.mark.parametrize("width", [1, 300])
def test_two_rows_have_the_same_key_exactly_if_they_are_equal(dtype, width):
    """Wide rows differ in single entries, nearly all of which the first, quick hash skips."""
    rng = np.random.default_rng(0)
    x = np.zeros((200, 2, width), dtype)
    x[np.arange(200), rng.integers(2, size=200), rng.integers(min(width, 40), size=200)] = 1
    x[:20] = rng.integers(2, size=(20, 2, width))
    y = rng.integers(2, size=200)
    given = {"train": (x[::2], y[::2]), "held_out": (np.asfortranarray(x[1::2]), y[1::2])}
    keys = row_keys({name: as_rows(columns, name, 0) for name, columns in given.items()})

    interleaved = np.stack([keys["train"], keys["held_out"]], axis=1).ravel()
    equal = (x[:, None] == x).all(axis=(2, 3)) & (y[:, None] == y)
    assert np.array_equal(interleaved[:, None] == interleaved, equal)
    assert equal.sum() > 200
