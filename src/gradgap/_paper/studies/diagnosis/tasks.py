"""Small tasks on Fashion-MNIST with a planted fault, and the training that all studies share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import gradgap
from gradgap._paper.studies.training import Labelled, classification_loss, concatenate
from gradgap._paper.studies.where.images import CLASSES, disjoint_samples
from gradgap._training.colours import draw_colours, paint

_BATCH_SIZE = 64
_RATE = 3e-3
_TEST_ROWS = 4000

SWAPPING_SOURCE = "source 6"

_SOURCES = 6
_T_SHIRT, _COAT, _SANDAL, _SHIRT, _SNEAKER = 0, 4, 5, 6, 7


@dataclass(frozen=True)
class Sizes:
    """The settings that all these studies have."""

    rows: int = 6000
    """Of the training data. The held-out data and the control have a third as many."""
    steps: int = 1000
    """Of each real training."""
    twin_steps: int | None = None
    """Passed to ``diagnose`` as ``steps``. By default it chooses."""


@dataclass(frozen=True)
class Task:
    """The data of one diagnosis, and further rows like the held-out ones, which it never sees."""

    sources: Mapping[str, Labelled]
    held_out: Labelled
    control: Labelled
    test: Labelled
    is_wrong: NDArray[np.bool_] | None = None
    """For each training row, whether its label was made wrong."""

    @property
    def train(self) -> Labelled:
        return concatenate(self.sources.values())


def correct(model: nn.Module, batch: Any) -> Tensor:
    is_right: Tensor = model(batch[0]).argmax(dim=1) == batch[1]
    return is_right


def network(task: Task) -> nn.Sequential:
    """Build a fully connected network with two hidden layers."""
    inputs, labels = task.train
    return nn.Sequential(
        *(nn.Flatten(), nn.Linear(inputs[0].numel(), 128), nn.ReLU()),
        *(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, int(labels.max()) + 1)),
    )


def fit(
    model: nn.Module,
    data: Labelled,
    steps: int,
    *,
    weights: NDArray[np.float64] | None = None,
    added: Labelled | None = None,
    rate: float = _RATE,
) -> torch.optim.Optimizer:
    """Train the parameters that require a gradient, at a rate that falls over the second half.

    Rows are drawn by ``weights``. ``added`` rows make up a quarter of each batch.
    """
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trainable, lr=rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min(1, 2 * (1 - n / steps)))
    chances = torch.ones(len(data.labels)) if weights is None else torch.tensor(weights)
    drawn = torch.multinomial(chances, steps * _BATCH_SIZE, replacement=True)
    for rows in drawn.view(steps, _BATCH_SIZE):
        batch = data.take(rows)
        if added is not None:
            more = added.take(torch.randint(len(added.labels), (_BATCH_SIZE // 3,)))
            batch = concatenate([batch, more])
        optimizer.zero_grad()
        classification_loss(model, batch).backward()
        optimizer.step()
        schedule.step()
    return optimizer


def trained(task: Task, sizes: Sizes, **options: Any) -> nn.Sequential:
    """Train a new network from scratch. ``options`` go to ``fit``."""
    model = network(task)
    fit(model, task.train, sizes.steps, **options)
    return model


def diagnosed(
    task: Task, sizes: Sizes, **options: Any
) -> tuple[nn.Sequential, "gradgap.Diagnosis"]:
    """Train a network, and diagnose it as a user would."""
    model = network(task)
    optimizer = fit(model, task.train, sizes.steps)
    return model, diagnosis_of(model, task, steps=sizes.twin_steps, optimizer=optimizer, **options)


def diagnosis_of(model: nn.Module, task: Task, **options: Any) -> "gradgap.Diagnosis":
    return gradgap.diagnose(
        model,
        classification_loss,
        train=dict(task.sources) if len(task.sources) > 1 else task.train,
        held_out=task.held_out,
        control=task.control,
        metric=correct,
        seed=int(torch.randint(2**31, ())),
        **options,
    )


def with_last_layer_refitted(model: nn.Sequential, data: Labelled, steps: int) -> nn.Sequential:
    """Return a network that shares all but its last layer, which is trained on ``data`` alone."""
    *body, last = model
    assert isinstance(last, nn.Linear)
    head = nn.Linear(last.in_features, last.out_features)
    head.load_state_dict(last.state_dict())
    with torch.no_grad():
        features = nn.Sequential(*body)(data.inputs)
    fit(head, Labelled(features, data.labels), steps)
    return nn.Sequential(*body, head)


def no_shift(data: Labelled, rows: int) -> Task:
    """All data sets are alike. The training rows come from six equal sources."""
    sizes = [rows // _SOURCES] * _SOURCES + [rows // 3, rows // 3, _TEST_ROWS]
    *sources, held_out, control, test = disjoint_samples(data, sizes)
    named = {f"source {number}": source for number, source in enumerate(sources, start=1)}
    return Task(named, held_out, control, test)


def with_held_out(task: Task, change: Callable[[Labelled], Labelled]) -> Task:
    """Apply a change to the held-out rows, and to the test rows that are like them."""
    return replace(task, held_out=change(task.held_out), test=change(task.test))


def coloured(data: Labelled, *, unseen: bool) -> Labelled:
    """Give each image a colour that its class has in training, or one that it never has there."""
    generator = np.random.default_rng(int(torch.randint(2**31, ())))
    is_unseen = np.full(len(data.labels), unseen)
    return in_colours(data, draw_colours(data.labels.numpy(), is_unseen, generator))


def in_colours(data: Labelled, colours: NDArray[np.int64]) -> Labelled:
    grey = data.inputs.flatten(1).numpy() - np.float32(0.5)
    return Labelled(torch.from_numpy(paint(grey, colours)), data.labels)


def unseen_pairs(data: Labelled, rows: int, *, unseen: bool = True) -> Task:
    """The held-out rows pair classes and colours as training never does."""
    task = no_shift(data, rows)
    sources = {name: coloured(source, unseen=False) for name, source in task.sources.items()}
    task = replace(task, sources=sources, control=coloured(task.control, unseen=False))
    return with_held_out(task, lambda part: coloured(part, unseen=unseen))


def relabelled(data: Labelled, share: float, classes: int = CLASSES) -> Labelled:
    """Give this share of the rows another label, at random."""
    is_wrong = torch.rand(len(data.labels)) < share
    offsets = torch.randint(1, classes, data.labels.shape) * is_wrong
    return Labelled(data.inputs, (data.labels + offsets) % classes)


def blanked(data: Labelled, share: float) -> Labelled:
    """Make this share of the images black."""
    is_kept = torch.rand(len(data.labels)) >= share
    return Labelled(data.inputs * is_kept[:, None, None], data.labels)


def washed_out(data: Labelled) -> Labelled:
    """Lower the contrast, and raise the brightness."""
    return Labelled(0.3 * data.inputs + 0.5, data.labels)


def random_labels(data: Labelled, rows: int) -> Task:
    """A tenth of the training labels are wrong at random."""
    task = no_shift(data, rows)
    noisy = relabelled(task.train, 0.1)
    is_wrong = (noisy.labels != task.train.labels).numpy()
    return replace(task, sources={"all": noisy}, is_wrong=is_wrong)


def swapping_source(data: Labelled, rows: int) -> Task:
    """A third of the training rows come from one source, which swaps two pairs of classes."""
    task = no_shift(data, rows)
    sources = dict(task.sources)
    inputs, labels = concatenate([sources.pop("source 5"), sources.pop("source 6")])
    sources[SWAPPING_SOURCE] = Labelled(inputs, _swapped(labels))
    is_wrong = (concatenate(sources.values()).labels != task.train.labels).numpy()
    return replace(task, sources=sources, is_wrong=is_wrong)


def _swapped(labels: Tensor) -> Tensor:
    classes = torch.arange(CLASSES)
    for first, second in [(_T_SHIRT, _COAT), (_SANDAL, _SNEAKER)]:
        classes[first], classes[second] = second, first
    return classes[labels]


def swapping_supplier(data: Labelled, rows: int) -> Task:
    """One source swaps two pairs of classes. Its images have a mark, so a model can learn that.

    Half of the held-out images have the mark too, with the right labels.
    """

    def marked(part: Labelled, share: float) -> Labelled:
        inputs = part.inputs.clone()
        inputs[torch.rand(len(inputs)) < share, :2, :] = 1.0
        return Labelled(inputs, part.labels)

    def as_supplied(part: Labelled) -> Labelled:
        return Labelled(marked(part, 1.0).inputs, _swapped(part.labels))

    task = no_shift(data, rows)
    sources = dict(task.sources)
    sources[SWAPPING_SOURCE] = as_supplied(sources[SWAPPING_SOURCE])
    is_wrong = (concatenate(sources.values()).labels != task.train.labels).numpy()
    own, others = torch.arange(len(task.control.labels)).tensor_split([rows // 3 // _SOURCES])
    control = concatenate([as_supplied(task.control.take(own)), task.control.take(others)])
    task = replace(task, sources=sources, control=control, is_wrong=is_wrong)
    return with_held_out(task, lambda part: marked(part, 0.5))


def shortcut(data: Labelled, rows: int, *, wrong_labels: float, held_out_rows: int = 0) -> Task:
    """Shirts against T-shirts, where colour gives the label away in 97% of the training rows.

    In the held-out rows and in the test rows, colour says nothing.
    """
    both = data.take((data.labels == _T_SHIRT) | (data.labels == _SHIRT))
    both = Labelled(both.inputs.flatten(1), (both.labels == _SHIRT).long())
    parts = disjoint_samples(both, [rows, held_out_rows or rows // 4, rows // 6, _TEST_ROWS // 2])

    def painted(part: Labelled, agreeing: float) -> Labelled:
        disagrees = torch.rand(len(part.labels)) >= agreeing
        is_blue = (part.labels.bool() ^ disagrees)[:, None]
        return Labelled(torch.cat([part.inputs * ~is_blue, part.inputs * is_blue], 1), part.labels)

    train, held_out, control, test = map(painted, parts, [0.97, 0.5, 0.97, 0.5])
    return Task({"all": relabelled(train, wrong_labels, classes=2)}, held_out, control, test)


def shortcut_groups(data: Labelled) -> Tensor:
    """Return each row's group in the task ``shortcut``: its label and its colour, from 0 to 3."""
    is_blue = data.inputs.chunk(2, dim=1)[1].any(dim=1)
    return 2 * data.labels + is_blue
