"""Trains a network on one task with each of the methods that the Mixer is compared with."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from time import process_time
from typing import Literal

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import RandomSampler, WeightedRandomSampler

import gradgap
from gradgap._paper.studies.mixing.tasks import MixingTask
from gradgap._paper.studies.study import Numbers, OnProgress
from gradgap._paper.studies.training import Labelled, accuracy, classification_loss, concatenate
from gradgap._training.loop import train

_STEPS_BETWEEN_CHECKS = 10
_CURVE_POINTS = 30
_RATE_LIMITS = {"least": 1e-6, "most": 1}


@dataclass(frozen=True)
class Setting:
    """The options of these studies. Each method's learning rate falls linearly to 0."""

    plain_rate: float = field(metadata=_RATE_LIMITS)
    target_rate: float = field(metadata=_RATE_LIMITS)
    balanced_rate: float = field(metadata=_RATE_LIMITS)
    stopped_rate: float = field(metadata=_RATE_LIMITS)
    mixer_rate: float = field(metadata=_RATE_LIMITS)
    stop_on: Literal["loss", "worst"]
    """What early stopping watches on the target set: its loss, or its worst group's accuracy."""
    steps: int = 1500
    target_steps: int = 300
    """The number of steps for training on the target set alone."""
    batch_size: int = 128
    width: int = 64
    scored: Literal["test", "validation"] = "test"
    """The rows on which accuracy is reported. Settings are chosen on the validation rows."""


def compare(task: MixingTask, setting: Setting, seed: int, on_progress: OnProgress) -> Numbers:
    """Train copies of one network with each method.

    Returns each method's accuracy per group, the Mixer's weights over time, and its cost.
    """
    pooled = concatenate(task.sources.values())
    target = concatenate(task.target.values())
    initial = nn.Sequential(
        nn.Linear(pooled.inputs.shape[1], setting.width),
        nn.ReLU(),
        nn.Linear(setting.width, task.classes),
    )

    plain = _Trainer(initial, setting.plain_rate, setting.steps, setting.batch_size)
    plain_seconds = plain.fit(pooled, _uniform_sampler(pooled, seed))

    target_only = _Trainer(initial, setting.target_rate, setting.target_steps, setting.batch_size)
    target_only.fit(target, _uniform_sampler(target, seed))
    on_progress(0.2)

    balanced = _Trainer(initial, setting.balanced_rate, setting.steps, setting.batch_size)
    balanced.fit(pooled, _balanced_sampler(task, seed))

    stopped = _Trainer(initial, setting.stopped_rate, setting.steps, setting.batch_size)
    balanced_stopping = _EarlyStopping(stopped.model, task, setting)
    stopped.fit(pooled, _balanced_sampler(task, seed), after_step=balanced_stopping.check)
    on_progress(0.5)

    mixed = _Trainer(initial, setting.mixer_rate, setting.steps, setting.batch_size)
    mixer_stopping = _EarlyStopping(mixed.model, task, setting)
    start = process_time()
    mixer = gradgap.Mixer(
        mixed.model,
        classification_loss,
        train=task.sources,
        target=target,
        batch_size=256,
        seed=seed,
    )
    mixer_seconds = process_time() - start
    weights_at_step = {0: mixer.weights}

    def after_mixer_step(step: int) -> None:
        mixer_stopping.check(step)
        if step % max(setting.steps // _CURVE_POINTS, 1) == 0:
            weights_at_step[step] = mixer.weights

    mixer_seconds += mixed.fit(pooled, mixer, after_step=after_mixer_step)

    models = {
        "plain": plain.model,
        "target": target_only.model,
        "balanced": balanced.model,
        "balanced_stopped": balanced_stopping.best,
        "mixer": mixed.model,
        "mixer_stopped": mixer_stopping.best,
    }
    groups = task.test if setting.scored == "test" else task.validation
    accuracies = {}
    for method, model in models.items():
        accuracies[method] = [round(accuracy(model, group), 4) for group in groups.values()]
    curves = {}
    for source in task.sources:
        curves[source] = [round(weights[source], 3) for weights in weights_at_step.values()]
    return {
        "scored": setting.scored,
        "groups": list(groups),
        "accuracies": accuracies,
        "steps": list(weights_at_step),
        "weights": curves,
        "seconds": {"plain": round(plain_seconds, 3), "mixer": round(mixer_seconds, 3)},
    }


def _uniform_sampler(data: Labelled, seed: int) -> Iterable[int]:
    generator = torch.Generator().manual_seed(seed)
    return RandomSampler(range(len(data.labels)), generator=generator)


def _balanced_sampler(task: MixingTask, seed: int) -> Iterable[int]:
    """Return a sampler of the pooled sources that draws from each source equally often."""
    sizes = torch.tensor([len(source.labels) for source in task.sources.values()])
    weights = (1 / sizes).repeat_interleave(sizes).tolist()
    generator = torch.Generator().manual_seed(seed)
    return WeightedRandomSampler(weights, len(weights), generator=generator)


class _Trainer:
    """Trains its own copy of a network with Adam, at a rate that falls linearly to 0."""

    def __init__(self, initial: nn.Module, rate: float, steps: int, batch_size: int) -> None:
        self.model = copy.deepcopy(initial)
        self._rate = rate
        self._steps = steps
        self._batch_size = batch_size

    def fit(
        self,
        data: Labelled,
        sampler: Iterable[int],
        after_step: Callable[[int], None] | None = None,
    ) -> float:
        """Train, and return the processor time in seconds, without that of ``after_step``."""
        optimizer = torch.optim.Adam(self.model.parameters(), lr=self._rate, fused=True)
        endless_rows = chain.from_iterable(repeat(sampler))
        callback_seconds = 0.0

        def batches() -> Iterator[Labelled]:
            nonlocal callback_seconds
            for step in range(1, self._steps + 1):
                optimizer.param_groups[0]["lr"] = self._rate * (1 - (step - 1) / self._steps)
                rows = list(islice(endless_rows, self._batch_size))
                yield data.take(torch.tensor(rows))
                # When the loop asks for the next batch, it has taken this step.
                if isinstance(sampler, gradgap.Mixer):
                    sampler.step()
                if after_step is not None:
                    paused = process_time()
                    after_step(step)
                    callback_seconds += process_time() - paused

        start = process_time()
        train(self.model, classification_loss, optimizer, batches())
        return process_time() - start - callback_seconds


class _EarlyStopping:
    """Keeps, as ``best``, a copy of a model at the step where it did best on the target set."""

    def __init__(self, model: nn.Module, task: MixingTask, setting: Setting) -> None:
        self.best = copy.deepcopy(model)
        self._model = model
        self._setting = setting
        self._target = concatenate(task.target.values())
        self._group_sizes = [len(group.labels) for group in task.target.values()]
        self._best_score = (math.inf, math.inf)

    def check(self, step: int) -> None:
        if step % _STEPS_BETWEEN_CHECKS and step < self._setting.steps:
            return
        score = self._score()
        if score < self._best_score:
            self._best_score = score
            self.best.load_state_dict(self._model.state_dict())

    @torch.no_grad()
    def _score(self) -> tuple[float, float]:
        """Return the worst group's error if that is watched, and then the loss, to break ties."""
        inputs, labels = self._target
        logits = self._model(inputs)
        loss = float(cross_entropy(logits, labels))
        if self._setting.stop_on == "loss":
            return 0.0, loss
        wrong = (logits.argmax(dim=1) != labels).float()
        return max(float(group.mean()) for group in wrong.split(self._group_sizes)), loss
