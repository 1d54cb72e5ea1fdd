"""Writes a run's folder so that it can be read, or the writer killed, at any moment."""

import errno
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gradgap._errors import GradgapError, counted, warn
from gradgap._runs.files import draft, read_or_empty
from gradgap._runs.format import HEADER_FILE, LOG_FILE, SUPERSEDED_FILE, VERSION, encode_record
from gradgap._runs.identity import has_id, is_another_run, is_earlier_state, is_header
from gradgap._runs.lock import Lock
from gradgap._runs.reader import read
from gradgap._runs.record import Packed, Record
from gradgap._runs.superseded import HEADERS_FILE, lines_not_among, set_aside

_NO_SPACE = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)


def run_folder(out: Any) -> Path:
    if not isinstance(out, str | os.PathLike) or not os.fspath(out) or "\0" in str(out):
        raise GradgapError(f"out is {out!r}. Pass the path of a folder for the run.")
    # Absolute, since the training script may change its working directory.
    return Path(os.path.expanduser(out)).absolute()  # noqa: PTH111 (never raises)


def save(out: Any, header: Mapping[str, Any], records: Sequence[Record | Packed]) -> Path:
    """Write a whole run to the folder ``out``, and return that folder.

    The folder may hold other files, or an earlier state of this very run, but no other run.
    """
    folder = run_folder(out)
    try:
        updating = _holds_a_run(folder)
        if updating:
            _require_earlier_state(folder, header, records)
        writer = Writer(folder, resuming=updating)
        try:
            writer.write(header, records)
        except OSError:
            if not updating:  # the empty log that claimed the folder would block the next attempt
                (folder / LOG_FILE).unlink(missing_ok=True)
            raise
        finally:
            writer.release()
    except OSError as error:
        raise _unwritable(folder, error) from error
    return folder


def _require_earlier_state(
    folder: Path, header: Mapping[str, Any], records: Sequence[Record | Packed]
) -> None:
    fix = "Pass another folder, or move that run away."
    if not has_id(header) or not is_earlier_state(read_or_empty(folder / HEADER_FILE), header):
        raise GradgapError(f"{folder} already holds a run. {fix}")
    try:
        stored_header, stored = read(folder)
    except GradgapError:  # the log is damaged, and the writer sets aside what it does not know
        return
    # A Run is a snapshot, so its Monitor may have gone on since. Only a resume goes back in steps.
    last = records[-1].measurement.step if records else -1
    resumed_since = stored_header.get("resumes") != header.get("resumes")
    if stored and stored[-1].measurement.step > last and not resumed_since:
        raise GradgapError(f"{folder} already holds this run, with later probes. {fix}")


