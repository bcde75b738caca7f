"""The record of a store's versions. A change exists once its one transaction here has ended.

A run is part of the versions from its `since` up to its `until`. Compaction makes no version: it
ends some runs at the version that it read, and starts their replacements there.
"""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from aliquot.io.leases import COMPACTION_LOCK, FileLeases, Lease, Leases
from aliquot.io.storage import AnyPath
from aliquot.store import database as db
from aliquot.store.leases import CatalogLeases
from aliquot.store.records import Commit, DataFile, Operation, Run, State
from aliquot.store.schema import Schema, decode
from aliquot.store.spec import Spec, StoreError

SQLITE = "aliquot-catalog.sqlite"
_SQLITE_FILE = re.compile(r"(?!.*(://|:.*@|password ?=)).*\.(sqlite3?|db)", re.IGNORECASE)

_VERSION = sa.bindparam("at", type_=sa.BigInteger)
_SCHEMA = (
    sa.select(db.schemas.c.content)
    .where(db.schemas.c.version <= _VERSION)
    .order_by(db.schemas.c.version.desc())
    .limit(1)
)
_TIME = sa.select(db.commits.c.time).where(db.commits.c.version == _VERSION)
_ADD_FILES, _ADD_RUNS, _ADD_COMMIT = db.files.insert(), db.runs.insert(), db.commits.insert()
_SET_HEAD = db.head.update()
_BATCH = db.commits.select().where(db.commits.c.batch_id == sa.bindparam("id"))

RunFilter = sa.ColumnElement[bool]
WITH_KEYS: RunFilter = (
    sa.exists()
    .where(db.files.c.name == db.runs.c.file, db.files.c.kind != "update")
    .correlate(db.runs)
)
"""The runs that make or remove rows."""


class Catalog:
    """`location` is a PostgreSQL URL, a SQLite file, or None for the one in the folder.

    On a disk leases are locked files. S3 has no locks, so there they are rows of the catalog.
    """

    def __init__(self, folder: AnyPath, spec: Spec, location: str | None) -> None:
        self.folder, self.spec = folder, spec
        self.database: db.Database
        self.leases: Leases
        self.creation_lock: Path | None = None
        """Where there is no file to lock, each contender makes a catalog of its own."""
        if isinstance(folder, Path):
            if location is None:
                self.database = db.Sqlite(folder / SQLITE, with_leases=False)
            else:
                self.database = db.Postgres(location, spec.id, with_leases=False)
            self.leases, self.creation_lock = FileLeases(folder), folder / COMPACTION_LOCK
            return
        if location and _SQLITE_FILE.fullmatch(location):
            self.database = db.Sqlite(Path(location).expanduser().absolute(), with_leases=True)
            self.creation_lock = Path(f"{self.database.name}.lock")
        elif location and location.startswith("postgres"):
            self.database = db.Postgres(location, spec.id, with_leases=True)
        else:
            raise StoreError(
                f"The catalog of {folder} cannot be on S3, which has no transactions. Give as its "
                "catalog a PostgreSQL URL, or a local file whose name ends in .sqlite if one "
                "machine uses the store."
            )
        self.leases = CatalogLeases(self.database)

    def create(self) -> None:
        schema = Schema.untyped(self.spec.identity)
        with self.database.creating() as connection:
            connection.execute(db.head.insert(), {"version": 0, "horizon": 0, "removals": 0})
            connection.execute(db.schemas.insert(), {"version": 0, "content": schema.encode()})
            if self.database.with_leases:
                connection.execute(db.owner.insert(), {"id": self.spec.id})
            _record(connection, 0, "create", 0, list(schema.fields), None)

    def head(self) -> sa.Row[Any]:
        with self.database.reading() as connection:
            return connection.execute(db.HEAD).one()

    def schema(self) -> Schema:
        with self.database.reading() as connection:
            return _schema(connection, db.FOREVER)

    def state(self, wanted: int | str | None = None, *only: RunFilter) -> State:
        """A version or a snapshot, or some of its runs, under a lease on their files."""
        while True:
            state, removals = self._state(wanted, *only)
            files = {run.file.name for run in state.runs}
            # Who may not write relies on the grace period.
            with suppress(OSError, StoreError):
                state = replace(state, lease=self.leases.take(files))
            if self.head().removals == removals or files <= self.file_names():
                return state

    def _state(self, wanted: int | str | None, *only: RunFilter) -> tuple[State, int]:
        """With how often runs had been removed."""
        files_query, runs_query = _state_queries(*only)
        with self.database.reading() as connection:
            head = connection.execute(db.HEAD).one()
            version = _resolve(connection, head, wanted)
            if version == head.version:
                self.database.check(connection, db.LIVE_RUNS)
            else:
                self.database.check_history(connection, db.files, db.runs)
            schema = _schema(connection, version)
            committed = connection.execute(_TIME, {"at": version}).scalar_one()
            file_rows = connection.execute(files_query, {"at": version}).all()
            run_rows = connection.execute(runs_query, {"at": version}).all()
        files = {
            name: DataFile(name, kind, frozenset(columns), rows, size, row_bytes, clocks)
            for name, kind, columns, clocks, rows, size, row_bytes in file_rows
        }
        runs = tuple(
            Run(files[r.file], r.partition, r.since, r.start, tuple(map(tuple, r.buckets)))
            for r in run_rows
        )
        return State(self.folder, self.spec, version, committed, schema, runs), head.removals

    def file_names(self) -> set[str]:
        with self.database.reading() as connection:
            self.database.check(connection, db.LIVE_RUNS, db.FILE_NAMES)
            return set(connection.execute(sa.select(db.files.c.name)).scalars())

    def replayed(self, batch_id: str | None) -> Commit | None:
        """The commit that has this batch id already."""
        if batch_id is None:
            return None
        with self.database.reading() as connection:
            return self._replayed(connection, batch_id)

    def commit(
        self,
        operation: Operation,
        change: Callable[[Schema, int], Schema],
        columns: Sequence[str],
        runs: Sequence[Run] = (),
        lease: Lease | None = None,
        batch_id: str | None = None,
    ) -> Commit:
        """Make the next version. `change` gets the schema as other writers have left it."""
        with self.database.writing() as (connection, head):
            if batch_id is not None and (earlier := self._replayed(connection, batch_id)):
                return earlier
            if lease:
                self.leases.confirm(lease, connection)
            version = head.version + 1
            before = _schema(connection, version)
            if (after := change(before, version)) is not before:
                connection.execute(
                    db.schemas.insert(), {"version": version, "content": after.encode()}
                )
            add_runs(connection, runs, version)
            connection.execute(_SET_HEAD, {"version": version})
            rows = sum(run.rows for run in runs)
            return _record(connection, version, operation, rows, columns, batch_id)

    def history(self, limit: int | None) -> list[Commit]:
        query = db.commits.select().order_by(db.commits.c.version.desc()).limit(limit)
        with self.database.reading() as connection:
            self.database.check_history(connection, db.commits)
            return list(map(_commit, connection.execute(query).mappings()))

    def snapshots(self) -> dict[str, int]:
        with self.database.reading() as connection:
            return named_versions(connection)

    def add_snapshot(self, name: str, wanted: int | str | None) -> None:
        with self.database.writing() as (connection, head):
            version = _resolve(connection, head, wanted)
            taken = named_versions(connection).get(name)
            if taken is None:
                row = {"name": name, "version": version, "time": time.time()}
                connection.execute(db.snapshots.insert(), row)
            elif taken != version:
                raise StoreError(
                    f"The snapshot {name!r} is of version {taken}, and never moves. Choose another "
                    "name, or drop it first."
                )

    def drop_snapshot(self, name: str) -> None:
        with self.database.writing() as (connection, head):
            _resolve(connection, head, name)
            connection.execute(db.snapshots.delete().where(db.snapshots.c.name == name))

    def _replayed(self, connection: sa.Connection, batch_id: str) -> Commit | None:
        self.database.check_history(connection, db.commits)
        row = connection.execute(_BATCH, {"id": batch_id}).mappings().first()
        return replace(_commit(row), is_replay=True) if row else None


