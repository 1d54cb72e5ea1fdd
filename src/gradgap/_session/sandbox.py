"""Isolation for one model, loss and data, as often as it is needed."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import nn

from gradgap._datasets.rows import Examples, Rows
from gradgap._distributed.ranks import Ranks
from gradgap._distributed.shards import Shards
from gradgap._isolation.generators import owned_generators
from gradgap._isolation.isolation import Isolated, isolated
from gradgap._session.loss import LossKind
from gradgap._session.passes import Passes


class Sandbox:
    def __init__(
        self, model: nn.Module, loss_fn: Any, data: Iterable[Rows], *, metric: Any = None
    ) -> None:
        self._model, self._loss_fn, self._metric = model, loss_fn, metric
        self._parts = [part for rows in data for part in rows.parts]
        groups = [*self._parts, loss_fn, metric], model.modules()
        self._generators = [found for roots in groups for found in owned_generators(*roots)]
        self._kept_in_eval: set[nn.Module] = set()
        self.sums_on_host = False
        """Whether the device has no room for sums of gradients beside a batch."""

    def isolated(
        self, mode: str = "eval", shards: Shards | None = None, ranks: Ranks | None = None
    ) -> AbstractContextManager[Isolated]:
        """Modules that the user keeps in eval mode while training stay in it."""
        if self._model.training:
            self._kept_in_eval = {m for m in self._model.modules() if not m.training}
        examples = [part for part in self._parts if isinstance(part, Examples)]
        return isolated(
            self._model,
            shards=shards or Shards(self._model),
            ranks=ranks or Ranks(),
            in_training=lambda module: mode == "train" and module not in self._kept_in_eval,
            data=[value for part in examples for value in (part.dataset, part.collate)],
            functions=[self._loss_fn, self._metric],
            owned=self._generators,
        )

    @contextmanager
    def trial(
        self,
        mode: str,
        summed: bool,
        *,
        seed: int,
        shards: Shards | None = None,
        ranks: Ranks | None = None,
    ) -> Iterator[Passes]:
        """Passes in isolation, with every generator seeded before the first."""
        with self.isolated(mode, shards, ranks) as model:
            model.generators.seed_all(seed)
            yield Passes(
                model,
                self._loss_fn,
                seed=seed,
                kind=LossKind(summed=summed),
                sums_on_host=self.sums_on_host,
            )


class MaybeFrozen(Shards):
    """For work that needs no parameter's gradient, though isolation insists on a trainable one."""

    def parameters(self) -> list[nn.Parameter]:
        return [*super().parameters(), nn.Parameter(torch.zeros(()))]
