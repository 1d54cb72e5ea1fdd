"""What the callbacks of all trainers share."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import gradgap
from gradgap import Diagnosis, GradgapError, Measurement, Monitor, Run

BatchFunction = Callable[[Any, Any], Any]
"""A ``loss_fn`` or a ``metric``, which takes the model and a batch."""

_LOGGED_SCALARS = ("cosine", "control_cosine", "gap", "p_value", "systematic", "failed")


@dataclass(frozen=True, kw_only=True)
class MonitorOptions:
    """The keyword arguments of ``Monitor``, which also checks them."""

    train: Any
    held_out: Any
    control: Any
    metric: Any
    samples: Any
    batch_size: Any
    layers: Any
    optimizer: Any
    mode: Any
    seed: Any
    every: Any
    out: str | os.PathLike[str] | None
    resume_step: int | None

    @property
    def uses_trainers_optimizer(self) -> bool:
        return isinstance(self.optimizer, str) and self.optimizer == "auto"

    def for_diagnosis(self, **data: Any) -> "MonitorOptions":
        """Return the options with those of ``held_out``, ``control`` and ``metric`` that are given.

        The twins take after the trainer's optimizer, even if the probes did not follow it.
        """
        given = {name: value for name, value in data.items() if value is not None}
        optimizer = "auto" if self.optimizer is None else self.optimizer
        return replace(self, optimizer=optimizer, **given)


def diagnose_with(
    model: Any,
    loss_fn: BatchFunction,
    options: MonitorOptions,
    *,
    seed: int | None,
    **more_options: Any,
) -> Diagnosis:
    """Call ``diagnose`` with what a callback knows. ``seed`` is by default the callback's."""
    return gradgap.diagnose(
        model,
        loss_fn,
        train=options.train,
        held_out=options.held_out,
        control=options.control,
        metric=options.metric,
        optimizer=options.optimizer,
        batch_size=options.batch_size,
        seed=options.seed if seed is None else seed,
        **more_options,
    )


def not_trained(method: str) -> GradgapError:
    """Return the error for a callback that is asked for a diagnosis too early."""
    return GradgapError(
        f"This callback has seen no training in this process. Call {method} first or, for a "
        "checkpoint or after ddp_spawn, pass the model to gradgap.diagnose."
    )


class TrainerMonitor:
    """A ``Monitor`` that is made when training starts, and follows the trainer's count of steps.

    Each method returns the probe that it has recorded, if any, for the callback to log.
    """

    def __init__(self) -> None:
        self._monitor: Monitor | None = None
        self._is_open = False
        self._step = 0

    @property
    def run(self) -> Run:
        if self._monitor is None:
            raise GradgapError(
                "This callback has no run yet, since training has not started in this process. "
                "Give it to the trainer and train first, or open its folder with gradgap.load."
            )
        return self._monitor.run

    def start(
        self, model: Any, loss_fn: BatchFunction, options: MonitorOptions, *, step: int
    ) -> Measurement | None:
        """Start to monitor a model that has been trained for ``step`` optimizer steps."""
        self.abort()
        # The trainer knows the step. The user's resume_step only allows a restart from step 0.
        if step > 0 or options.resume_step is not None:
            options = replace(options, resume_step=step)
        self._monitor = Monitor(model, loss_fn, **vars(options))
        self._is_open = True
        self._step = step
        return self._probe_of_this_step()

    def advance(self, step: int) -> Measurement | None:
        """Move on to ``step``. A step that is not new is ignored, as after an accumulated batch."""
        if self._monitor is None or not self._is_open or step <= self._step:
            return None
        taken = step - self._step
        self._step = step
        return self._monitor.step(taken=taken)

    def finish(self) -> Measurement | None:
        """Close the run. Returns its last probe, unless one of this step was returned before."""
        if self._monitor is None or not self._is_open:
            return None
        self._is_open = False
        was_probed = self._probe_of_this_step() is not None
        self._monitor.close()
        if was_probed:
            return None
        return self._probe_of_this_step()

    def abort(self) -> None:
        """Close the run without a last probe, as after an exception."""
        if self._monitor is not None and self._is_open:
            self._is_open = False
            self._monitor.__exit__(Exception, None, None)

    def _probe_of_this_step(self) -> Measurement | None:
        probes = self.run.probes
        if probes and probes[-1].step == self._step:
            return probes[-1]
        return None


def scalars_to_log(probe: Measurement) -> dict[str, float]:
    """Return the main numbers of a probe, which go to a trainer's loggers."""
    return {f"gradgap/{name}": value for name, value in probe.scalars().items() if _is_main(name)}


def _is_main(name: str) -> bool:
    if name.startswith(("groups/", "sources/")):
        return not name.endswith(("_low", "_high"))
    return name in _LOGGED_SCALARS or name.startswith(("drop", "loss_", "metric_"))


def named_like(metric: Any, wrapper: BatchFunction) -> BatchFunction:
    """Give a wrapper the name of the user's metric, which is the name that results show."""
    function = getattr(metric, "func", metric)  # it may be a functools.partial
    wrapper.__name__ = getattr(function, "__name__", type(function).__name__)
    return wrapper


@contextmanager
def patched(owner: Any, **values: Any) -> Iterator[None]:
    """Set attributes of one object for the length of a block, without calling its setters."""
    attributes = vars(owner)
    originals = {name: attributes[name] for name in values if name in attributes}
    try:
        attributes.update(values)
        yield
    finally:
        for name in values.keys() - originals.keys():
            attributes.pop(name, None)
        attributes.update(originals)


def do_nothing(*args: Any, **kwargs: Any) -> None:
    """Stands in for a method of the trainer that a probe must not run, such as ``log``."""
