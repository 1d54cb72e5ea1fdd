"""Runs one job: builds the model, trains it under a Monitor, and scores it."""

import copy
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset

import gradgap
from gradgap._datasets.rows import Indices
from gradgap._paper.experiments import models
from gradgap._paper.experiments.corpus import Corpus
from gradgap._paper.experiments.job import Job, Outcome
from gradgap._paper.experiments.summarise import summarise
from gradgap._training.loop import train
from gradgap._training.objectives import Batch

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=0.9),
}

# Figure 1's paths get a point whenever the step count has grown by this factor.
_PATH_GROWTH = 1.15
_PATH_ROWS = 1000


def run(job: Job, corpus: Corpus, report: Callable[[float], None]) -> Outcome:
    """``report`` is told the share of the job that is done."""
    with _own_state(job), tempfile.TemporaryDirectory() as folder:
        summary = _Experiment(job, corpus, report).run(Path(folder))
        return Outcome(summary, {file.name: file.read_bytes() for file in Path(folder).iterdir()})


@contextmanager
def _own_state(job: Job) -> Iterator[None]:
    """The numbers must not depend on which process runs the job, or on what ran there before."""
    threads = torch.get_num_threads()
    torch.set_num_threads(job.setting.threads)
    torch.manual_seed(job.seed)
    try:
        with warnings.catch_warnings():
            # The summary has each of them as a note.
            warnings.simplefilter("ignore", gradgap.GradgapWarning)
            yield
    finally:
        torch.set_num_threads(threads)


class _Experiment:
    def __init__(self, job: Job, corpus: Corpus, report: Callable[[float], None]) -> None:
        self._job, self._setting, self._corpus, self._report = job, job.setting, corpus, report
        self._objective = corpus.objective
        self._rows = corpus.split_rows(job.split, np.random.default_rng([job.seed, 0]))
        self._steps = 0
        self._paths: dict[str, dict[str, list[float]]] = {}

    def run(self, out: Path) -> dict[str, Any]:
        job, setting, start = self._job, self._setting, perf_counter()
        model = models.build(job.recipe.model, self._corpus, setting.layers).to(job.device)
        twin = copy.deepcopy(model) if setting.twin else None

        optimizer = self._optimizer(model)
        numbers: Any = range(len(self._corpus.inputs))
        data = {
            name: DataLoader(
                Subset(numbers, rows.tolist()), setting.batch_size, collate_fn=self._corpus.batch
            )
            for name, rows in self._rows.items()
        }
        options = {name: getattr(setting, name) for name in ("samples", "every", "mode")}
        options["layers"] = 0  # with a probe at every step, they would be most of the log
        probing = data | options | {"optimizer": optimizer, "seed": job.seed, "out": out}
        batches = self._batches("model", model, self._rows["train"], self._timed_steps())
        train(model, self._objective.loss_fn, optimizer, batches, monitor_options=probing)
        scores = {name: self._score(model, name) for name in ("held_out", "control")}

        if twin is not None:
            rows = np.concatenate([self._rows["train"], self._rows["held_out"]])
            batches = self._batches("twin", twin, rows, self._twin_steps())
            train(twin, self._objective.loss_fn, self._optimizer(twin), batches)
        return summarise(
            job,
            gradgap.load(out),
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            seconds=perf_counter() - start,
            scores=scores,
            paths=self._paths or None,
        )

    def _optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        setting = self._setting
        return _OPTIMIZERS[setting.optimizer](model.parameters(), lr=setting.learning_rate)

    @property
    def _main_share(self) -> float:
        """The part of the job's time that is not the twin's."""
        setting = self._setting
        return setting.rows_per_step / (setting.rows_per_step + setting.twin * setting.batch_size)

    def _timed_steps(self) -> Iterator[int]:
        start, minutes, done = perf_counter(), self._setting.minutes, 0.0
        while done < 1:
            self._steps += 1
            yield self._steps
            spent = (perf_counter() - start) / 60 / minutes if minutes else 0.0
            done = max(self._steps / self._setting.steps, spent)
            self._report(min(done, 1) * self._main_share)

    def _twin_steps(self) -> Iterator[int]:
        for step in range(1, self._steps + 1):
            yield step
            self._report(1 - (1 - self._main_share) * (1 - step / self._steps))

    def _batches(
        self, name: str, model: nn.Module, rows: Indices, steps: Iterator[int]
    ) -> Iterator[Batch]:
        """A full batch per step, through one shuffled pass after another."""
        rng, size = np.random.default_rng([self._job.seed, 1]), self._setting.batch_size
        queue, step, marked = rows[:0], 0, 0
        self._mark_path(name, model, 0)
        for step in steps:
            while len(queue) < size:
                queue = np.concatenate([queue, rng.permutation(rows)])
            yield self._batch(queue[:size])
            queue = queue[size:]
            if step >= marked * _PATH_GROWTH:
                self._mark_path(name, model, marked := step)
        if step != marked:
            self._mark_path(name, model, step)

    def _mark_path(self, name: str, model: nn.Module, step: int) -> None:
        """Both losses, on rows that stay the same for every point and for both models."""
        if not self._setting.twin:
            return
        path = self._paths.setdefault(name, {"step": [], "train": [], "held_out": []})
        path["step"].append(step)
        for data in ("train", "held_out"):
            with _evaluating(model):
                batches = self._fixed_batches(data, min(_PATH_ROWS, self._setting.scored))
                sums = [
                    _summed_loss(self._objective.loss_fn(model, batch), len(batch[0]))
                    for batch in batches
                ]
            path[data].append(sum(total for total, _ in sums) / sum(count for _, count in sums))

    def _score(self, model: nn.Module, data: str) -> dict[str, float]:
        rows = min(self._setting.scored, len(self._rows[data]))
        with _evaluating(model):
            whole, labels = self._objective.accuracy(model, self._fixed_batches(data, rows))
        return {"rows": rows, "whole": whole, "labels": labels}

    def _fixed_batches(self, data: str, most: int) -> Iterator[Batch]:
        """The first rows of a data set, which were dealt in random order."""
        rows, size = self._rows[data][:most], self._setting.batch_size
        return (self._batch(rows[start : start + size]) for start in range(0, len(rows), size))

    def _batch(self, rows: Indices) -> Batch:
        return tuple(column.to(self._job.device) for column in self._corpus.batch(rows))


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    model.eval()
    with torch.no_grad():
        yield
    model.train()


def _summed_loss(loss: "torch.Tensor | gradgap.Sum", rows: int) -> tuple[float, float]:
    if isinstance(loss, gradgap.Sum):
        return float(loss.total), float(loss.count)
    return float(loss) * rows, rows
