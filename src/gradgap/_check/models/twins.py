"""Train a model, and a twin that also gets some held-out rows, and score both."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from gradgap._check.models import predictor, translator, watching
from gradgap._check.models.learner import Budget, Learner
from gradgap._check.models.material import Material, Translations
from gradgap._check.models.parts import Parts
from gradgap._datasets.rows import Indices
from gradgap._errors import GradgapError
from gradgap._training.loop import train
from gradgap._training.objectives import Batch

_WARM_UP = 0.05

Scores = dict[str, NDArray[np.float64]]
"""Per measure, repeats × all rows of the data, with NaN for the rows that were not scored."""


def budget(material: Material, rows: int) -> Budget:
    if isinstance(material, Translations):
        return translator.budget(rows)
    return predictor.budget(material, rows)


def learner(material: Material, rows: Indices) -> Learner:
    if isinstance(material, Translations):
        return translator.Translator(material, rows)
    return predictor.Predictor(material, rows)


def train_both(
    material: Material,
    parts: Parts,
    budget: Budget,
    *,
    seed: int,
    out: Path,
    on_step: Callable[[], None],
    aside: Path | None = None,
    on_model: Callable[[Learner, nn.Module], None] | None = None,
) -> tuple[Scores, Scores]:
    """The scores of the model and of its twin. The model's first training is the run in ``out``.

    The runs that measure its groups and sources go into folders of those names in ``aside``.
    ``on_model`` is given that training's model, once it is scored.
    """
    model = learner(material, parts.train)
    twin = learner(material, np.union1d(parts.train, parts.added))
    unseen = [(model, parts.held_out), (twin, parts.scored)]
    scores: list[list[Scores]] = [[], []]
    with _threads(budget.threads), torch.random.fork_rng(devices=[]):
        for turn in range(budget.repeats):
            for (each, rows), found in zip(unseen, scores, strict=True):
                watched = each is model and turn == 0
                probing = watching.whole(model, parts, budget, seed, out) if watched else None
                more = (
                    watching.named(model, parts, budget, seed, aside) if watched and aside else ()
                )
                rng = np.random.default_rng([seed, turn])
                trained = _trained(each, budget, rng, probing, more, on_step)
                scored = np.union1d(rows, parts.control)
                found.append(_scores(each, trained, scored, len(parts.clusters)))
                if watched and on_model:
                    on_model(each, trained)
    first, second = ({m: np.stack([s[m] for s in found]) for m in found[0]} for found in scores)
    return first, second


def _trained(
    learner: Learner,
    budget: Budget,
    rng: np.random.Generator,
    probing: Mapping[str, Any] | None,
    more: Sequence[Mapping[str, Any]],
    on_step: Callable[[], None],
) -> nn.Module:
    """For a fixed number of steps: stopping early on the control would flatter the control."""
    torch.manual_seed(int(rng.integers(2**62)))
    model = learner.model()
    optimizer = learner.optimizer(model)

    def batches(step_others: Callable[[], None]) -> Iterator[Batch]:
        epochs = (learner.epoch(budget.batch_size, rng) for _ in repeat(None))
        for step, rows in enumerate(islice(chain.from_iterable(epochs), budget.steps)):
            done = (step + 0.5) / budget.steps
            for group in optimizer.param_groups:
                rate = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
                group["lr"] = optimizer.defaults["lr"] * rate
            yield learner.batch(rows)
            step_others()
            on_step()

    with watching.quietly(model, learner.loss_fn, more) as step_others:
        train(model, learner.loss_fn, optimizer, batches(step_others), monitor_options=probing)
    return model


@torch.no_grad()
def _scores(learner: Learner, model: nn.Module, rows: Indices, length: int) -> Scores:
    scores: Scores = {}
    for some in np.array_split(rows, math.ceil(len(rows) / learner.widest_batch)):
        for measure, values in learner.scores(model, some).items():
            if not values.isfinite().all():
                raise GradgapError(
                    "Training diverged, so there is nothing to score. Look for extreme values in "
                    "the target, or try another --seed."
                )
            if measure not in scores:
                scores[measure] = np.full(length, np.nan)
            scores[measure][some] = values.numpy()
    return scores


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
