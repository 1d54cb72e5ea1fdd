"""Three tasks in which some training sources serve the target better than others.

The test rows are the same for every seed. The seed deals the other rows out to the sources, the
target set and the validation rows, on which settings are chosen.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from gradgap._paper.data import fashion

TARGET_ROWS = 200
CLASSES = (
    *("T-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle boot"),
)

_T_SHIRT, _SHIRT = CLASSES.index("T-shirt"), CLASSES.index("shirt")
_FASHION_TRAINING_PART = 60_000
_ADULT_TEST_ROWS = 10_000

_Indices = NDArray[np.intp]


class Labelled(NamedTuple):
    inputs: Tensor
    labels: Tensor

    def take(self, rows: _Indices | Tensor) -> "Labelled":
        return Labelled(self.inputs[rows], self.labels[rows])


@dataclass(frozen=True)
class Task:
    """All but ``sources`` are by group."""

    sources: dict[str, Labelled]
    target: dict[str, Labelled]
    validation: dict[str, Labelled]
    test: dict[str, Labelled]
    classes: int


def load_fashion(data_dir: Path | None) -> Labelled:
    """At 14×14, in [−0.5, 0.5]."""
    small, classes = fashion.read_small(data_dir, 14)
    return Labelled(torch.from_numpy(small).flatten(1), torch.from_numpy(classes))


def shirts(data: Labelled, generator: np.random.Generator) -> Task:
    """Shirt against T-shirt. In 98% of the training rows, shirts are blue and T-shirts red."""

    def painted(rows: _Indices, blue: bool) -> Labelled:
        grey, classes = data.take(rows)
        channels = [torch.zeros_like(grey), grey] if blue else [grey, torch.zeros_like(grey)]
        return Labelled(torch.cat(channels, dim=1), (classes == _SHIRT).long())

    task = Task({}, {}, {}, {}, classes=2)
    for label in (_T_SHIRT, _SHIRT):
        rows, test = _fashion_rows(data, label, generator)
        validation, target, train = np.split(rows, [1000, 1000 + TARGET_ROWS // 2])
        rare, common = np.split(train, [round(0.02 * len(train))])
        for blue, own in zip((False, True), np.split(target, 2), strict=True):
            name = f"{'blue' if blue else 'red'} {CLASSES[label]}"
            task.sources[name] = painted(common if blue == (label == _SHIRT) else rare, blue)
            task.target[name] = painted(own, blue)
            task.validation[name], task.test[name] = painted(validation, blue), painted(test, blue)
    return task


def adult(table: pd.DataFrame, generator: np.random.Generator) -> Task:
    """Income above $50,000, from the other 14 columns. The groups are sex × income."""
    test, others = np.split(np.random.default_rng(0).permutation(len(table)), [_ADULT_TEST_ROWS])
    validation, rest = np.split(generator.permutation(others), [8000])
    features = table.drop(columns="income")
    numbers = features.select_dtypes("number")
    scaled = (numbers - numbers.iloc[rest].mean()) / numbers.iloc[rest].std()
    levels = pd.get_dummies(features.drop(columns=numbers.columns))
    inputs = np.hstack([scaled.to_numpy(np.float32), levels.to_numpy(np.float32)])
    labels = torch.tensor((table["income"] == ">50K").to_numpy()).long()
    data = Labelled(torch.from_numpy(inputs), labels)

    task = Task({}, {}, {}, {}, classes=2)
    groups = (table["sex"].str.lower() + ", " + table["income"]).to_numpy()
    for name in sorted(set(groups)):
        target, train = np.split(rest[groups[rest] == name], [TARGET_ROWS // 4])
        task.sources[name], task.target[name] = data.take(train), data.take(target)
        task.validation[name] = data.take(validation[groups[validation] == name])
        task.test[name] = data.take(test[groups[test] == name])
    return task


def swapped(data: Labelled, generator: np.random.Generator) -> Task:
    """Ten classes from ten sources, of which four call shirts T-shirts, and T-shirts shirts."""
    task, train = Task({}, {}, {}, {}, classes=len(CLASSES)), []
    for label, name in enumerate(CLASSES):
        rows, test = _fashion_rows(data, label, generator)
        validation, target, own, _ = np.split(rows, np.cumsum([1000, TARGET_ROWS // 10, 2000]))
        task.target[name], task.validation[name] = data.take(target), data.take(validation)
        task.test[name] = data.take(test)
        train.append(own)
    wrong = torch.arange(len(CLASSES))
    wrong[_T_SHIRT], wrong[_SHIRT] = _SHIRT, _T_SHIRT
    for number, rows in enumerate(np.split(generator.permutation(np.concatenate(train)), 10)):
        inputs, labels = data.take(rows)
        if number < 6:
            task.sources[f"clean {number + 1}"] = Labelled(inputs, labels)
        else:
            task.sources[f"swapped {number - 5}"] = Labelled(inputs, wrong[labels])
    return task


def _fashion_rows(
    data: Labelled, label: int, generator: np.random.Generator
) -> tuple[_Indices, _Indices]:
    """A class's rows in the data set's training part, shuffled, and those in its test part."""
    rows = np.flatnonzero(data.labels.numpy() == label)
    in_training = rows < _FASHION_TRAINING_PART
    return generator.permutation(rows[in_training]), rows[~in_training]
