"""A control that would fake a gap is named, and a sound one is not."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset, random_split

import gradgap
from gradgap import Batches
from gradgap._datasets.control import control_fault
from gradgap._datasets.forms import read_data_sets
from gradgap._datasets.overlap import overlap_notes

from oracles import snapshot
from samples import columns, data_sets, loss_fn, network


def fault(train, held_out, control):
    data = read_data_sets({"train": train, "held_out": held_out, "control": control}, seed=0)
    return control_fault(data, torch.default_generator.manual_seed)


class InMemory(Dataset):
    def __init__(self, data, noise=0.0):
        self.data, self.noise = data, noise

    def __len__(self):
        return len(self.data[0])

    def __getitem__(self, row):
        return self.data[0][row] + self.noise * torch.randn(6), self.data[1][row]


class Listed(InMemory):
    def __len__(self):
        return len(self.data)

    def __getitem__(self, row):
        return self.data[row][0] + self.noise * torch.randn(6), self.data[row][1]


class OnDisk(Dataset):
    """Keeps nothing of its rows but their labels."""

    reads = 0

    def __init__(self, first, length):
        self.first, self.labels = first, np.arange(length) % 3

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        OnDisk.reads += 1
        return torch.full((6,), float(self.first + row)), self.labels[row]


class Files(Dataset):
    def __init__(self, folder, noise=0.0, table=False):
        self.folder, self.noise = folder, noise
        self.files = [(f"{row}.png", row % 3) for row in range(200)]
        if table:
            self.files = pd.DataFrame(self.files)

    def __len__(self):
        return 200

    def __getitem__(self, row):
        return torch.tensor([len(self.folder), row]) + self.noise * torch.randn(2)


class Transformed(Dataset):
    def __init__(self, inner, chance=1.0):
        self.inner, self.chance = inner, chance

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, row):
        x, y = self.inner[row]
        return (-x if torch.rand(()) < self.chance / 2 else x), y


class Simulated(Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, row):
        return torch.randn(6) + row % 3, row % 3


def rows_of(data, rows):
    return tuple(column[rows] for column in data)


def examples(data):
    return list(zip(*data, strict=True))


REPEATING = {
    "a second dataset": lambda x: (InMemory(x), Subset(InMemory(x), range(100))),
    "under augmentation": lambda x: (InMemory(x, 0.7), InMemory(rows_of(x, slice(90, 190)))),
    "tensors": lambda x: (x, rows_of(x, slice(100))),
    "tensors beside a dataset": lambda x: (InMemory(x, 0.7), rows_of(x, slice(100, 200))),
    "a fifth of it": lambda x: (InMemory(rows_of(x, slice(220))), rows_of(x, slice(200, 300))),
    "a source": lambda x: ({"a": columns(50), "b": InMemory(x, 0.7)}, InMemory(x)),
    "shuffled lists": lambda x: (examples(x), examples(rows_of(x, torch.randperm(300)[:99]))),
    "a list inside": lambda x: (Listed(examples(x), 0.7), Listed(examples(x)[99:])),
    "a wrapper": lambda x: (Transformed(rows := OnDisk(0, 300)), Subset(rows, range(9, 99))),
    "files": lambda x: (Files("train", 0.7), Subset(Files("train"), range(50))),
    "a table": lambda x: (Files("train", 0.7, table=True), Files("train", table=True)),
}


@pytest.mark.parametrize("form", REPEATING)
def test_a_control_that_repeats_training_rows_is_named(form):
    train, control = REPEATING[form](columns(300))
    assert "repeats training rows" in fault(train, columns(100), control)


@pytest.mark.parametrize(
    ("control", "repeats"),
    [
        (Subset(OnDisk(0, 2_000_000), range(7, 2_000_000, 999)), True),
        (OnDisk(1_998_999, 1001), True),
        (OnDisk(2_000_000, 1000), False),
    ],
)
def test_two_million_rows_on_disk_take_few_reads(control, repeats):
    OnDisk.reads = 0
    assert bool(fault(OnDisk(0, 2_000_000), OnDisk(-1000, 1000), control)) is repeats
    assert OnDisk.reads < 2000


def test_an_augmented_control_is_named():
    train, control = random_split(InMemory(columns(300), 0.7), [200, 100])
    assert "control is randomly augmented" in fault(train, columns(100), control)
    flipped = Transformed(TensorDataset(*columns(100)))
    assert "control is randomly augmented" in fault(train, InMemory(columns(100)), flipped)


def test_augmented_batches_of_a_loader_are_named_and_the_run_is_untouched():
    class Counting(InMemory):
        reads = 0

        def __getitem__(self, row):
            self.reads += 1
            return super().__getitem__(row)

    model, data, control = network(), data_sets(), Counting(columns(40), 0.7)
    before = snapshot(model)
    result = gradgap.measure(model, loss_fn, **data | {"control": Batches(DataLoader(control, 8))})
    assert result.verdict == "unfit_control"
    assert "control is randomly augmented" in " ".join(str(result).split())
    assert (snapshot(model), control.reads) == (before, 0)


def test_augmentation_in_the_collate_function_counts():
    def masked(rows):
        return torch.nn.functional.dropout(torch.stack([x for x, _ in rows]), 0.15)

    control = DataLoader(examples(columns(100)), 8, collate_fn=masked)
    assert "control is randomly augmented" in fault(columns(100), columns(100), control)


def test_augmented_held_out_data_is_named_unless_training_has_no_such_noise():
    held_out, control = InMemory(columns(100), 0.7), columns(100)
    assert "held-out data is randomly" in fault(InMemory(columns(99), 0.7), held_out, control)
    assert fault(InMemory(columns(99)), held_out, control) is None


def few_values(rows, bits=6):
    return torch.randint(2, (rows, bits)).double(), torch.zeros(rows)


def every_value():
    return torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 6).double(), torch.zeros(64)


def noisy(rows):
    return InMemory(columns(rows), 0.7)


def rarely_flipped(rows):
    return Transformed(TensorDataset(*columns(rows)), chance=0.1)


def pairs_only(rows):
    return DataLoader(examples(columns(rows)), 8, collate_fn=lambda batch: batch[0] + batch[1])


SOUND = {
    "augmented training data": lambda x: (noisy(200), InMemory(x), InMemory(columns(300))),
    "all augmented": lambda x: (noisy(200), noisy(100), noisy(100)),
    "all rarely augmented": lambda x: map(rarely_flipped, (200, 100, 100)),
    "split rows of two datasets": lambda x: (
        Subset(InMemory(x, 0.7), range(200)),
        columns(100),
        Subset(InMemory(x), range(200, 300)),
    ),
    "three duplicates": lambda x: (
        rows_of(x, slice(203)),
        columns(99),
        rows_of(x, slice(200, 300)),
    ),
    "few values": lambda x: (InMemory(few_values(300)), columns(99), InMemory(few_values(99))),
    "more values": lambda x: (examples(few_values(n, 11)) for n in (900, 200, 200)),
    "each value once": lambda x: (every_value(), few_values(100), few_values(100)),
    "the same labels": lambda x: (OnDisk(0, 99), columns(99), OnDisk(99, 99)),
    "the same file names": lambda x: (Files("train", 0.7), columns(99), Files("val")),
    "a simulator": lambda x: (Simulated(), columns(99), Simulated()),
    "augmented batches": lambda x: (noisy(99), Batches(DataLoader(noisy(99), 9)), noisy(99)),
    "an augmented stream": lambda x: (x, Batches(list(DataLoader(noisy(99), 9))), noisy(99)),
    "no lone rows": lambda x: map(pairs_only, (99, 99, 99)),
    "no control": lambda x: (x, columns(99), None),
}


@pytest.mark.parametrize("form", SOUND)
def test_a_sound_control_is_not(form):
    assert fault(*SOUND[form](columns(300))) is None


def test_rows_that_the_fault_names_get_no_warning_as_well():
    train = columns(100)
    data = read_data_sets({"train": train, "held_out": columns(50), "control": train}, seed=0)
    assert len(overlap_notes(data)) == 1
    assert overlap_notes(data, control_judged=True) == []
