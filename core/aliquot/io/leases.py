"""How running readers and writers tell a vacuum which files they need.

A lease covers the files whose names start with its id, and those that it lists. On a disk it is a
locked file, so it ends with its process however that dies.
"""

import os
import secrets
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from filelock import FileLock, Timeout

if TYPE_CHECKING:
    from sqlalchemy import Connection


LEASES = "leases"
COMPACTION_LOCK = "upkeep.lock"


class Lease:
    """Held until it is released, or until nothing refers to it."""

    def __init__(self, lease_id: str, end: Callable[[], None]) -> None:
        self.id = lease_id
        self.release = weakref.finalize(self, _unless_forked, os.getpid(), end)


def _unless_forked(process: int, end: Callable[[], None]) -> None:
    if os.getpid() == process:
        end()


def new_id() -> str:
    return secrets.token_hex(12)


class Leases(Protocol):
    def take(self, files: Iterable[str] = ()) -> Lease: ...

    def held(self) -> set[str]:
        """The ids of the live leases, and the files that they list. Dead ones are removed."""

    def confirm(self, lease: Lease, connection: "Connection") -> None:
        """Refuse a transaction that adds a lease's files, if a vacuum may have removed them."""

    def compaction_lock(self) -> AbstractContextManager[bool]:
        """Whether the block is the only automatic compaction."""


class FileLeases:
    def __init__(self, store: Path) -> None:
        self._store = store

    def take(self, files: Iterable[str] = ()) -> Lease:
        path = self._store / LEASES / f"{new_id()}.lock"
        lock = FileLock(path, thread_local=False)
        lock.acquire()
        lease = Lease(path.stem, partial(_end, path, lock))
        if listed := "\n".join(files):
            path.with_suffix(".txt").write_text(listed)
        return lease

    def held(self) -> set[str]:
        held = set()
        for path in (self._store / LEASES).glob("*.lock"):
            probe = FileLock(path, blocking=False)
            try:
                probe.acquire()
            except (Timeout, PermissionError):
                held.add(path.stem)
                with suppress(FileNotFoundError):
                    held.update(path.with_suffix(".txt").read_text().split())
            else:
                _end(path, probe)
        return held

    def confirm(self, lease: Lease, connection: "Connection") -> None:
        """A lock does not run out."""

    @contextmanager
    def compaction_lock(self) -> Iterator[bool]:
        try:
            lock = FileLock(self._store / COMPACTION_LOCK, blocking=False).acquire()
        except Timeout:
            yield False
        else:
            with lock:
                yield True


def _end(path: Path, lock: FileLock) -> None:
    with suppress(OSError):  # Windows cannot remove a file that is open. A vacuum will.
        path.with_suffix(".txt").unlink(missing_ok=True)
        path.unlink()
    lock.release()
