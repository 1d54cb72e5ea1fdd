"""What the callbacks share: a Monitor that keeps to a trainer's own count of optimizer steps."""

from collections.abc import Callable, Mapping
from typing import Any

from gradgap import GradgapError, Measurement, Monitor, Run

AUTO = "auto"

_HEADLINE = ("drop", "cosine", "control_cosine", "gap", "p_value", "systematic", "failed")


def headline(probe: Measurement) -> dict[str, float]:
    """The numbers for a trainer's loggers."""
    scalars = probe.scalars()
    return {f"gradgap/{name}": scalars[name] for name in _HEADLINE if name in scalars}


def named_like(metric: Any, wrapper: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """A wrapper of the user's metric, which results then call by the metric's name."""
    inner = getattr(metric, "func", metric)
    wrapper.__name__ = getattr(inner, "__name__", type(inner).__name__)
    return wrapper


class Follower:
    """Holds a callback's options until training starts, and its Monitor from then on.

    Each method returns the probe that it recorded, if any, for the callback to log.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        self._monitor: Monitor | None = None
        self._step, self._open = 0, False

    @property
    def run(self) -> Run:
        if self._monitor is None:
            raise GradgapError(
                "This callback has no run yet, since training has not started in this process. "
                "Give it to the trainer and train first, or open its folder with gradgap.load."
            )
        return self._monitor.run

    def start(
        self, model: Any, loss_fn: Callable[[Any, Any], Any], *, step: int, **found: Any
    ) -> Measurement | None:
        """``found`` are the options that the callback has worked out, such as ``train``."""
        self.abandon()
        options = self.options | found
        # The trainer knows the step. The user's resume_step only allows a restart from step 0.
        if step or options.get("resume_step") is not None:
            options["resume_step"] = step
        self._monitor = Monitor(model, loss_fn, **options)
        self._step, self._open = step, True
        return self._latest()

    def advance(self, step: int) -> Measurement | None:
        """May be called after every batch: it does nothing until the count has moved."""
        if self._monitor is None or not self._open or step <= self._step:
            return None
        taken, self._step = step - self._step, step
        return self._monitor.step(taken=taken)

    def finish(self) -> Measurement | None:
        if self._monitor is None or not self._open:
            return None
        self._open, probed = False, self._latest() is not None
        self._monitor.close()
        return None if probed else self._latest()

    def abandon(self) -> None:
        """Close the run without a last probe, as after an exception."""
        if self._monitor is not None and self._open:
            self._open = False
            self._monitor.__exit__(Exception, None, None)

    def _latest(self) -> Measurement | None:
        probes = self.run.probes
        return probes[-1] if probes and probes[-1].step == self._step else None