@lru_cache(8)
def _state_queries(
    *only: RunFilter,
) -> tuple[sa.Select[*tuple[Any, ...]], sa.Select[*tuple[Any, ...]]]:
    """For a version's files and its runs. Building them takes longer than running them."""
    run = db.runs.c
    runs = db.runs.select().where(run.since <= _VERSION, run.until > _VERSION, *only)
    files = db.files.select().where(db.files.c.name.in_(runs.with_only_columns(run.file)))
    return files, runs.order_by(run.since, run.position)


def add_runs(connection: sa.Connection, runs: Sequence[Run], version: int) -> None:
    if not runs:
        return
    files = [
        {**vars(file), "columns": sorted(file.columns)}
        for file in dict.fromkeys(run.file for run in runs)
    ]
    rows = [
        {
            "file": run.file.name,
            "partition": run.partition,
            "start": run.start,
            "rows": run.rows,
            "buckets": run.buckets,
            "since": version,
            "position": position,
            "until": db.FOREVER,
        }
        for position, run in enumerate(runs)
    ]
    connection.execute(_ADD_FILES, files)
    connection.execute(_ADD_RUNS, rows)


def named_versions(connection: sa.Connection) -> dict[str, int]:
    query = db.snapshots.select().order_by(db.snapshots.c.version, db.snapshots.c.time)
    return {row.name: row.version for row in connection.execute(query)}


def _resolve(connection: sa.Connection, head: sa.Row[Any], wanted: int | str | None) -> int:
    if wanted is None:
        return int(head.version)
    named = named_versions(connection)
    if isinstance(wanted, str):
        if wanted not in named:
            listed = ", ".join(map(repr, list(named)[-8:])) or "none yet"
            raise StoreError(f"There is no snapshot {wanted!r}. The snapshots are: {listed}.")
        return named[wanted]
    if not (head.horizon <= wanted <= head.version or wanted in named.values()):
        cause = "was vacuumed away" if 0 <= wanted < head.horizon else "does not exist"
        raise StoreError(
            f"Version {wanted} {cause}. Read one from {head.horizon} to {head.version}, or a "
            "named snapshot."
        )
    return int(wanted)


def _schema(connection: sa.Connection, version: int) -> Schema:
    return decode(connection.execute(_SCHEMA, {"at": version}).scalar_one())


def _record(
    connection: sa.Connection,
    version: int,
    operation: Operation,
    rows: int,
    columns: Sequence[str],
    batch_id: str | None,
) -> Commit:
    row = {
        "version": version,
        "time": time.time(),
        "operation": operation,
        "rows": rows,
        "columns": list(columns),
        "batch_id": batch_id,
    }
    connection.execute(_ADD_COMMIT, row)
    return _commit(row)


def _commit(row: Any) -> Commit:
    moment = datetime.fromtimestamp(row["time"], UTC)
    return Commit(**{**row, "time": moment, "columns": tuple(row["columns"])})
