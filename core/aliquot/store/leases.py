"""How running readers and writers tell a vacuum which files they need.

A lease covers the files whose names start with its id, and those that it lists. On a disk it is a
locked file, so it ends with its process however that dies. S3 has no locks, so there it is a row
of the catalog that runs out unless it is renewed.
"""

import atexit
import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import sqlalchemy as sa
from filelock import FileLock, Timeout

from aliquot.store import database as db
from aliquot.store.spec import StoreError

if TYPE_CHECKING:
    from sqlalchemy import Connection


LEASES = "leases"
COMPACTION_LOCK = "upkeep.lock"

TERM = 15 * 60
"""Seconds. It also has to cover the difference between two machines' clocks."""
_RENEW_EVERY = 60
_COMPACTING = "upkeep"
"""In place of files, the lease of an automatic compaction lists this."""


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


class CatalogLeases:
    def __init__(self, database: db.Database) -> None:
        self._database = database
        self._live: set[str] = set()
        # A lease may end in a garbage collection, in the middle of this thread's own transaction.
        self._ended: set[str] = set()
        self._heartbeat: threading.Thread | None = None
        self._lock = threading.Lock()

    def take(self, files: Iterable[str] = ()) -> Lease:
        with self._transaction() as connection:
            lease_id = _add(connection, files)
        return self._renewed(lease_id)

    def held(self) -> set[str]:
        with self._transaction() as connection:
            rows = connection.execute(db.leases.select()).all()
        return {name for row in rows for name in (row.id, *row.files)}

    def confirm(self, lease: Lease, connection: sa.Connection) -> None:
        if not connection.execute(db.leases.select().where(db.leases.c.id == lease.id)).first():
            raise StoreError(
                f"This writer was out of touch with the catalog for over {TERM // 60} minutes, so "
                "its files may have been vacuumed. Nothing was committed. Try again."
            )

    @contextmanager
    def compaction_lock(self) -> Iterator[bool]:
        with self._transaction() as connection:
            others = connection.execute(sa.select(db.leases.c.files)).scalars().all()
            lease_id = None if [_COMPACTING] in others else _add(connection, [_COMPACTING])
        lease = self._renewed(lease_id) if lease_id else None
        try:
            yield lease is not None
        finally:
            if lease:
                lease.release()

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        """A transaction in which the leases that ended or ran out are gone."""
        with self._lock:
            ended = self._ended.copy()
            self._live.difference_update(ended)
        with self._database.writing() as (connection, _):
            is_over = db.leases.c.id.in_(ended) | (db.leases.c.expires < time.time())
            connection.execute(db.leases.delete().where(is_over))
            yield connection
        # Only now, as the transaction may fail, or the process may exit while it waits.
        self._ended.difference_update(ended)

    def _renewed(self, lease_id: str) -> Lease:
        with self._lock:
            if not (self._heartbeat and self._heartbeat.is_alive()):
                self._live = set()  # After a fork, any that are left belong to the parent.
                self._heartbeat = threading.Thread(target=self._beat, daemon=True)
                self._heartbeat.start()
                atexit.register(self._end_all)
            self._live.add(lease_id)
        return Lease(lease_id, partial(self._ended.add, lease_id))

    def _beat(self) -> None:
        renewed = time.time()
        while True:
            time.sleep(1)
            if self._ended or abs(time.time() - renewed) >= _RENEW_EVERY:
                with suppress(StoreError):  # The next try may still be in time.
                    self._renew()
                    renewed = time.time()
            with self._lock:
                if not self._live:
                    atexit.unregister(self._end_all)
                    self._heartbeat = None
                    return

    def _renew(self) -> None:
        with self._transaction() as connection:
            own = db.leases.update().where(db.leases.c.id.in_(self._live.copy()))
            connection.execute(own, {"expires": time.time() + TERM})

    def _end_all(self) -> None:
        if self._heartbeat and self._heartbeat.is_alive():
            self._ended.update(self._live.copy())
            with suppress(StoreError):
                self._renew()


def _add(connection: sa.Connection, files: Iterable[str]) -> str:
    lease_id = new_id()
    row = {"id": lease_id, "files": list(files), "expires": time.time() + TERM}
    connection.execute(db.leases.insert(), row)
    return lease_id
