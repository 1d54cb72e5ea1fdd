"""What ``measure`` and ``Monitor`` share: checked options in, a record per probe out."""

from collections.abc import Callable
from typing import Any

from gradgap import _stats
from gradgap._errors import GradgapError, describe, warn
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN
from gradgap._options import given_batch_size, one_of, whole_number
from gradgap._probe import MODES, LossFn, Prober, Ranks
from gradgap._runs import Record


class Instrument:
    def __init__(
        self,
        model: Any,
        loss_fn: LossFn,
        *,
        train: Any,
        held_out: Any,
        control: Any,
        metric: Any,
        samples: Any,
        batch_size: Any,
        layers: Any,
        optimizer: Any,
        mode: Any,
        seed: Any,
        ranks: Ranks,
    ) -> None:
        samples = whole_number("samples", samples, least=BLOCKS, word="all")
        batch_size = given_batch_size(batch_size)
        self._mode = one_of("mode", mode, *MODES)
        seed = whole_number("seed", seed, least=0)
        self._prober = Prober(
            model,
            loss_fn,
            {TRAIN: train, HELD_OUT: held_out, CONTROL: control},
            samples=samples,
            batch_size=batch_size,
            mode=mode,
            seed=seed,
            layers=layers,
            optimizer=optimizer,
            metric=metric,
            ranks=ranks,
        )
        self._ranks = ranks
        self._loss_name = getattr(loss_fn, "__qualname__", type(loss_fn).__qualname__)
        self.settings = {
            "samples": samples or "all",
            "batch_size": self._prober.sizes.probe,
            "mode": mode,
            "seed": seed,
            "rows": self._prober.rows,
        }
        if self._prober.optimizer:
            self.settings["optimizer"] = self._prober.optimizer
        if layers is not None:
            self.settings["layers"] = self._prober.layering.option
        self._said: set[str] = set()
        self._failing = False

    @property
    def always_thorough(self) -> bool:
        """Whether a thorough probe would add nothing to an ordinary one."""
        return self._prober.draws_every_row

    def was_thorough(self, scored: int) -> bool:
        """Whether a probe that scored this many rows of a data set was a thorough one."""
        samples = self.settings["samples"]
        return isinstance(samples, int) and scored > samples + BLOCKS  # each block rounds up

    def confer(self, **more: Any) -> str | None:
        """Keep the team only if its ranks measure the same thing. Else returns what differs."""
        ranks = self._ranks
        if ranks.size == 1:
            return None
        with ranks.synchronized():
            more |= {"loss_fn": self._loss_name, "metric": self._prober.metric}
            more |= self._prober.members.rows
            gathered = ranks.all_gather(self.settings | more)
            names = sorted({n for rank in gathered for n in rank if rank[n] != gathered[0].get(n)})
            names += sorted({n for rank in gathered for n in gathered[0] if n not in rank})
            difference = " and ".join(names) or self._prober.difference()
        if difference is None:
            return None
        ranks.close()
        if ranks.sharded:
            raise GradgapError(
                f"The ranks have different {difference}, but a sharded model is probed by all of "
                "them as one. Give every rank the same options and the whole of each data set."
            )
        return difference

    def record(
        self,
        step: int,
        *,
        survive: tuple[type[Exception], ...],
        checked: Callable[[], None] | None = None,
        thorough: bool = False,
    ) -> Record:
        """Probe. An exception of a kind in ``survive`` gives a failed record; others are raised.

        ``checked`` is called between the checks, which few probes make, and the probe proper.
        A ``thorough`` probe scores enough rows for a headline.
        """
        try:
            evidence = self._prober.probe(step, checked, _stats.is_settled if thorough else None)
            result = _stats.measurement(
                evidence, step=step, mode=self._mode, notes=self._prober.notes
            )
        except survive as error:
            cause = str(error) if isinstance(error, GradgapError) else describe(error)
            failed = _stats.failed_measurement(
                cause, step=step, mode=self._mode, notes=self._prober.notes, rows=self._prober.rows
            )
            return Record(failed, None)
        return Record(result, evidence)

    def announce(self, record: Record) -> None:
        """Warn of each note once, and of the first in each stretch of failed probes."""
        result = record.measurement
        for note in result.notes:
            if note not in self._said:
                self._said.add(note)
                warn(note)
        ranks = self._ranks
        if (
            ranks.disconnect_reason
            and not ranks.sharded
            and ranks.disconnect_reason not in self._said
        ):
            self._said.add(ranks.disconnect_reason)
            warn(
                f"The ranks do not share gradgap's probes, since {ranks.disconnect_reason}. Each goes on alone."
            )
        was_failing, self._failing = self._failing, result.failure is not None
        if self._failing and not was_failing:
            warn(f"gradgap's probe at step {result.step:,} failed: {result.failure}")
