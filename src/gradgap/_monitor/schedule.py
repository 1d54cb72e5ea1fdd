"""When a Monitor probes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from gradgap._probe import Ranks

_OVERHEAD = 0.04
"""What ``every="auto"`` aims at. It leaves room for a probe that is slower than the last one."""


class Schedule:
    """Every so many steps or, with ``None``, as soon as training has paid for the last probe."""

    def __init__(self, every: int | None, ranks: Ranks | None = None) -> None:
        self._every, self._ranks = every, ranks or Ranks()
        self._start = self._cost = 0.0
        self._since: float | None = None
        self._steps = self._next_look = 0
        """Counted from the last probe."""

    def includes(self, step: int) -> bool:
        """Whether a run that begins here begins with a probe."""
        return self._every is None or step % self._every == 0

    def due(self, step: int, taken: int = 1) -> bool:
        """Call once for each ``taken`` steps, which end at ``step``."""
        if self._every is not None:
            return step % self._every < taken
        # The clock starts at the first step: what came before it may not have been training.
        if self._since is None:
            self._since = perf_counter()
        self._steps += taken
        if self._steps < self._next_look:
            return False
        # The ranks' clocks differ, so they compare them. The least cost has no waiting in it.
        clocks = self._ranks.check_same_step(
            f"step {step:,}", [perf_counter() - self._since, self._cost]
        )
        trained, cost = map(min, zip(*clocks, strict=True))
        if len(clocks) > 1 and trained:
            # Comparing makes them wait for each other. So not again before the probe should be
            # due, or the steps have doubled.
            self._next_look = math.ceil(self._steps * min(2, cost / _OVERHEAD / trained))
        return bool(trained * _OVERHEAD >= cost)

    @contextmanager
    def probing(self) -> Iterator[None]:
        self.restart()
        yield
        end = perf_counter()
        self._cost, self._steps, self._next_look = end - self._start, 0, 0
        if self._since is not None:
            self._since = end

    def restart(self) -> None:
        """What the probe has cost so far will not be repeated, so training need not pay for it."""
        self._start = perf_counter()
