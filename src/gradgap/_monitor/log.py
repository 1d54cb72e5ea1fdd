"""A run's records, in memory on every rank and on disk from one."""

import json
from collections.abc import Mapping
from typing import Any

from gradgap._errors import warn
from gradgap._probe import Ranks
from gradgap._runs import (
    History,
    Packed,
    Record,
    Run,
    Writer,
    decode_record,
    encode_record,
    history,
    new_header,
    run_folder,
    stored_mode,
    with_new_id,
)


class Log:
    """All of a team's ranks make it together, and so call its methods up to ``start``."""

    def __init__(self, out: Any, ranks: Ranks, *, resume_step: int | None) -> None:
        self._folder = None if out is None else run_folder(out)
        self._ranks, self._resume_step = ranks, resume_step
        name = self._folder and str(self._folder)
        names = ranks.all_gather(name)
        self._source = next((place for place, other in enumerate(names) if other), 0)
        self._first = names.index(name) == ranks.index
        self._writer: Writer | None = None
        self._past = History({})
        self._records: list[Record | Packed] = []
        self._run: Run | None = None
        self.scored = 0
        """After ``recall``: the rows that the stored probe at the resumed step has scored."""

    @property
    def run(self) -> Run:
        if self._run is None:
            self._run = Run(self._past.header, self._records, self._folder)
        return self._run

    @property
    def last_step(self) -> int | None:
        return self._records[-1].measurement.step if self._records else None

    def mode(self, asked: str) -> str:
        """The mode to probe in: the one asked for, but for ``"auto"`` that of a resumed run."""
        stored = None
        if self._resume_step and self._folder and self._first:
            stored = stored_mode(self._folder)
        # Ranks that share probes need one mode, even if only some of their folders hold a run.
        known = [mode for mode in (stored, *self._ranks.all_gather(stored)) if mode is not None]
        return known[0] if known and asked == "auto" else asked

    def choose_writer(self) -> None:
        """The first rank that names a folder or, if the ranks are apart, the quickest."""
        ranks = self._ranks
        apart = ranks.size == 1 and len(ranks.numbers) > 1
        if self._folder and self._first and (not apart or ranks.claim(self._folder)):
            self._writer = Writer(self._folder, resuming=self._resume_step is not None)

    def recall(self, settings: Mapping[str, Any], step: int) -> bool:
        """Take up the stored run, if one is resumed. Returns whether it has a probe at ``step``."""
        ranks, past = self._ranks, History(with_new_id(new_header(settings)))
        if self._resume_step is not None and self._folder and (self._writer or ranks.size == 1):
            past = history(self._folder, past.header, step)
        has_step = any(ranks.all_gather(past.has_step))
        self.scored = max(ranks.all_gather(past.scored))
        if ranks.size > 1:
            told = ranks.broadcast_bytes(
                self._source, _encoded(past) if ranks.index == self._source else b""
            )
            past = past if self._writer else _decoded(told)
        self._past, self._records, self._run = past, list(past.kept), None
        return has_step

    def start(self, first: Record) -> None:
        """Claim the folder. ``first`` is the probe at the step that training starts from."""
        if self._writer is not None:
            repeated = first if self._past.has_step else None
            self._writer.start(self._past.header, self._past.kept, repeated)

    def add(self, record: Record) -> None:
        """Add a probe. It replaces the last one if that has the same step."""
        packed = Packed(record)
        if self.last_step == record.measurement.step:
            self._records[-1] = packed
        else:
            self._records.append(packed)
        self._run = None
        if self._writer is not None:
            self._writer.add(packed)

    def stand_alone(self, difference: str) -> None:
        """The ranks turn out to measure different things, so each has a run of its own."""
        if self._folder is not None and self._writer is None:
            warn(
                f"The ranks have different {difference}, so each probes alone, and {self._folder} "
                "holds only one rank's run. Give every rank the same options and the whole of "
                "each data set, or an out of its own."
            )
            self._folder = None

    def close(self) -> None:
        try:
            if self._writer is not None:
                self._writer.close()
        finally:
            self._ranks.release()


def _encoded(past: History) -> bytes:
    return json.dumps(past.header).encode() + b"\n" + b"".join(map(encode_record, past.kept))


def _decoded(data: bytes) -> History:
    header, *records = map(json.loads, data.splitlines())
    return History(header, tuple(map(decode_record, records)))
