"""The Monitors of a model's first training: one for the run, and one each for groups and sources.

One Monitor could do all three, but a probe of 7 groups and 28 sources costs dozens of plain ones.
Apart, they are probed less often, and the run's own draws do not depend on the factors.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn
from torch.utils.data import DataLoader

import gradgap
from gradgap._check.models.learner import Budget, Learner
from gradgap._check.models.parts import Parts
from gradgap._datasets.rows import Indices
from gradgap._errors import GradgapWarning
from gradgap._evidence import BLOCKS
from gradgap._results.implicit_bias import BlindSpot
from gradgap._training.objectives import LossFn

_PROBES = 4
"""The most for groups and sources. None is at step 0, where a step on any source helps."""
_FEWER_SAMPLES = 4


def whole(learner: Learner, parts: Parts, budget: Budget, seed: int, out: Path) -> dict[str, Any]:
    """The options of the run's Monitor."""
    names = ("train", "held_out", "control")
    sets = {name: _data(learner, parts, getattr(parts, name)) for name in names}
    every = math.ceil(budget.steps / budget.probes)
    return {**sets, "samples": budget.samples, "every": every, "seed": seed, "out": out}


def named(
    learner: Learner, parts: Parts, budget: Budget, seed: int, aside: Path
) -> list[dict[str, Any]]:
    """Those of the others, which probe only at steps where the run's does. One name needs none."""
    shared = whole(learner, parts, budget, seed, aside)
    every = min(shared["every"] * math.ceil(budget.probes / _PROBES), budget.steps)
    samples = max(budget.samples // _FEWER_SAMPLES, BLOCKS)
    shared |= {"every": every, "resume_step": every, "samples": samples, "layers": 0}
    found = []
    if len(parts.groups) > 1:
        groups = _data(learner, parts, parts.groups)
        found.append(shared | {"held_out": groups, "out": aside / "groups"})
    if len(parts.sources) > 1:
        sources = _data(learner, parts, parts.sources)
        found.append(shared | {"train": sources, "control": None, "out": aside / "sources"})
    return found


@contextmanager
def quietly(
    model: nn.Module, loss_fn: LossFn, options: Sequence[Mapping[str, Any]]
) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each step. It starts each Monitor at its ``resume_step``.

    They do not warn, since the run's own Monitor says the same of the same data.
    """
    monitors: list[gradgap.Monitor] = []
    taken = count(1)

    def step() -> None:
        now = next(taken)
        with _silence():
            for monitor in monitors:
                monitor.step()
            for each in options:
                if each["resume_step"] == now:
                    monitors.append(stack.enter_context(gradgap.Monitor(model, loss_fn, **each)))

    with ExitStack() as stack:
        yield step if options else lambda: None
        with _silence():
            stack.close()


def blind_spot(
    learner: Learner, model: nn.Module, parts: Parts, budget: Budget, seed: int
) -> BlindSpot | str:
    """The trained model's, or why it could not be measured, which must not cost the check."""
    try:
        with _silence():
            return gradgap.implicit_bias.blind_spot(
                model,
                learner.loss_fn,
                train=_data(learner, parts, parts.train),
                held_out=_data(learner, parts, parts.held_out),
                control=_data(learner, parts, parts.control),
                samples=min(budget.spanning, budget.samples),
                seed=seed,
            )
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _silence() -> AbstractContextManager[None]:
    return warnings.catch_warnings(action="ignore", category=GradgapWarning)


def _data(learner: Learner, parts: Parts, rows: Indices | Mapping[str, Indices]) -> Any:
    def loader(some: Any) -> DataLoader[Any]:
        return DataLoader(some, learner.widest_batch, collate_fn=learner.batch)

    if isinstance(rows, Mapping):
        data: Any = {name: loader(some) for name, some in rows.items()}
        rows = np.concatenate(list(rows.values()))
    else:
        data = loader(rows)
    # For all names at once, since a cluster may lie in several of them.
    ids = parts.clusters[rows]
    return data if len(np.unique(ids)) == len(ids) else gradgap.Clustered(data, ids)
