"""Probes the trained model once, for the paper's quantities, and measures its blind spot."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

import gradgap
from gradgap._check.combinations import name_combinations
from gradgap._check.models.pipeline import Budget
from gradgap._check.parts import Parts
from gradgap._check.readers.fields import Levels
from gradgap._check.readers.tables import Indices
from gradgap._check.training import Trained
from gradgap._errors import GradgapWarning
from gradgap._results.implicit_bias import BlindSpot
from gradgap._session import Metric


@dataclass(frozen=True, eq=False)
class DataSets:
    """Makes the data sets that gradgap takes, from rows of the user's data."""

    trained: Trained
    parts: Parts

    def of_parts(self, train_batch_size: int | None = None) -> dict[str, Any]:
        parts = self.parts
        return {
            "train": self._clustered(self._loader(parts.train, train_batch_size), parts.train),
            "held_out": self._clustered(self._loader(parts.held_out), parts.held_out),
            "control": self._clustered(self._loader(parts.control), parts.control),
        }

    def of_members(self, members: Mapping[str, Indices]) -> Any:
        loaders = {name: self._loader(rows) for name, rows in members.items()}
        # For all names at once, since a cluster may lie in several of them.
        return self._clustered(loaders, np.concatenate(list(members.values())))

    def _loader(self, rows: Any, batch_size: int | None = None) -> DataLoader[Any]:
        """The data set is the row numbers, and collating them makes the batch."""
        pipeline = self.trained.pipeline
        return DataLoader(rows, batch_size or pipeline.max_batch_size, collate_fn=pipeline.batch)

    def _clustered(self, data: Any, rows: Indices) -> Any:
        if self.parts.cluster_count(rows) == len(rows):
            return data
        return gradgap.Clustered(data, self.parts.clusters[rows])


def store_probe(
    data_sets: DataSets,
    factors: Mapping[str, Levels],
    metric: Metric,
    budget: Budget,
    seed: int,
    out: Path,
) -> tuple[str, ...]:
    """Store a run of one probe, with a group or source per combination. Return notes on those."""
    parts, trained = data_sets.parts, data_sets.trained
    data = data_sets.of_parts()
    notes: list[str] = []
    for name, rows, noun in [
        ("held_out", parts.held_out, "groups"),
        ("train", parts.train, "sources"),
    ]:
        named = name_combinations(factors, rows, parts.clusters, noun)
        notes += named.notes
        if named.rows:
            data[name] = data_sets.of_members(named.rows)
    with warnings.catch_warnings(action="ignore", category=GradgapWarning):  # they are notes too
        options: dict[str, Any] = {
            "metric": metric,
            "samples": budget.samples,
            "seed": seed,
            "out": out,
        }
        gradgap.measure(trained.model, trained.pipeline.loss_fn, **data | options)
    return tuple(notes)


def blind_spot(data_sets: DataSets, budget: Budget, seed: int) -> BlindSpot | str:
    """Measure the model's blind spot, or return the reason why that failed."""
    trained = data_sets.trained
    try:
        with warnings.catch_warnings(action="ignore", category=GradgapWarning):
            return gradgap.implicit_bias.blind_spot(
                trained.model,
                trained.pipeline.loss_fn,
                **data_sets.of_parts(),
                samples=min(budget.blind_spot_rows, budget.samples),
                seed=seed,
            )
    except Exception as error:  # the rest of the check is still worth having
        return f"{type(error).__name__}: {error}"
