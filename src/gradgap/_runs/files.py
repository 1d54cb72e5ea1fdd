"""The file operations that a writer needs: atomic replacement, and a lock on the log."""

import errno
import os
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def read_or_empty(file: Path) -> bytes:
    """Return a file's contents, or no bytes if it does not exist."""
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""


@contextmanager
def draft(file: Path, pieces: Iterable[bytes]) -> Iterator[Path]:
    """Write a new version of ``file`` beside it, and yield its path once it is all on disk.

    The caller renames it to ``file``. If the caller does not, it is removed.
    """
    beside = file.with_name(f"{file.name}.part")
    try:
        with beside.open("wb") as new:
            new.writelines(pieces)
            new.flush()
            os.fsync(new.fileno())
        yield beside
    finally:
        beside.unlink(missing_ok=True)


class Lock:
    """An advisory lock that shows other processes that a log is being written.

    It lasts until ``release()`` or the end of the process. ``held`` is false if another process
    has the lock. Another lock in this process, such as an abandoned Monitor's, is no obstacle.
    """

    def __init__(self, file: Path) -> None:
        descriptor = os.open(file, os.O_WRONLY)
        self.release = weakref.finalize(self, os.close, descriptor)
        self._file = os.fstat(descriptor)
        held_here = any(
            lock.release.alive and os.path.samestat(lock._file, self._file) for lock in _LOCKS
        )
        self.held = held_here or _try_to_lock(descriptor)
        if self.held:
            _LOCKS.add(self)
        # Windows has no such locks, and cannot replace a file that is open.
        if not self.held or sys.platform == "win32":
            self.release()

    def is_on(self, file: Path) -> bool:
        """Return whether the path still leads to the file that was locked."""
        return file.exists() and os.path.samestat(self._file, file.stat())


_LOCKS: weakref.WeakSet[Lock] = weakref.WeakSet()


def _try_to_lock(descriptor: int) -> bool:
    """False only if another process has the lock. Some systems have no locks at all."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True


def _release_all() -> None:
    """A forked loader worker must not hold the lock after its parent has died."""
    for lock in list(_LOCKS):
        lock.release()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_release_all)
