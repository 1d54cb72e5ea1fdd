"""A run's records: in memory on every rank, and on disk from one."""

import json
from collections.abc import Mapping
from typing import Any

from gradgap._distributed import Ranks
from gradgap._errors import warn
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
    """Collects a run's records, and writes them to the folder ``out`` if there is one.

    All ranks make it together, and call ``open`` and ``start`` together.
    """

    def __init__(self, out: Any, ranks: Ranks, *, resume_step: int | None) -> None:
        self._folder = None if out is None else run_folder(out)
        self._ranks = ranks
        self._resume_step = resume_step
        own_name = None if self._folder is None else str(self._folder)
        names = ranks.all_gather(own_name)
        self._reading_rank = next((index for index, name in enumerate(names) if name), 0)
        """The rank that reads a resumed run for all: the first that names a folder."""
        self._is_first_with_folder = names.index(own_name) == ranks.index
        self._writer: Writer | None = None
        self._past = History({})
        self._records: list[Record | Packed] = []
        self._run: Run | None = None
        self.repeats_step = False
        """After ``open``: whether the stored run has a probe at the step that it resumes from."""
        self.scored_rows = 0
        """After ``open``: the most rows of one data set that this stored probe scored."""

    @property
    def run(self) -> Run:
        if self._run is None:
            self._run = Run(self._past.header, self._records, self._folder)
        return self._run

    @property
    def last_step(self) -> int | None:
        return self._records[-1].measurement.step if self._records else None

    def mode(self, asked: str) -> str:
        """Return the mode to probe in. ``"auto"`` becomes the stored mode if a run is resumed."""
        stored = None
        if self._resume_step and self._folder and self._is_first_with_folder:
            stored = stored_mode(self._folder)
        # Ranks that share probes need one mode, even if only some of their folders hold a run.
        known = [mode for mode in (stored, *self._ranks.all_gather(stored)) if mode is not None]
        if known and asked == "auto":
            return known[0]
        return asked

    def open(self, settings: Mapping[str, Any], step: int, difference: str | None) -> None:
        """Choose the rank that writes, and read the stored run if one is resumed at ``step``.

        ``difference`` names what differs between the ranks, such as ``"seed"``, or is ``None``.
        """
        with self._ranks.synchronized():
            self._choose_writer()
            if difference is not None:
                self.go_on_alone(difference)
            self._read_past(settings, step)

    def start(self, first: Record) -> None:
        """Claim the folder. ``first`` is the probe at the step that training starts from."""
        with self._ranks.synchronized():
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

    def go_on_alone(self, difference: str) -> None:
        """Warn and keep the run in memory only, if this rank names a folder that another writes.

        Call it when the ranks turn out to measure different things, which ``difference`` names.
        """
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

    def _choose_writer(self) -> None:
        """Give each folder one writer: the first rank that names it.

        If the ranks are not connected, it is the first one to arrive.
        """
        if self._folder is None or not self._is_first_with_folder:
            return
        ranks = self._ranks
        if not ranks.is_disconnected or ranks.claim(self._folder):
            self._writer = Writer(self._folder, resuming=self._resume_step is not None)

    def _read_past(self, settings: Mapping[str, Any], step: int) -> None:
        ranks = self._ranks
        past = History(with_new_id(new_header(settings)))
        if self._resume_step is not None and self._folder and (self._writer or ranks.size == 1):
            past = history(self._folder, past.header, step)
        self.repeats_step = any(ranks.all_gather(past.has_step))
        self.scored_rows = max(ranks.all_gather(past.scored))
        if ranks.size > 1:
            sent = _encoded(past) if ranks.index == self._reading_rank else b""
            received = ranks.broadcast_bytes(self._reading_rank, sent)
            if self._writer is None:
                past = _decoded(received)
        self._past = past
        self._records = list(past.kept)
        self._run = None


def _encoded(past: History) -> bytes:
    return json.dumps(past.header).encode() + b"\n" + b"".join(map(encode_record, past.kept))


def _decoded(data: bytes) -> History:
    header, *records = map(json.loads, data.splitlines())
    return History(header, tuple(map(decode_record, records)))
