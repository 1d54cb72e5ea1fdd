"""Marks a log as being written, for as long as the writer's process lives."""

import errno
import os
import sys
import weakref
from pathlib import Path


class Lock:
    """``held`` is false if another process has it. One of this process's own does not count."""

    def __init__(self, file: Path) -> None:
        descriptor = os.open(file, os.O_WRONLY)
        self.release = weakref.finalize(self, os.close, descriptor)
        self._file = os.fstat(descriptor)
        ours = any(
            lock.release.alive and os.path.samestat(lock._file, self._file) for lock in _LOCKS
        )
        self.held = ours or _taken(descriptor)
        if self.held:
            _LOCKS.add(self)
        # Windows has no such locks, and cannot replace a file that is open.
        if not self.held or sys.platform == "win32":
            self.release()

    def is_on(self, file: Path) -> bool:
        """Whether the path still leads to the file that was locked."""
        return file.exists() and os.path.samestat(self._file, file.stat())


_LOCKS: weakref.WeakSet[Lock] = weakref.WeakSet()


def _taken(descriptor: int) -> bool:
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # some file systems have no locks
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True


def _release_all() -> None:
    """A forked loader worker must not hold the lock after its parent has died."""
    for lock in list(_LOCKS):
        lock.release()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_release_all)
