"""Three tasks in which some training sources serve the target better than others.

The test rows are the same for every seed. The seed divides the other rows among the sources, the
target set and the validation rows, on which settings are chosen.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from gradgap._paper.data import fashion
from gradgap._paper.studies.training import Labelled

_TARGET_ROWS = 200
"""The size of the target set. All its groups have equally many rows."""

_CLASSES = [
    "T-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
]
_T_SHIRT = _CLASSES.index("T-shirt")
_SHIRT = _CLASSES.index("shirt")
_FASHION_TRAINING_ROWS = 60_000
_FASHION_VALIDATION_ROWS_PER_CLASS = 1000
_ADULT_TEST_ROWS = 10_000
_ADULT_VALIDATION_ROWS = 8000


@dataclass(frozen=True)
class MixingTask:
    """The data of one comparison: training rows by source, and all other rows by group."""

    classes: int
    sources: dict[str, Labelled] = field(default_factory=dict)
    target: dict[str, Labelled] = field(default_factory=dict)
    """The few rows that a method may use to steer its training."""
    validation: dict[str, Labelled] = field(default_factory=dict)
    test: dict[str, Labelled] = field(default_factory=dict)


def load_fashion(data_dir: Path | None) -> Labelled:
    """Read Fashion-MNIST as flattened images of 14 × 14 pixels, with values in [−0.5, 0.5]."""
    images, classes = fashion.read_small(data_dir, 14)
    return Labelled(torch.from_numpy(images).flatten(1), torch.from_numpy(classes))


def shirts(data: Labelled, rng: np.random.Generator) -> MixingTask:
    """Build the task of telling shirts from T-shirts, where colour gives the label away.

    In 98% of the training rows, shirts are blue and T-shirts are red.
    """
    task = MixingTask(classes=2)
    for label, usual_colour in [(_T_SHIRT, "red"), (_SHIRT, "blue")]:
        rows, validation, test = _rows_of_class(data, label, rng)
        red_target, blue_target, train = np.split(rows, [_TARGET_ROWS // 4, _TARGET_ROWS // 2])
        rare, common = np.split(train, [round(0.02 * len(train))])
        for colour, target in [("red", red_target), ("blue", blue_target)]:
            name = f"{colour} {_CLASSES[label]}"
            source = common if colour == usual_colour else rare
            task.sources[name] = _paint(data.take(source), colour)
            task.target[name] = _paint(data.take(target), colour)
            task.validation[name] = _paint(data.take(validation), colour)
            task.test[name] = _paint(data.take(test), colour)
    return task


def _paint(data: Labelled, colour: str) -> Labelled:
    """Put each image into the red or the blue channel, and label it 1 if it is a shirt."""
    blank = torch.zeros_like(data.inputs)
    channels = {"red": [data.inputs, blank], "blue": [blank, data.inputs]}[colour]
    return Labelled(torch.cat(channels, dim=1), (data.labels == _SHIRT).long())


def adult(table: pd.DataFrame, rng: np.random.Generator) -> MixingTask:
    """Build the task of predicting an income above $50,000 from Adult's other 14 columns.

    The sources and the groups are the four combinations of sex and income.
    """
    fixed_order = np.random.default_rng(0).permutation(len(table))
    test, others = np.split(fixed_order, [_ADULT_TEST_ROWS])
    validation, rest = np.split(rng.permutation(others), [_ADULT_VALIDATION_ROWS])

    features = table.drop(columns="income")
    numeric = features.select_dtypes("number")
    scaled = (numeric - numeric.iloc[rest].mean()) / numeric.iloc[rest].std()
    one_hot = pd.get_dummies(features.drop(columns=numeric.columns))
    inputs = np.hstack([scaled.to_numpy(np.float32), one_hot.to_numpy(np.float32)])
    labels = torch.tensor((table["income"] == ">50K").to_numpy()).long()
    data = Labelled(torch.from_numpy(inputs), labels)

    task = MixingTask(classes=2)
    group_of_row = (table["sex"].str.lower() + ", " + table["income"]).to_numpy()
    for name in sorted(set(group_of_row)):
        in_group = group_of_row == name
        target, train = np.split(rest[in_group[rest]], [_TARGET_ROWS // 4])
        task.sources[name] = data.take(train)
        task.target[name] = data.take(target)
        task.validation[name] = data.take(validation[in_group[validation]])
        task.test[name] = data.take(test[in_group[test]])
    return task


def swapped(data: Labelled, rng: np.random.Generator) -> MixingTask:
    """Build the task of ten classes from ten sources, of which four swap shirts and T-shirts."""
    task = MixingTask(classes=len(_CLASSES))
    train_per_class = []
    for label, name in enumerate(_CLASSES):
        rows, validation, test = _rows_of_class(data, label, rng)
        target, train = np.split(rows, [_TARGET_ROWS // len(_CLASSES)])
        task.target[name] = data.take(target)
        task.validation[name] = data.take(validation)
        task.test[name] = data.take(test)
        train_per_class.append(train[:2000])

    swapped_label = torch.arange(len(_CLASSES))
    swapped_label[_T_SHIRT] = _SHIRT
    swapped_label[_SHIRT] = _T_SHIRT
    parts = np.split(rng.permutation(np.concatenate(train_per_class)), 10)
    for number, rows in enumerate(parts[:6], start=1):
        task.sources[f"clean {number}"] = data.take(rows)
    for number, rows in enumerate(parts[6:], start=1):
        inputs, labels = data.take(rows)
        task.sources[f"swapped {number}"] = Labelled(inputs, swapped_label[labels])
    return task


def _rows_of_class(
    data: Labelled, label: int, rng: np.random.Generator
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
    """Return one Fashion-MNIST class's shuffled training rows, validation rows and test rows."""
    rows = np.flatnonzero(data.labels.numpy() == label)
    is_test = rows >= _FASHION_TRAINING_ROWS
    shuffled = rng.permutation(rows[~is_test])
    validation, train = np.split(shuffled, [_FASHION_VALIDATION_ROWS_PER_CLASS])
    return train, validation, rows[is_test]
