"""Leases for a store on S3, which has no locks: rows of the catalog that run out unless renewed.

Vacuums and commits take turns there, so a writer whose lease ran out is refused, and never commits
files that are gone.
"""

import atexit
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import sqlalchemy as sa

from aliquot.io.leases import Lease, new_id
from aliquot.store import database as db
from aliquot.store.spec import StoreError

TERM = 15 * 60
"""Seconds. It also has to cover the difference between two machines' clocks."""
_RENEW_EVERY = 60
_COMPACTING = "upkeep"
"""In place of files, the lease of an automatic compaction lists this."""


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
