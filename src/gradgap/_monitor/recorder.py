"""What ``measure`` and ``Monitor`` share: they check the options, probe, and record the result."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from gradgap import _stats
from gradgap._datasets import read_data_sets
from gradgap._distributed import Ranks, Shards
from gradgap._errors import GradgapError, NotFinite, NotReady, describe, warn
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN
from gradgap._options import given_batch_size, one_of, require_loss_fn, whole_number
from gradgap._probe import OnProgress, Prober
from gradgap._report.progress import probe_progress
from gradgap._runs import Record
from gradgap._session import MODES, Session, find_difference, metric_name


@dataclass(frozen=True, kw_only=True)
class ProbeOptions:
    """The arguments that ``measure`` and ``Monitor`` have in common, as the user gave them."""

    model: Any
    loss_fn: Any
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


class Recorder:
    """Makes the record of each probe: its evidence, and the measurement that follows from that."""

    def __init__(self, options: ProbeOptions, ranks: Ranks) -> None:
        self._samples = whole_number("samples", options.samples, least=BLOCKS, word="all")
        batch_size = given_batch_size(options.batch_size)
        mode = one_of("mode", options.mode, *MODES)
        self._seed = whole_number("seed", options.seed, least=0)
        require_loss_fn(options.loss_fn)
        self._metric_name = metric_name(options.metric)

        given = {TRAIN: options.train, HELD_OUT: options.held_out, CONTROL: options.control}
        self.session = Session(
            options.model,
            options.loss_fn,
            read_data_sets(given, self._seed),
            metric=options.metric,
            batch_size=batch_size,
            mode=mode,
            ranks=ranks,
        )
        self.prober = Prober(
            self.session,
            samples=self._samples,
            seed=self._seed,
            layers=options.layers,
            optimizer=options.optimizer,
        )
        self.settings: dict[str, Any] = {
            "samples": self._samples or "all",
            "batch_size": self.session.memory.batch_size,
            "mode": mode,
            "seed": self._seed,
            "rows": self.prober.rows,
        }
        """What a run's header says of its probes."""
        if self.prober.optimizer is not None:
            self.settings["optimizer"] = self.prober.optimizer.name
        if options.layers is not None:
            self.settings["layers"] = self.prober.layering.option
        self._warned_of: set[str] = set()
        self._is_failing = False

    def prepare(self, step: int) -> None:
        """Make the checks that only the first probe needs, so that they are not timed with it."""
        # The probe itself will meet these errors again, and record them.
        with suppress(NotFinite, NotReady), self._progress("Checking the loss and data") as advance:
            self.prober.prepare(step, advance)

    def record(
        self, step: int, *, record_as_failed: tuple[type[Exception], ...], thorough: bool = False
    ) -> Record:
        """Probe. The exceptions in ``record_as_failed`` give a failed record; others are raised.

        A ``thorough`` probe scores more rows, to narrow the drop's interval.
        """
        prober = self.prober
        mode = self.session.mode
        try:
            with self._progress(f"Probing step {step:,}") as advance:
                evidence = prober.probe(step, thorough=thorough, on_progress=advance)
            measurement = _stats.measurement(evidence, step=step, mode=mode, notes=prober.notes)
        except record_as_failed as error:
            cause = str(error) if isinstance(error, GradgapError) else describe(error)
            failed = _stats.failed_measurement(
                cause, step=step, mode=mode, notes=prober.notes, rows=prober.rows
            )
            return Record(failed, None)
        return Record(measurement, evidence)

    def was_thorough(self, scored_rows: int) -> bool:
        """Return whether a probe that scored this many rows of a data set was a thorough one."""
        if self._samples is None:
            return False
        return scored_rows > self._samples + BLOCKS  # each block rounds up

    def check_same_settings(self, **more_settings: Any) -> str | None:
        """Disconnect the ranks unless they measure the same thing. Returns what differs."""
        ranks = self.session.ranks
        if ranks.size == 1:
            return None
        with ranks.synchronized():
            difference = self._different_settings(more_settings)
            difference = difference or find_difference(self.session, self._seed)
            difference = difference or self._different_optimizers()
        if difference is None:
            return None
        ranks.close()
        if ranks.sharded:
            raise GradgapError(
                f"The ranks have different {difference}, but a sharded model is probed by all of "
                "them as one. Give every rank the same options and the whole of each data set."
            )
        return difference

    def warn_of(self, record: Record) -> None:
        """Warn of each note once, and of the first in each stretch of failed probes."""
        measurement = record.measurement
        messages = list(measurement.notes)
        ranks = self.session.ranks
        if ranks.disconnect_reason and not ranks.sharded:
            messages.append(
                f"The ranks do not share gradgap's probes, since {ranks.disconnect_reason}. "
                "Each goes on alone."
            )
        for message in messages:
            if message not in self._warned_of:
                self._warned_of.add(message)
                warn(message)
        was_failing = self._is_failing
        self._is_failing = measurement.failure is not None
        if self._is_failing and not was_failing:
            warn(f"gradgap's probe at step {measurement.step:,} failed: {measurement.failure}")

    def _different_settings(self, more_settings: dict[str, Any]) -> str | None:
        loss_fn = self.session.loss_fn
        settings = self.settings | more_settings | self.prober.members.sizes
        settings["loss_fn"] = getattr(loss_fn, "__qualname__", type(loss_fn).__qualname__)
        settings["metric"] = self._metric_name
        first, *others = self.session.ranks.all_gather(settings)
        different = set()
        for other in others:
            different |= first.keys() ^ other.keys()
            different |= {name for name in first if first[name] != other.get(name)}
        return " and ".join(sorted(different)) or None

    def _different_optimizers(self) -> str | None:
        if self.prober.optimizer is None:
            return None
        checksum = self.prober.optimizer.checksum(Shards(self.session.model).parameters())
        return "optimizers" if len(set(self.session.ranks.all_gather(checksum))) > 1 else None

    @contextmanager
    def _progress(self, title: str) -> Iterator[OnProgress | None]:
        """Show progress on the first rank, if the work turns out to take seconds."""
        if not self.session.ranks.is_first:
            yield None
            return
        with probe_progress(f"gradgap: {title}") as advance:
            yield advance
