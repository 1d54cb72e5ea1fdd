"""``Monitor``: the probes of a whole training run."""

import os
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import Any, Literal, Self

from torch import nn
from torch.optim import Optimizer

from gradgap._errors import GradgapError, NotFinite, NotReady
from gradgap._isolation import uncompiled
from gradgap._monitor.log import Log
from gradgap._monitor.recorder import ProbeOptions, Recorder
from gradgap._monitor.schedule import Schedule
from gradgap._options import whole_number
from gradgap._probe import Layers
from gradgap._results import Measurement
from gradgap._runs import Run
from gradgap._session import LossFn, Metric, connect_ranks


class Monitor:
    """Probes a model while it trains: before the first update, on a schedule, and at the end.

    Bad input raises here, before training starts. After that, a probe that cannot be made is
    recorded as failed, and training goes on. On several processes, make it on every rank and call
    it alike: the ranks share each probe and get the same results, and one of them writes.

    Args:
        model, loss_fn, train, held_out, control, metric, samples, batch_size, layers, optimizer,
            mode, seed: as for ``measure``, but with 256 samples by default.
        every: optimizer steps between probes. ``"auto"`` spaces them so that they add 4% to the
            time of training. The first and the last probe come on top of that.
        out: a folder for the run. It may hold other files, but no other run.
        resume_step: the optimizer steps already taken. The run in ``out`` goes on from there, and
            its later probes are superseded. If ``out`` holds no run, one begins at that step.
            0 starts over, with any data and settings.

    >>> import torch
    >>> model, x = nn.Linear(1, 1), torch.linspace(1, 2, 20)[:, None]
    >>> optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    >>> def loss_fn(model, batch):
    ...     return ((model(batch[0]) - batch[1]) ** 2).mean()
    >>> with Monitor(model, loss_fn, train=(x, x), held_out=(-x, x), every=2) as monitor:
    ...     for _ in range(5):
    ...         optimizer.zero_grad()
    ...         loss_fn(model, (x, x)).backward()
    ...         optimizer.step()
    ...         latest = monitor.step()
    >>> [probe.step for probe in monitor.run.probes]
    [0, 2, 4, 5]
    """

    def __init__(
        self,
        model: nn.Module,
        loss_fn: LossFn,
        *,
        train: Any,
        held_out: Any,
        control: Any = None,
        metric: Metric | None = None,
        samples: int | Literal["all"] = 256,
        batch_size: int | None = None,
        layers: Layers = None,
        optimizer: Optimizer | None = None,
        mode: Literal["auto", "eval", "train"] = "auto",
        seed: int = 0,
        every: int | Literal["auto"] = "auto",
        out: str | os.PathLike[str] | None = None,
        resume_step: int | None = None,
    ) -> None:
        options = ProbeOptions(
            model=model,
            loss_fn=loss_fn,
            train=train,
            held_out=held_out,
            control=control,
            metric=metric,
            samples=samples,
            batch_size=batch_size,
            layers=layers,
            optimizer=optimizer,
            mode=mode,
            seed=seed,
        )
        ranks = connect_ranks(model, "Monitor")
        self._ranks = ranks
        self._may_connect_late = ranks.timed_out
        self._closed = False
        with ExitStack() as on_error:
            on_error.callback(ranks.release)
            on_error.callback(ranks.close)
            with ranks.synchronized():
                self._every = whole_number("every", every, least=1, word="auto")
                if resume_step is not None:
                    resume_step = whole_number("resume_step", resume_step, least=0)
                self._step = resume_step or 0
                self._schedule = Schedule(self._every, ranks)
                self._log = Log(out, ranks, resume_step=resume_step)
                self._recorder = Recorder(replace(options, mode=self._log.mode(mode)), ranks)
            self._probe_first()
            on_error.pop_all()

    @property
    def run(self) -> Run:
        """The probes so far. Equal to what ``gradgap.load(out)`` gives."""
        return self._log.run

    @uncompiled
    def step(self, *, taken: int = 1) -> Measurement | None:
        """Call after each optimizer step. Returns the measurement if it probed, else ``None``.

        ``taken`` is the number of optimizer steps since the last call, if that is more than one.
        """
        if self._closed:
            raise GradgapError(
                "This Monitor is closed. Call step() inside its `with` block, or before close()."
            )
        whole_number("taken", taken, least=1)
        self._step += int(taken)
        if self._may_connect_late:
            self._connect_late()
        if not self._schedule.is_due(self._step, taken):
            return None
        return self._probe()

    def close(self) -> None:
        """Probe the final weights and close the run. This probe scores more rows for the drop."""
        self._close(probe=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # After a crash or Ctrl-C, the user wants out, and the model may be half updated.
        self._close(probe=kind is None)

    def _probe_first(self) -> None:
        """Probe before training, even if the schedule does not ask for it, to find bad input."""
        log = self._log
        recorder = self._recorder
        difference = self._check_same_settings()
        log.open(recorder.settings | {"every": self._every or "auto"}, self._step, difference)
        with self._ranks.synchronized():
            is_scheduled = log.last_step is None or self._schedule.includes(self._step)
            is_kept = any(self._ranks.all_gather(log.repeats_step or is_scheduled))

        recorder.prepare(self._step)
        # A thorough probe scores more rows for the drop. A resumed run's first probe is thorough if
        # the stored one that it replaces was.
        thorough = recorder.was_thorough(log.scored_rows)
        with self._schedule.probing():
            first = recorder.record(
                self._step, record_as_failed=(NotFinite, NotReady), thorough=thorough
            )
        # The folder is created only now, so that bad input leaves none to block the next attempt.
        log.start(first)
        if is_kept:
            log.add(first)
            recorder.warn_of(first)

    def _check_same_settings(self) -> str | None:
        return self._recorder.check_same_settings(every=self._every, resume_step=self._step)

    def _connect_late(self) -> None:
        """Try once more to connect the ranks, now that a training step has lined them all up."""
        self._may_connect_late = False
        if self._ranks.disconnect_reason is not None:
            return
        self._ranks.connect("Monitor.step")
        try:
            difference = self._check_same_settings()
        except GradgapError:  # the probes will say what is wrong
            self._ranks.close()
        else:
            if difference is not None:
                self._log.go_on_alone(difference)

    @uncompiled
    def _close(self, *, probe: bool) -> None:
        if self._closed:
            return
        self._closed = True
        with ExitStack() as at_end:
            # Closing waits for the other ranks, so the folder is complete for whichever reads it.
            at_end.callback(self._ranks.close if probe else self._ranks.abort)
            at_end.callback(self._log.close)
            if probe:
                self._probe_last()

    def _probe_last(self) -> None:
        """End with a thorough probe, whether or not the schedule has just probed these weights."""
        if self._log.last_step != self._step or not self._recorder.prober.draws_every_row:
            self._probe(thorough=True)

    def _probe(self, *, thorough: bool = False) -> Measurement:
        self._ranks.check_same_step(f"the probe at step {self._step:,}")
        with self._schedule.probing():
            record = self._recorder.record(
                self._step, record_as_failed=(Exception,), thorough=thorough
            )
            # A failed probe does not replace an earlier one of the same weights.
            if record.evidence is not None or self._log.last_step != self._step:
                self._log.add(record)
            self._recorder.warn_of(record)
        return record.measurement
