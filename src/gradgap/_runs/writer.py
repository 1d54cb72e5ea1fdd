"""Writes a run's folder so that it can be read, or the writer killed, at any moment."""

import errno
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gradgap._errors import GradgapError, counted, warn
from gradgap._runs.files import Lock, draft, read_or_empty
from gradgap._runs.format import HEADER_FILE, LOG_FILE, VERSION, Packed, Record, encode_record
from gradgap._runs.header import is_another_run, is_earlier_state, is_header
from gradgap._runs.superseded import (
    SUPERSEDED_HEADERS_FILE,
    SUPERSEDED_LOG_FILE,
    set_aside,
    unknown_lines,
)

_NO_SPACE = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)


def run_folder(out: Any) -> Path:
    """Check a user's ``out``, and make it absolute, since the working directory may change."""
    if not isinstance(out, str | os.PathLike) or not os.fspath(out) or "\0" in str(out):
        raise GradgapError(f"out is {out!r}. Pass the path of a folder for the run.")
    return Path(os.path.expanduser(out)).absolute()  # noqa: PTH111 (Path.expanduser can raise)


def holds_a_run(folder: Path) -> bool:
    """Return whether either of a run's two files is in ``folder``."""
    return any(os.path.lexists(folder / name) for name in (HEADER_FILE, LOG_FILE))


def unwritable(folder: Path, error: OSError) -> GradgapError:
    """Return the error for a folder that the system refuses to write to."""
    return GradgapError(
        f"Cannot write a run to {folder}: {error.strerror or error}. "
        "Pass a folder that you can write to as out."
    )


