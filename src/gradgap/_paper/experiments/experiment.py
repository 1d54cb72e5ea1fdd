"""Runs one job: builds the model, trains it under a ``Monitor``, and scores it."""

import copy
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset

import gradgap
from gradgap._datasets import Indices
from gradgap._paper.experiments import models
from gradgap._paper.experiments.corpus import Corpus
from gradgap._paper.experiments.job import Job, JobOutput
from gradgap._paper.experiments.summarise import summarise
from gradgap._training.loop import train
from gradgap._training.objectives import Batch

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=0.9),
}

# Figure 1 shows a model's path: its training and held-out loss as training goes on.
_PATH_GROWTH = 1.15
"""A path gets a point whenever the step count has grown by this factor."""
_PATH_ROWS = 1000


def run(job: Job, corpus: Corpus, on_progress: Callable[[float], None]) -> JobOutput:
    """Run the job on its data. ``on_progress`` gets the share of the job that is done."""
    with _reproducible(job), tempfile.TemporaryDirectory() as folder:
        summary = _Experiment(job, corpus, on_progress).run(Path(folder))
        files = {file.name: file.read_bytes() for file in Path(folder).iterdir()}
        return JobOutput(summary, files)


@contextmanager
def _reproducible(job: Job) -> Iterator[None]:
    """Set torch's seed and threads, so that the numbers are the same in any process."""
    threads = torch.get_num_threads()
    torch.set_num_threads(job.setting.threads)
    torch.manual_seed(job.seed)
    try:
        with warnings.catch_warnings():
            # The summary keeps each of these warnings as a note.
            warnings.simplefilter("ignore", gradgap.GradgapWarning)
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    model.eval()
    with torch.no_grad():
        yield
    model.train()


