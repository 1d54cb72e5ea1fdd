"""Writes a run's folder so that it can be read, or the writer killed, at any moment."""

import errno
import json
import os
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradgap._errors import GradgapError, warn
from gradgap._runs.format import HEADER_FILE, LOG_FILE, SUPERSEDED_FILE, encode_record
from gradgap._runs.lock import Lock
from gradgap._runs.record import Record
from gradgap._runs.resuming import History

_NO_SPACE = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


def run_folder(out: Any) -> Path:
    if not isinstance(out, str | os.PathLike) or not os.fspath(out) or "\0" in str(out):
        raise GradgapError(f"out is {out!r}. Pass the path of a folder for the run.")
    # Absolute, since the training script may change its working directory.
    return Path(os.path.expanduser(out)).absolute()  # noqa: PTH111 (never raises)


class Writer:
    """What the disk does not take is kept, and tried again with each later record."""

    def __init__(self, folder: Path, *, resuming: bool) -> None:
        """Check that the folder is free, unless its run is to go on, and write nothing yet."""
        self.folder, self._resuming = folder, resuming
        if not resuming and any(os.path.lexists(folder / name) for name in (HEADER_FILE, LOG_FILE)):
            raise self._taken()
        self._history = History({})
        self._log: int | None = None
        self._lock: Lock | None = None
        self._header = b""
        self._start, self._pending = 0, b""
        """The log's bytes from ``_start`` on, which may not all be on disk yet."""
        self._warned = False

    def start(self, history: History) -> None:
        """Claim the folder. Only a full disk is survived here: it may not stay full."""
        self._history = history
        self._header = json.dumps(history.header, indent=2).encode() + b"\n"
        try:
            self._flush()
        except OSError as error:
            if error.errno not in _NO_SPACE:
                raise GradgapError(
                    f"Cannot write a run to {self.folder}: {error.strerror}. "
                    "Pass a folder that you can write to as out."
                ) from error

    def append(self, record: Record) -> None:
        self._pending += encode_record(record)
        problem = self._try_flush()
        warned, self._warned = self._warned, problem is not None
        if problem and not warned:
            warn(
                f"Cannot write to {self.folder}: {problem} Training goes on. The probes stay in "
                "monitor.run, and are written as soon as that is possible again."
            )

    def close(self) -> None:
        problem = self._try_flush()
        if self._log is not None:
            self._close_log()
        if self._lock is not None:
            self._lock.release()
        if problem:
            lost = self._pending.count(b"\n")
            warn(
                f"{lost:,} probe{'s' * (lost != 1)} could not be written to {self.folder}: "
                f"{problem} monitor.run has them all."
            )

    def _try_flush(self) -> str | None:
        try:
            self._flush()
        except OSError as error:
            return f"{error.strerror or error}."
        except GradgapError:
            return "another run has taken the folder."
        return None

    def _flush(self) -> None:
        if self._log is None:
            self._log = self._claim()
            self._close_log = weakref.finalize(self, os.close, self._log)
            self._start = os.lseek(self._log, 0, os.SEEK_END)
            self._lock = self._lock or Lock(self.folder / LOG_FILE)
        if self._replaced(self._log):
            raise self._taken()
        if self._header:
            draft = self.folder / f"{HEADER_FILE}.part"
            draft.write_bytes(self._header)
            draft.replace(self.folder / HEADER_FILE)
            self._header = b""
        # A short write leaves half a line, which readers skip and the next write completes. The
        # file says how far we got, since Ctrl-C can come between a write and our note of it.
        while True:
            position = os.lseek(self._log, 0, os.SEEK_CUR)
            self._start, self._pending = position, self._pending[position - self._start :]
            if not self._pending:
                return
            os.write(self._log, self._pending)

    def _claim(self) -> int:
        """Create the log. Of two writers that try at once, the system lets only one succeed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            return os.open(self.folder / LOG_FILE, _APPEND | os.O_EXCL, 0o666)
        except FileExistsError:
            if not self._resuming:
                raise self._taken() from None
        self._cut_back()
        return os.open(self.folder / LOG_FILE, _APPEND, 0o666)

    def _cut_back(self) -> None:
        """Swap the log for one that ends before the resumed step. A kill leaves either, whole."""
        log = self.folder / LOG_FILE
        old = Lock(log)
        if not old.held:
            raise GradgapError(
                f"Another process is still writing the run in {self.folder}. "
                "Stop that job before you resume it, or pass another folder as out."
            )
        try:
            if self._history.superseded:
                aside = self.folder / SUPERSEDED_FILE
                earlier = aside.read_bytes() if aside.exists() else b""
                _drafted(aside, earlier, self._history.superseded).replace(aside)
                self._history = replace(self._history, superseded=())
            draft = _drafted(log, b"", self._history.kept)
            self._lock = Lock(draft)
            draft.replace(log)
        finally:
            old.release()

    def _replaced(self, log: int) -> bool:
        """Whether a resumed run has put its own log in place of ours."""
        try:
            return not os.path.samestat(os.fstat(log), (self.folder / LOG_FILE).stat())
        except FileNotFoundError:  # the folder was moved, and our log with it
            return False

    def _taken(self) -> GradgapError:
        return GradgapError(
            f"{self.folder} already holds a run, finished or still being written. Pass another "
            "folder as out, or move that run away. To continue it, pass resume_step."
        )


def _drafted(file: Path, start: bytes, records: tuple[Record, ...]) -> Path:
    """A complete new version of the file, on disk beside it."""
    draft = file.with_name(f"{file.name}.part")
    with draft.open("wb") as new:
        new.write(start)
        new.writelines(map(encode_record, records))
        new.flush()
        os.fsync(new.fileno())
    return draft
