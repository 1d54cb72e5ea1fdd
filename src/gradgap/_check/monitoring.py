"""Probing the standard model while it trains, and measuring its blind spot afterwards.

The main Monitor writes the check's run. The groups and the sources each get an extra Monitor, whose
results are merged into that run. One Monitor could do all three, but a probe of 7 groups and 28
sources costs many plain ones. Apart, they are probed less often and on fewer rows, and the main
Monitor's samples do not depend on the factors.
"""

import math
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn
from torch.utils.data import DataLoader

import gradgap
from gradgap._check.merging import merge_extra_runs
from gradgap._check.models.pipeline import Budget, Pipeline
from gradgap._check.readers.tables import Indices
from gradgap._check.splitting import Partition
from gradgap._errors import GradgapWarning
from gradgap._evidence import BLOCKS
from gradgap._results.implicit_bias import BlindSpot

_MAX_EXTRA_PROBES = 4
_EXTRA_SAMPLES_DIVISOR = 4


@dataclass(frozen=True, eq=False)
class Monitoring:
    """Makes gradgap's measurements on a model of ``pipeline``, and stores the run in ``out``."""

    pipeline: Pipeline
    partition: Partition
    budget: Budget
    seed: int
    out: Path

    @contextmanager
    def attach(self, model: nn.Module) -> Iterator[Callable[[], None]]:
        """Monitor the model within the block. It yields a function to call after each step."""
        with tempfile.TemporaryDirectory(prefix="extra-", dir=self.out) as extra_dir:
            with (
                self._extra_monitors(model, Path(extra_dir)) as step_extra_monitors,
                gradgap.Monitor(model, self.pipeline.loss_fn, **self._main_options()) as monitor,
            ):

                def step() -> None:
                    monitor.step()
                    step_extra_monitors()

                yield step
            merge_extra_runs(self.out, Path(extra_dir), self.partition)

    def blind_spot(self, model: nn.Module) -> BlindSpot | str:
        """Measure the trained model's blind spot, or return the reason why that failed."""
        try:
            with _without_warnings():
                return gradgap.implicit_bias.blind_spot(
                    model,
                    self.pipeline.loss_fn,
                    **self._data_sets(),
                    samples=min(self.budget.blind_spot_rows, self.budget.samples),
                    seed=self.seed,
                )
        except Exception as error:  # the rest of the check is still worth having
            return f"{type(error).__name__}: {error}"

    @property
    def _main_interval(self) -> int:
        return math.ceil(self.budget.steps / self.budget.probes)

    @property
    def _extra_interval(self) -> int:
        """A multiple of the main interval, so that each extra probe has a main one to join."""
        multiple = math.ceil(self.budget.probes / _MAX_EXTRA_PROBES)
        return min(multiple * self._main_interval, self.budget.steps)

    def _main_options(self) -> dict[str, Any]:
        return {
            **self._data_sets(),
            "samples": self.budget.samples,
            "every": self._main_interval,
            "seed": self.seed,
            "out": self.out,
        }

    def _extra_options(self, extra_dir: Path) -> list[dict[str, Any]]:
        """A single group or source needs no Monitor, since the main one measures the same rows."""
        common = self._main_options() | {
            "samples": max(self.budget.samples // _EXTRA_SAMPLES_DIVISOR, BLOCKS),
            "every": self._extra_interval,
            "resume_step": self._extra_interval,
            "layers": 0,
        }
        options = []
        if len(self.partition.groups) > 1:
            groups = self._named_data_sets(self.partition.groups)
            options.append(common | {"held_out": groups, "out": extra_dir / "groups"})
        if len(self.partition.sources) > 1:
            sources = self._named_data_sets(self.partition.sources)
            options.append(
                common | {"train": sources, "control": None, "out": extra_dir / "sources"}
            )
        return options

    @contextmanager
    def _extra_monitors(self, model: nn.Module, extra_dir: Path) -> Iterator[Callable[[], None]]:
        """Start them after their first interval, since at step 0 a step on any source helps.

        They do not warn, because the main Monitor says the same of the same data.
        """
        monitors: list[gradgap.Monitor] = []
        step_numbers = count(1)
        with ExitStack() as stack:

            def step() -> None:
                if monitors:
                    with _without_warnings():
                        for monitor in monitors:
                            monitor.step()
                elif next(step_numbers) == self._extra_interval:
                    with _without_warnings():
                        for options in self._extra_options(extra_dir):
                            monitor = gradgap.Monitor(model, self.pipeline.loss_fn, **options)
                            monitors.append(stack.enter_context(monitor))

            yield step
            with _without_warnings():
                stack.close()

    def _data_sets(self) -> dict[str, Any]:
        return {
            "train": self._data_set(self.partition.train),
            "held_out": self._data_set(self.partition.held_out),
            "control": self._data_set(self.partition.control),
        }

    def _data_set(self, rows: Indices) -> Any:
        return self._with_clusters(self._loader(rows), rows)

    def _named_data_sets(self, named_rows: Mapping[str, Indices]) -> Any:
        loaders = {name: self._loader(rows) for name, rows in named_rows.items()}
        # For all names at once, since a cluster may lie in several of them.
        return self._with_clusters(loaders, np.concatenate(list(named_rows.values())))

    def _loader(self, rows: Any) -> DataLoader[Any]:
        """The data set is the row numbers, and collating them makes the batch."""
        return DataLoader(rows, self.pipeline.max_batch_size, collate_fn=self.pipeline.batch)

    def _with_clusters(self, data: Any, rows: Indices) -> Any:
        ids = self.partition.clusters[rows]
        if len(np.unique(ids)) == len(ids):
            return data
        return gradgap.Clustered(data, ids)


def _without_warnings() -> AbstractContextManager[None]:
    return warnings.catch_warnings(action="ignore", category=GradgapWarning)
