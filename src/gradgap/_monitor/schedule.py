"""Decides at which steps a Monitor probes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from gradgap._distributed import Ranks

_OVERHEAD = 0.04
"""The time that ``every="auto"`` lets probes take, as a share of the training time.

It is below the documented 5%, since a probe may be slower than the last one.
"""


class Schedule:
    """Decides when a probe is due: every ``every`` steps or, if that is ``None``, by the clock.

    By the clock, a probe is due once the last one's duration is at most ``_OVERHEAD`` of the time
    spent training since.
    """

    def __init__(self, every: int | None, ranks: Ranks | None = None) -> None:
        self._every = every
        self._ranks = ranks or Ranks()
        self._probe_seconds = 0.0
        self._training_since: float | None = None
        self._steps_since_probe = 0
        self._steps_at_next_check = 0

    def includes(self, step: int) -> bool:
        """Return whether a run that begins at this step begins with a probe."""
        return self._every is None or step % self._every == 0

    def is_due(self, step: int, taken: int = 1) -> bool:
        """Return whether to probe now. Call it once per ``taken`` steps, ending at ``step``."""
        if self._every is not None:
            return step % self._every < taken
        # The clock starts at the first step: what came before it may not have been training.
        if self._training_since is None:
            self._training_since = perf_counter()
        self._steps_since_probe += taken
        if self._steps_since_probe < self._steps_at_next_check:
            return False

        # All ranks must decide alike, so they exchange their timings and use the shortest. The
        # shortest probe time includes the least waiting for other ranks.
        own_clock = [perf_counter() - self._training_since, self._probe_seconds]
        clocks = self._ranks.check_same_step(f"step {step:,}", own_clock)
        training_seconds, probe_seconds = map(min, zip(*clocks, strict=True))
        if len(clocks) > 1 and training_seconds:
            # The exchange makes the ranks wait for each other, so skip it until the probe should
            # be due or the steps since the last probe have doubled, whichever comes first.
            growth = min(2, probe_seconds / _OVERHEAD / training_seconds)
            self._steps_at_next_check = math.ceil(self._steps_since_probe * growth)
        return bool(training_seconds * _OVERHEAD >= probe_seconds)

    @contextmanager
    def probing(self) -> Iterator[None]:
        """Time the probe in this block. The longer it takes, the later the next one is due."""
        start = perf_counter()
        yield
        end = perf_counter()
        self._probe_seconds = end - start
        self._steps_since_probe = 0
        self._steps_at_next_check = 0
        if self._training_since is not None:
            self._training_since = end
