"""A whole training run."""

import os
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Literal, Self

from torch import nn
from torch.optim import Optimizer

from gradgap._errors import GradgapError
from gradgap._monitor.instrument import Instrument
from gradgap._monitor.log import Log
from gradgap._monitor.schedule import Schedule
from gradgap._options import whole_number
from gradgap._probe import Layers, LossFn, Metric, NotFinite, NotReady, ranks_of, uncompiled
from gradgap._results import Measurement
from gradgap._runs import Run


class Monitor:
    """Probes a model while it trains: before the first update, on a schedule, and at the end.

    Bad input raises here, before training starts. After that, a probe that cannot be made is
    recorded as failed, and training goes on. On several processes, make it on every rank and call
    it alike: the ranks share each probe and get the same results, and one of them writes.

    Args:
        model, loss_fn, train, held_out, control, metric, samples, batch_size, layers, optimizer,
            mode, seed: as for ``measure``, but with 256 samples by default.
        every: optimizer steps between probes. ``"auto"`` holds the added time under 5%.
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
        ranks = self._ranks = ranks_of(model, "Monitor")
        self._late, self._closed = ranks.timed_out, False
        with ExitStack() as on_error:
            on_error.callback(ranks.release)
            on_error.callback(ranks.close)
            with ranks.synchronized():
                self._every = whole_number("every", every, least=1, word="auto")
                resuming = resume_step is not None
                start = whole_number("resume_step", resume_step, least=0) if resuming else 0
                self._step, self._schedule = start, Schedule(self._every, ranks)
                self._log = Log(out, ranks, resume_step=start if resuming else None)
                self._instrument = Instrument(
                    model,
                    loss_fn,
                    train=train,
                    held_out=held_out,
                    control=control,
                    metric=metric,
                    samples=samples,
                    batch_size=batch_size,
                    layers=layers,
                    optimizer=optimizer,
                    mode=self._log.mode(mode),
                    seed=seed,
                    ranks=ranks,
                )
            self._begin()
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
        if self._late:
            self._meet_again()
        return self._probe() if self._schedule.due(self._step, taken) else None

    def close(self) -> None:
        """Probe the final weights, on enough rows for the run's headline, and close its log."""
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

    def _begin(self) -> None:
        difference = self._confer()
        with self._ranks.synchronized():
            self._log.choose_writer()
            if difference:
                self._log.stand_alone(difference)
            settings = self._instrument.settings | {"every": self._every or "auto"}
            stored = self._log.recall(settings, self._step)
            wanted = stored or self._log.last_step is None or self._schedule.includes(self._step)
            wanted = any(self._ranks.all_gather(wanted))
        # Even if it is not wanted, since it finds bad input.
        with self._schedule.probing():
            first = self._instrument.record(
                self._step,
                survive=(NotFinite, NotReady),
                checked=self._schedule.restart,
                thorough=self._instrument.was_thorough(self._log.scored),  # as the one it replaces
            )
        # Only now, so that bad input leaves no folder behind to block the next attempt.
        with self._ranks.synchronized():
            self._log.start(first)
        if wanted:
            self._log.add(first)
            self._instrument.announce(first)

    def _confer(self) -> str | None:
        return self._instrument.confer(every=self._every, resume_step=self._step)

    def _meet_again(self) -> None:
        """A rank may only have been slow to start. A training step has lined them all up."""
        self._late = False
        if self._ranks.disconnect_reason is None:
            self._ranks.connect("Monitor.step")
            try:
                if difference := self._confer():
                    self._log.stand_alone(difference)
            except GradgapError:  # the probes will say what is wrong
                self._ranks.close()

    @uncompiled
    def _close(self, *, probe: bool) -> None:
        if self._closed:
            return
        self._closed = True
        with ExitStack() as finally_:
            # Parting waits for the others, so the folder is complete on whichever rank reads it.
            finally_.callback(self._ranks.close if probe else self._ranks.abort)
            finally_.callback(self._log.close)
            if probe:
                self._probe_last()

    def _probe_last(self) -> None:
        """The same whether or not the schedule has just probed these weights."""
        if self._log.last_step != self._step:
            self._probe(thorough=True)
        elif not self._instrument.always_thorough:
            self._probe(thorough=True, repeated=True)

    def _probe(self, *, thorough: bool = False, repeated: bool = False) -> Measurement:
        self._ranks.check_same_step(f"the probe at step {self._step:,}")
        with self._schedule.probing():
            record = self._instrument.record(self._step, survive=(Exception,), thorough=thorough)
            if not (repeated and record.evidence is None):  # else the earlier one is worth more
                self._log.add(record)
            self._instrument.announce(record)
        return record.measurement
