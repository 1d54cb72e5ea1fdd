"""A whole training run."""

import os
from dataclasses import replace
from types import TracebackType
from typing import Any, Literal, Self

from torch import nn
from torch.optim import Optimizer

from gradgap._errors import GradgapError
from gradgap._monitor.instrument import Instrument
from gradgap._monitor.options import whole_number
from gradgap._monitor.schedule import Schedule
from gradgap._probe import LossFn, NotFinite, NotReady
from gradgap._results import Measurement
from gradgap._runs import History, Record, Run, Writer, history, new_header, run_folder


class Monitor:
    """Probes a model while it trains: before the first update, on a schedule, and at the end.

    Bad input raises here, before training starts. After that, a probe that cannot be made is
    recorded as failed, and training goes on.

    Args:
        model, loss_fn, train, held_out, control, samples, batch_size, optimizer, mode, seed: as
            for ``measure``, but with 256 samples by default.
        every: optimizer steps between probes. ``"auto"`` holds the added time under 5%.
        out: a folder for the run. It may hold other files, but no other run.
        resume_step: the optimizer steps already taken. The run in ``out`` goes on from there, and
            its later probes are superseded. If ``out`` holds no run, one begins at that step.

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
        samples: int | Literal["all"] = 256,
        batch_size: int | None = None,
        optimizer: Optimizer | None = None,
        mode: Literal["eval", "train"] = "eval",
        seed: int = 0,
        every: int | Literal["auto"] = "auto",
        out: str | os.PathLike[str] | None = None,
        resume_step: int | None = None,
    ) -> None:
        steps = whole_number("every", every, least=1, word="auto")
        self._schedule = Schedule(steps)
        resuming = resume_step is not None
        self._step = whole_number("resume_step", resume_step if resuming else 0, least=0) or 0
        self._writer = None if out is None else Writer(run_folder(out), resuming=resuming)
        self._instrument = Instrument(
            model,
            loss_fn,
            train=train,
            held_out=held_out,
            control=control,
            samples=samples,
            batch_size=batch_size,
            optimizer=optimizer,
            mode=mode,
            seed=seed,
        )
        past = History(new_header(self._instrument.settings | {"every": steps or "auto"}))
        if self._writer is not None and resuming:
            past = history(self._writer.folder, past.header, self._step)
        self._header, self._records = past.header, list(past.kept)
        self._run: Run | None = None
        self._closed = False
        with self._schedule.probing():
            first = self._instrument.record(self._step, survive=(NotFinite, NotReady))
        stored = any(record.measurement.step == self._step for record in past.superseded)
        lost = [record for record in past.superseded if record.measurement != first.measurement]
        # Only now, so that bad input leaves no folder behind to block the next attempt.
        if self._writer is not None:
            self._writer.start(replace(past, superseded=tuple(lost)))
        if stored or not past.kept or self._schedule.includes(self._step):
            self._keep(first)

    @property
    def run(self) -> Run:
        """The probes so far. Equal to what ``gradgap.load(out)`` gives."""
        if self._run is None:
            folder = None if self._writer is None else self._writer.folder
            self._run = Run(self._header, self._records, folder)
        return self._run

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
        return self._probe() if self._schedule.due(self._step, taken) else None

    def close(self) -> None:
        """Probe the final weights, unless the last step did, and close the run's log."""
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

    def _close(self, *, probe: bool) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            if probe and self._records[-1].measurement.step != self._step:
                self._probe()
        finally:
            if self._writer is not None:
                self._writer.close()

    def _probe(self) -> Measurement:
        with self._schedule.probing():
            record = self._instrument.record(self._step, survive=(Exception,))
            self._keep(record)
        return record.measurement

    def _keep(self, record: Record) -> None:
        self._records.append(record)
        self._run = None
        if self._writer is not None:
            self._writer.append(record)
        self._instrument.announce(record)
