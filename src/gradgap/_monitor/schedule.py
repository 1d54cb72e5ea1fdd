"""When a Monitor probes."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

_OVERHEAD = 0.04
"""What ``every="auto"`` aims at. It leaves room for a probe that is slower than the last one."""


class Schedule:
    """Every so many steps or, with ``None``, as soon as training has paid for the last probe."""

    def __init__(self, every: int | None) -> None:
        self._every = every
        self._cost = 0.0
        self._since: float | None = None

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
        return (perf_counter() - self._since) * _OVERHEAD >= self._cost

    @contextmanager
    def probing(self) -> Iterator[None]:
        start = perf_counter()
        yield
        end = perf_counter()
        self._cost = end - start
        if self._since is not None:
            self._since = end