class Writer:
    """Keeps a folder equal to a run in memory.

    A probe is appended if the files are as this writer left them. If they are not, or the disk
    refused an earlier write, the folder is brought up to date from all of the records.
    """

    def __init__(self, folder: Path, *, resuming: bool) -> None:
        """Check that the folder is free, unless its run is to go on, and write nothing yet."""
        # Without links, since one such as runs/latest may soon point to another run.
        self.folder = Path(os.path.realpath(folder))
        self._log = self.folder / LOG_FILE
        if not resuming and _holds_a_run(self.folder):
            raise self._taken()
        self._must_be_free, self._may_take_over = not resuming, resuming
        self._header: Mapping[str, Any] = {}
        self._header_bytes = b""
        self._records: list[Record | Packed] = []
        self._replaced: set[bytes] = set()
        """Lines that a newer probe of the same step stands for. They need not be set aside."""
        self._lock: Lock | None = None
        self._stamp: tuple[int, ...] | None = None
        """The log's file, size and times after our last write, if that went well."""
        self._written = 0
        """How many of the records are known to be in the log."""
        self._news: list[str] = []
        """Warnings about what was found in the folder, to give once it has been repaired."""
        self._warned = self._gave_way = False

    def write(self, header: Mapping[str, Any], records: Iterable[Record | Packed]) -> None:
        """Claim the folder and write the run so far. Raises ``OSError`` if the disk refuses."""
        self._header = {**header, "format_version": VERSION}
        self._header_bytes = json.dumps(self._header, indent=2).encode() + b"\n"
        self._records = list(records)
        stored = read_or_empty(self.folder / HEADER_FILE)
        if stored and not is_header(stored):
            raise GradgapError(
                f"{self.folder / HEADER_FILE} is not the header of a gradgap run, and would be "
                "overwritten. Move that file away, or pass another folder as out."
            )
        self._restore()

    def start(
        self, header: Mapping[str, Any], kept: Iterable[Record], repeated: Record | None
    ) -> None:
        """Like ``write``, but a full disk is survived: it may not stay full.

        ``repeated`` is a probe that is about to be added. A stored copy of it is not set aside.
        """
        if repeated is not None:
            self._replaced.add(_line(repeated))
        try:
            self.write(header, kept)
        except OSError as error:
            if error.errno not in _NO_SPACE:
                raise _unwritable(self.folder, error) from error

    def add(self, record: Record | Packed) -> None:
        """Append a probe, or replace the last one if that has the same step."""
        if self._records and self._records[-1].measurement.step == record.measurement.step:
            self._stamp = None
            self._replaced.add(_line(self._records[-1]))
            self._records[-1] = record
        else:
            self._records.append(record)
        problem = self._try_flush()
        warned, self._warned = self._warned, problem is not None
        if problem and not warned:
            later = "" if self._gave_way else ", and are written as soon as that is possible again"
            warn(
                f"Cannot write to {self.folder}: {problem} Training goes on. The probes stay in "
                f"monitor.run{later}."
            )

    def close(self) -> None:
        # File times are coarse, and can miss an edit that keeps the size. So compare the contents.
        self._stamp = None
        try:
            problem = self._try_flush()
        finally:
            self.release()
        lost = len(self._records) - self._written
        if problem and lost:
            warn(
                f"{counted(lost, 'probe')} could not be written to {self.folder}: {problem} "
                "monitor.run has them all, and monitor.run.save(folder) writes them elsewhere."
            )
        elif problem and not self._gave_way:
            warn(
                f"The run in {self.folder} may be incomplete: {problem} "
                "monitor.run.save(folder) writes it elsewhere."
            )

    def release(self) -> None:
        if self._lock is not None:
            self._lock.release()

    def _try_flush(self) -> str | None:
        """Returns what went wrong, if anything."""
        try:
            if self._is_untouched():
                self._append(b"".join(map(_line, self._records[self._written :])))
            else:
                self._restore()
        except OSError as error:
            return f"{error.strerror or error}."
        except GradgapError:
            return "another run has taken the folder."
        while self._news:
            warn(self._news.pop(0))
        return None

    def _is_untouched(self) -> bool:
        with suppress(FileNotFoundError):
            header = read_or_empty(self.folder / HEADER_FILE)
            return self._stamp == _stamp(self._log) and header == self._header_bytes
        return False

    def _append(self, data: bytes) -> None:
        # If the disk is full or Ctrl-C comes, we cannot know how far the write got.
        self._stamp = None
        descriptor = os.open(self._log, _APPEND)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)
        self._written = len(self._records)
        self._stamp = _stamp(self._log)

    def _restore(self) -> None:
        """Make the folder hold the whole run, whatever state it is in."""
        self._stamp, self._written = None, 0
        lines = [_line(record) for record in self._records]
        header, log = read_or_empty(self.folder / HEADER_FILE), read_or_empty(self._log)
        self._written = len(set(lines).intersection(log.splitlines(keepends=True)))
        # For good, so that a superseded job cannot come back if the folder is removed later.
        self._gave_way |= not self._may_take_over and is_another_run(header, self._header)
        if self._gave_way:
            raise self._taken()
        whole = b"".join(lines)
        locked = self._lock is not None and self._lock.is_on(self._log)
        if locked and header == self._header_bytes and whole.startswith(log):
            # A short write leaves half a line, which readers skip. Completing it needs no copy.
            self._append(whole[len(log) :])
        else:
            self._rewrite(lines, header)

    def _rewrite(self, lines: list[bytes], old_header: bytes) -> None:
        """Swap in new files. A kill leaves either version of each, whole."""
        old_lock = self._claim()
        try:
            self._set_aside(lines, old_header)
            with (
                draft(self._log, lines) as new_log,
                draft(self.folder / HEADER_FILE, [self._header_bytes]) as new_header,
            ):
                new_lock = Lock(new_log)
                swaps = [(new_header, self.folder / HEADER_FILE), (new_log, self._log)]
                # Probes never lack a header, and those of another run never get ours.
                if is_another_run(old_header, self._header):
                    swaps.reverse()
                for new, old in swaps:
                    new.replace(old)
        finally:
            old_lock.release()
        self.release()
        self._lock, self._may_take_over = new_lock, False
        self._written = len(lines)
        self._stamp = _stamp(self._log)

    def _set_aside(self, lines: list[bytes], old_header: bytes) -> None:
        """Keep whatever the folder's files hold that the new ones will not."""
        unknown = lines_not_among(self._log, {*lines, *self._replaced})
        resuming = self._may_take_over and is_earlier_state(old_header, self._header)
        if resuming or old_header == self._header_bytes:
            old_header = b""
        set_aside(self.folder, unknown, old_header)
        if self._may_take_over:
            return
        for found, name, aside in (
            (unknown, LOG_FILE, SUPERSEDED_FILE),
            (old_header, HEADER_FILE, HEADERS_FILE),
        ):
            if found:
                self._news.append(
                    f"{self.folder / name} was changed during the run, and has been written "
                    f"again. What it held is in {aside}."
                )

    def _claim(self) -> Lock:
        """Lock the log. Of two writers that create it at once, the system lets only one succeed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._log.touch(exist_ok=False)
        except FileExistsError:
            if self._must_be_free:
                raise self._taken() from None
        else:
            if self._lock is not None:
                self._news.append(
                    f"{self._log} was removed or moved during the run, so the whole run has been "
                    "written there again. A moved copy gets no later probes."
                )
        self._must_be_free = False
        lock = Lock(self._log)
        if not lock.held:
            raise GradgapError(
                f"Another process is still writing the run in {self.folder}. "
                "Stop that job first, or pass another folder as out."
            )
        return lock

    def _taken(self) -> GradgapError:
        return GradgapError(
            f"{self.folder} already holds a run, finished or still being written. Pass another "
            "folder as out, or move that run away. To continue it, pass a Monitor resume_step; "
            "resume_step=0 starts over."
        )


def _holds_a_run(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in (HEADER_FILE, LOG_FILE))


def _unwritable(folder: Path, error: OSError) -> GradgapError:
    return GradgapError(
        f"Cannot write a run to {folder}: {error.strerror or error}. "
        "Pass a folder that you can write to as out."
    )


def _line(record: Record | Packed) -> bytes:
    return encode_record(Record(record.measurement, record.evidence))


def _stamp(file: Path) -> tuple[int, ...]:
    found = file.stat()
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