class _Experiment:
    """The state of one job while it runs."""

    def __init__(self, job: Job, corpus: Corpus, on_progress: Callable[[float], None]) -> None:
        self._job = job
        self._setting = job.setting
        self._corpus = corpus
        self._on_progress = on_progress
        self._rows = corpus.split_rows(job.split, np.random.default_rng([job.seed, 0]))
        self._steps_taken = 0
        self._paths: dict[str, dict[str, list[float]]] = {}

    def run(self, out: Path) -> dict[str, Any]:
        """Train and score the model, with the ``Monitor`` writing to ``out``. Return a summary."""
        started_at = perf_counter()
        model = models.build(self._job.recipe.model, self._corpus, self._setting.layers)
        model.to(self._job.device)
        twin = copy.deepcopy(model) if self._setting.twin else None

        self._train_model(model, out)
        scores = {part: self._score(model, part) for part in ("held_out", "control")}
        if twin is not None:
            self._train_twin(twin)
        return summarise(
            self._job,
            cast(gradgap.Run, gradgap.load(out)),
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            seconds=perf_counter() - started_at,
            scores=scores,
            paths=self._paths or None,
        )

    def _train_model(self, model: nn.Module, out: Path) -> None:
        optimizer = self._new_optimizer(model)
        options = {
            "train": self._loader("train"),
            "held_out": self._loader("held_out"),
            "control": self._loader("control"),
            "samples": self._setting.samples,
            "every": self._setting.every,
            "mode": self._setting.mode,
            "layers": 0,  # with a probe at every step, the layers would be most of the log
            "optimizer": optimizer,
            "seed": self._job.seed,
            "out": out,
        }
        batches = self._training_batches("model", model, self._rows["train"], self._model_steps())
        train(model, self._corpus.objective.loss_fn, optimizer, batches, monitor_options=options)

    def _train_twin(self, twin: nn.Module) -> None:
        """Train the twin of Figure 1 on the training and the held-out rows together."""
        rows = np.concatenate([self._rows["train"], self._rows["held_out"]])
        batches = self._training_batches("twin", twin, rows, self._twin_steps())
        train(twin, self._corpus.objective.loss_fn, self._new_optimizer(twin), batches)

    def _new_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        make_optimizer = _OPTIMIZERS[self._setting.optimizer]
        return make_optimizer(model.parameters(), lr=self._setting.learning_rate)

    def _loader(self, part: str) -> DataLoader[Any]:
        # The loader's items are row numbers, which the corpus turns into a batch all at once.
        row_numbers: Any = range(len(self._corpus.inputs))
        subset: Subset[int] = Subset(row_numbers, self._rows[part].tolist())
        return DataLoader(subset, self._setting.batch_size, collate_fn=self._corpus.batch)

    @property
    def _twins_share(self) -> float:
        """The share of the job's time that goes to the twin."""
        if not self._setting.twin:
            return 0.0
        return self._setting.batch_size / (self._setting.rows_per_step + self._setting.batch_size)

    def _model_steps(self) -> Iterator[int]:
        """Count the model's steps until they or its minutes are used up, and report progress."""
        started_at = perf_counter()
        done = 0.0
        while done < 1:
            self._steps_taken += 1
            yield self._steps_taken
            done = self._steps_taken / self._setting.steps
            if self._setting.minutes is not None:
                minutes_spent = (perf_counter() - started_at) / 60
                done = max(done, minutes_spent / self._setting.minutes)
            self._on_progress(min(done, 1) * (1 - self._twins_share))

    def _twin_steps(self) -> Iterator[int]:
        """Count as many steps as the model took, and report progress."""
        for step in range(1, self._steps_taken + 1):
            yield step
            self._on_progress(1 - self._twins_share * (1 - step / self._steps_taken))

    def _training_batches(
        self, name: str, model: nn.Module, rows: Indices, steps: Iterator[int]
    ) -> Iterator[Batch]:
        """Yield a full batch per step, from one shuffled epoch after another.

        Between the steps, this also adds points to the path called ``name``.
        """
        rng = np.random.default_rng([self._job.seed, 1])
        size = self._setting.batch_size
        queue = rows[:0]
        step = last_point = 0
        self._extend_path(name, model, step)
        for step in steps:
            while len(queue) < size:
                queue = np.concatenate([queue, rng.permutation(rows)])
            yield self._batch(queue[:size])
            queue = queue[size:]
            if step >= last_point * _PATH_GROWTH:
                self._extend_path(name, model, step)
                last_point = step
        if step != last_point:
            self._extend_path(name, model, step)

    def _extend_path(self, name: str, model: nn.Module, step: int) -> None:
        if not self._setting.twin:
            return
        path = self._paths.setdefault(name, {"step": [], "train": [], "held_out": []})
        path["step"].append(step)
        for part in ("train", "held_out"):
            path[part].append(self._mean_loss(model, part))

    def _mean_loss(self, model: nn.Module, part: str) -> float:
        total = count = 0.0
        with _evaluating(model):
            for batch in self._first_batches(part, min(_PATH_ROWS, self._setting.scored)):
                loss = self._corpus.objective.loss_fn(model, batch)
                if isinstance(loss, gradgap.Sum):
                    total += float(loss.total)
                    count += float(loss.count)
                else:
                    total += float(loss) * len(batch[0])
                    count += len(batch[0])
        return total / count

    def _score(self, model: nn.Module, part: str) -> dict[str, float]:
        rows = min(self._setting.scored, len(self._rows[part]))
        with _evaluating(model):
            whole, labels = self._corpus.objective.accuracy(model, self._first_batches(part, rows))
        return {"rows": rows, "whole": whole, "labels": labels}

    def _first_batches(self, part: str, count: int) -> Iterator[Batch]:
        """Yield the first ``count`` rows of a part: a random sample, and always the same one."""
        rows = self._rows[part][:count]
        for start in range(0, len(rows), self._setting.batch_size):
            yield self._batch(rows[start : start + self._setting.batch_size])

    def _batch(self, rows: Indices) -> Batch:
        return tuple(tensor.to(self._job.device) for tensor in self._corpus.batch(rows))