class Writer:
    """Keeps a folder equal to a run in memory.

    A probe is appended if the files are as this writer left them. If they are not, or the disk
    refused an earlier write, the folder is brought up to date from all of the records.

    The constructor writes nothing. It refuses a folder that holds a run, unless ``resuming``.
    """

    def __init__(self, folder: Path, *, resuming: bool) -> None:
        # Links are resolved now, since one such as runs/latest may soon point to another run.
        self.folder = Path(os.path.realpath(folder))
        self._header_file = self.folder / HEADER_FILE
        self._log = self.folder / LOG_FILE
        if not resuming and holds_a_run(self.folder):
            raise self._folder_taken()

        self._header: Mapping[str, Any] = {}
        self._header_bytes = b""
        self._records: list[Record | Packed] = []
        self._replaced: set[bytes] = set()
        """Lines for whose step there is a newer probe. They need not be set aside."""

        self._must_create_log = not resuming
        self._may_take_over = resuming
        """Whether the folder may still hold the run that this one resumes or starts over."""
        self._gave_way = False
        """Whether another run has taken the folder. This writer then never writes again."""
        self._lock: Lock | None = None
        self._fingerprint: tuple[int, ...] | None = None
        """Of the log after the last write, or ``None`` if its state is not known."""
        self._written = 0
        """How many of the records are known to be in the log."""

        self._pending_warnings: list[str] = []
        """What was found in the folder, to be reported once it has been repaired."""
        self._failing = False

    def write(self, header: Mapping[str, Any], records: Iterable[Record | Packed]) -> None:
        """Claim the folder and write the run so far. Raises ``OSError`` if the disk refuses."""
        self._header = {**header, "format_version": VERSION}
        self._header_bytes = json.dumps(self._header, indent=2).encode() + b"\n"
        self._records = list(records)
        stored = read_or_empty(self._header_file)
        if stored and not is_header(stored):
            raise GradgapError(
                f"{self._header_file} is not the header of a gradgap run, and would be "
                "overwritten. Move that file away, or pass another folder as out."
            )
        self._restore()

    def start(
        self, header: Mapping[str, Any], kept: Iterable[Record], repeated: Record | None
    ) -> None:
        """Like ``write``, but go on if the disk is full, since it may not stay so.

        ``repeated`` is a probe that is about to be added. A stored copy of it is not set aside.
        """
        if repeated is not None:
            self._replaced.add(encode_record(repeated))
        try:
            self.write(header, kept)
        except OSError as error:
            if error.errno not in _NO_SPACE:
                raise unwritable(self.folder, error) from error

    def add(self, record: Record | Packed) -> None:
        """Append a probe, or replace the last one if that has the same step.

        A failure to write gives a warning, once for each stretch of failures, and no error.
        """
        if self._records and self._records[-1].measurement.step == record.measurement.step:
            self._fingerprint = None
            self._replaced.add(encode_record(self._records[-1]))
            self._records[-1] = record
        else:
            self._records.append(record)
        problem = self._try_to_flush()
        was_failing = self._failing
        self._failing = problem is not None
        if self._failing and not was_failing:
            later = "" if self._gave_way else ", and are written as soon as that is possible again"
            warn(
                f"Cannot write to {self.folder}: {problem} Training goes on. The probes stay in "
                f"monitor.run{later}."
            )

    def close(self) -> None:
        """Bring the folder up to date, or warn that it is not, and unlock it."""
        # File times are coarse, and can miss an edit that keeps the size. So compare the contents.
        self._fingerprint = None
        try:
            problem = self._try_to_flush()
        finally:
            self.release()
        if problem is None:
            return
        lost = len(self._records) - self._written
        if lost:
            warn(
                f"{counted(lost, 'probe')} could not be written to {self.folder}: {problem} "
                "monitor.run has them all, and monitor.run.save(folder) writes them elsewhere."
            )
        elif not self._gave_way:
            warn(
                f"The run in {self.folder} may be incomplete: {problem} "
                "monitor.run.save(folder) writes it elsewhere."
            )

    def release(self) -> None:
        """Unlock the log, so that another process may resume the run."""
        if self._lock is not None:
            self._lock.release()

    def _try_to_flush(self) -> str | None:
        """Bring the folder up to date, and return what went wrong, if anything."""
        try:
            if self._is_untouched():
                unwritten = self._records[self._written :]
                self._append(b"".join(map(encode_record, unwritten)))
            else:
                self._restore()
        except OSError as error:
            return f"{error.strerror or error}."
        except GradgapError:
            return "another run has taken the folder."
        while self._pending_warnings:
            warn(self._pending_warnings.pop(0))
        return None

    def _is_untouched(self) -> bool:
        if read_or_empty(self._header_file) != self._header_bytes:
            return False
        try:
            return self._fingerprint == _fingerprint(self._log)
        except FileNotFoundError:
            return False

    def _append(self, data: bytes) -> None:
        # If the disk is full or Ctrl-C comes, we cannot know how far the write got.
        self._fingerprint = None
        descriptor = os.open(self._log, _APPEND)
        try:
            while data:
                written = os.write(descriptor, data)
                data = data[written:]
        finally:
            os.close(descriptor)
        self._note_up_to_date()

    def _note_up_to_date(self) -> None:
        self._written = len(self._records)
        self._fingerprint = _fingerprint(self._log)

    def _restore(self) -> None:
        """Make the folder hold the whole run, whatever state it is in."""
        self._fingerprint = None
        self._written = 0
        lines = [encode_record(record) for record in self._records]
        stored_header = read_or_empty(self._header_file)
        stored_log = read_or_empty(self._log)
        self._written = len(set(lines).intersection(stored_log.splitlines(keepends=True)))

        if not self._may_take_over and is_another_run(stored_header, self._header):
            self._gave_way = True
        if self._gave_way:
            raise self._folder_taken()

        whole = b"".join(lines)
        locked = self._lock is not None and self._lock.is_on(self._log)
        if locked and stored_header == self._header_bytes and whole.startswith(stored_log):
            # A short write leaves half a line, which readers skip. Completing it needs no copy.
            self._append(whole[len(stored_log) :])
        else:
            self._rewrite(lines, stored_header)

    def _rewrite(self, lines: list[bytes], old_header: bytes) -> None:
        """Replace both files. A kill leaves the old or the new version of each, whole."""
        old_lock = self._claim()
        try:
            self._set_aside(lines, old_header)
            with (
                draft(self._log, lines) as new_log,
                draft(self._header_file, [self._header_bytes]) as new_header,
            ):
                new_lock = Lock(new_log)
                # The header goes first, so that probes never lack one. But another run's probes
                # must never lie under our header.
                if is_another_run(old_header, self._header):
                    new_log.replace(self._log)
                    new_header.replace(self._header_file)
                else:
                    new_header.replace(self._header_file)
                    new_log.replace(self._log)
        finally:
            old_lock.release()
        self.release()
        self._lock = new_lock
        self._may_take_over = False
        self._note_up_to_date()

    def _set_aside(self, lines: list[bytes], old_header: bytes) -> None:
        """Keep whatever the folder's files hold that the new ones will not."""
        unknown = unknown_lines(self._log, known={*lines, *self._replaced})
        resuming = self._may_take_over and is_earlier_state(old_header, self._header)
        if resuming or old_header == self._header_bytes:
            old_header = b""
        set_aside(self.folder, unknown, old_header)
        if self._may_take_over:  # the user asked for this, so it needs no warning
            return
        if unknown:
            self._note_changed(self._log, SUPERSEDED_LOG_FILE)
        if old_header:
            self._note_changed(self._header_file, SUPERSEDED_HEADERS_FILE)

    def _note_changed(self, file: Path, kept_in: str) -> None:
        self._pending_warnings.append(
            f"{file} was changed during the run, and has been written again. "
            f"What it held is in {kept_in}."
        )

    def _claim(self) -> Lock:
        """Lock the log. Of two writers that create it at once, the system lets only one succeed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._log.touch(exist_ok=False)
        except FileExistsError:
            if self._must_create_log:
                raise self._folder_taken() from None
        else:
            if self._lock is not None:
                self._pending_warnings.append(
                    f"{self._log} was removed or moved during the run, so the whole run has been "
                    "written there again. A moved copy gets no later probes."
                )
        self._must_create_log = False
        lock = Lock(self._log)
        if not lock.held:
            raise GradgapError(
                f"Another process is still writing the run in {self.folder}. "
                "Stop that job first, or pass another folder as out."
            )
        return lock

    def _folder_taken(self) -> GradgapError:
        return GradgapError(
            f"{self.folder} already holds a run, finished or still being written. Pass another "
            "folder as out, or move that run away. To continue it, pass a Monitor resume_step; "
            "resume_step=0 starts over."
        )


def _fingerprint(file: Path) -> tuple[int, ...]:
    """What changes when a file is replaced or written to."""
    stat = file.stat()
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
