"""The catalog's tables, and its transactions on SQLite or PostgreSQL."""

import os
import sqlite3
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa

from aliquot.errors import first_line
from aliquot.store.spec import StoreError

FOREVER = 2**62
_LOCK_WAIT = 120
"""Seconds to wait for another writer's transaction."""
_LOCK_TIMEOUT = "55P03"
_FAILURES = (sa.exc.SQLAlchemyError, sqlite3.Error, UnicodeDecodeError)
_SECRETS = ("password", "sslpassword", "oauth_client_secret")

_tables = sa.MetaData()


def _column(name: str, kind: Any = sa.BigInteger, **settings: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, **{"nullable": False, "autoincrement": False, **settings})


head = sa.Table("head", _tables, _column("version"), _column("horizon"), _column("removals"))
commits = sa.Table(
    "commits",
    _tables,
    _column("version", primary_key=True),
    _column("time", sa.Double),
    _column("operation", sa.Text),
    _column("rows"),
    _column("columns", sa.JSON),
    _column("batch_id", sa.Text, nullable=True, unique=True),
)
schemas = sa.Table(
    "schemas", _tables, _column("version", primary_key=True), _column("content", sa.Text)
)
files = sa.Table(
    "files",
    _tables,
    _column("name", sa.Text, primary_key=True),
    _column("kind", sa.Text),
    _column("columns", sa.JSON),
    _column("clocks", sa.JSON),
    _column("rows"),
    _column("size"),
    _column("row_bytes"),
)
runs = sa.Table(
    "runs",
    _tables,
    _column("file", sa.Text, index=True),
    _column("partition", sa.Text),
    _column("start"),
    _column("rows"),
    _column("buckets", sa.JSON),
    _column("since"),
    _column("position"),
    _column("until", index=True),
    _column("replaced", sa.Double, nullable=True),
)
snapshots = sa.Table(
    "snapshots",
    _tables,
    _column("name", sa.Text, primary_key=True),
    _column("version"),
    _column("time", sa.Double),
)
owner = sa.Table("owner", _tables, _column("id", sa.Text))
leases = sa.Table(
    "leases",
    _tables,
    _column("id", sa.Text, primary_key=True),
    _column("files", sa.JSON),
    _column("expires", sa.Double),
)
folders = sa.Table("folders", _tables, _column("catalog", sa.Text), _column("paths", sa.JSON))

_HISTORY = (commits, files, runs)
"""The tables that grow with every commit. The others are checked in every transaction."""
_LOCK_HEAD = head.update().values(version=head.c.version)
HEAD = head.select()


@dataclass(frozen=True)
class Checksum:
    """The sum of a CRC over some rows of a table. In its SQL, `{row}` stands for one.

    SQLite has no checksums, and would read a flipped bit as data. Triggers keep these sums, so a
    lost row shows as a changed one does. They only ever add and subtract, so no later write can
    make damage pass.
    """

    name: str
    table: str
    crc: str
    where: str = "1"

    @classmethod
    def of(cls, table: sa.Table) -> "Checksum":
        return cls(table.name, table.name, _crc_sql("{row}", table.c.keys()))

    @property
    def actual(self) -> str:
        query = f"select coalesce(sum({self.crc}), 0) from {self.table} where {self.where}"
        return query.format(row=self.table)

    def triggers(self) -> list[str]:
        change = f"update checksums set total = total {{sign}} {self.crc} "
        change += f"where name = '{self.name}' and {self.where};"
        added, removed = change.format(sign="+", row="new"), change.format(sign="-", row="old")
        bodies = {"insert": added, "delete": removed, "update": removed + added}
        return [
            f"create trigger {self.name}_{event} after {event} on {self.table} begin {body} end"
            for event, body in bodies.items()
        ]


def _crc(*cells: object) -> int:
    return zlib.crc32(repr(cells).encode())


def _crc_sql(row: str, columns: Iterable[str]) -> str:
    return f"aliquot_checksum({', '.join(f'{row}.[{column}]' for column in columns)})"


_ITS_FILE = f"select {_crc_sql('files', files.c.keys())} from files where name = {{row}}.file"
LIVE_RUNS = Checksum(
    "live_runs",
    "runs",
    f"({Checksum.of(runs).crc} + ({_ITS_FILE}))",
    "{row}.until > (select version from head)",
)
FILE_NAMES = Checksum("file_names", "files", _crc_sql("{row}", ["name"]))


class Database:
    """Only one `with_leases` has the tables `owner` and `leases`."""

    name: str
    """Its path, or its URL without secrets."""
    _advice: str

    def __init__(self, writer: sa.Engine, reader: sa.Engine, with_leases: bool) -> None:
        self._writer, self._reader, self._process = writer, reader, os.getpid()
        self.with_leases = with_leases
        self._small = (head, schemas, snapshots, *((owner, leases) if with_leases else ()))
        self._always_checked = [Checksum.of(table) for table in self._small]
        weakref.finalize(self, _close, writer, self._process)

    @contextmanager
    def creating(self) -> Iterator[sa.Connection]:
        with self._transaction(self._writer) as connection:
            self._create(connection)
            yield connection

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A transaction in which every query sees the same commits."""
        with self._transaction(self._reader) as connection:
            self.check(connection, *self._always_checked)
            yield connection

    @contextmanager
    def writing(self) -> Iterator[tuple[sa.Connection, sa.Row[Any]]]:
        """A transaction and the row of `head`. Updating that row makes writers take turns."""
        with self._transaction(self._writer) as connection:
            connection.execute(_LOCK_HEAD)  # SQLite has RETURNING only from 3.35 on.
            self._add_checksums(connection)
            self.check(connection, *self._always_checked)
            yield connection, connection.execute(HEAD).one()

    def discard(self) -> None:
        """Undo `creating`, for a store that never came to be."""
        raise NotImplementedError

    def identity(self, connection: sa.Connection) -> str:
        """What tells it from a copy of itself, by whatever name it was reached."""
        raise NotImplementedError

    def check(self, connection: sa.Connection, *checksums: Checksum) -> None:
        """Compare rows with their checksums. PostgreSQL has its own, for pages."""

    def check_history(self, connection: sa.Connection, *tables: sa.Table) -> None:
        """Check tables that take long, once for each connection."""

    def verify(self) -> None:
        """Check every table."""

    def _add_checksums(self, connection: sa.Connection) -> None:
        """Unless it has them."""

    def _create(self, connection: sa.Connection) -> None:
        _tables.create_all(connection, [*self._small, *_HISTORY], checkfirst=False)
        self._add_checksums(connection)

    def _redacted(self, text: str) -> str:
        return text

    @contextmanager
    def _transaction(self, engine: sa.Engine) -> Iterator[sa.Connection]:
        if self._process != os.getpid():
            # After a fork, the pool's connections are still the parent's.
            self._process = os.getpid()
            self._writer.dispose(close=False)
        try:
            with engine.begin() as connection:
                try:
                    yield connection
                except _FAILURES:
                    connection.invalidate()  # It would remember damaged pages after a repair.
                    raise
        except _FAILURES as failure:
            error = getattr(failure, "orig", failure)
            cause, advice = self._redacted(first_line(error)), self._advice
            if getattr(error, "sqlstate", None) == _LOCK_TIMEOUT or cause == "database is locked":
                advice = "Another process has held it for too long. End that one, or try again."
            raise StoreError(f"Cannot use the catalog {self.name}: {cause}. {advice}") from None


def _close(engine: sa.Engine, process: int) -> None:
    engine.dispose(close=os.getpid() == process)


class Sqlite(Database):
    _advice = "Check that it is there and writable. If it is damaged, restore it from a backup."

    def __init__(self, path: Path, with_leases: bool) -> None:
        self.path, self.name = path, str(path)
        engine = sa.create_engine(
            "sqlite://", creator=lambda: _connect(path), poolclass=sa.QueuePool, max_overflow=-1
        )
        sa.event.listen(engine, "begin", lambda connection: _driver(connection).execute("begin"))
        super().__init__(engine, engine, with_leases)

    @contextmanager
    def creating(self) -> Iterator[sa.Connection]:
        self.path.write_bytes(b"")
        with super().creating() as connection:
            yield connection

    def discard(self) -> None:
        self._writer.dispose()
        for ending in ("", "-journal"):
            Path(f"{self.path}{ending}").unlink(missing_ok=True)

    def identity(self, connection: sa.Connection) -> str:
        return self.path.resolve().as_uri()

    def check(self, connection: sa.Connection, *checksums: Checksum) -> None:
        for checksum in checksums if _has_checksums(connection) else ():
            if _driver(connection).execute(_comparison(checksum)).fetchall() != [(True,)]:
                raise sqlite3.IntegrityError(f"its table {checksum.table} fails its checksum")

    def check_history(self, connection: sa.Connection, *tables: sa.Table) -> None:
        for table in tables:
            if table not in connection.info:
                agreement_of_indexes = f"pragma integrity_check({table.name})"
                if _driver(connection).execute(agreement_of_indexes).fetchone() != ("ok",):
                    raise sqlite3.IntegrityError(f"its table {table.name} is malformed")
                self.check(connection, Checksum.of(table))
                connection.info[table] = True

    def verify(self) -> None:
        """On a new connection, which has none of the pages in memory."""
        with Sqlite(self.path, self.with_leases).reading() as fresh:
            self.check_history(fresh, *_HISTORY)
            self.check(fresh, LIVE_RUNS, FILE_NAMES)

    def _add_checksums(self, connection: sa.Connection) -> None:
        if _has_checksums(connection):
            return
        execute = _driver(connection).execute
        execute("create table checksums (name text, total integer)")
        for checksum in (*self._always_checked, *map(Checksum.of, _HISTORY), LIVE_RUNS, FILE_NAMES):
            execute(f"insert into checksums values (?, ({checksum.actual}))", [checksum.name])
            for trigger in checksum.triggers():
                execute(trigger)
        execute("pragma user_version = 1")


def _connect(path: Path) -> sqlite3.Connection:
    # The empty host keeps the server of a UNC path from being taken for one.
    name = quote(path.as_posix(), errors="surrogateescape").removeprefix("/")
    # With mode=rw, a lost catalog is an error instead of a new, empty one.
    uri = f"file:///{name}?mode=rw"
    connection = sqlite3.connect(
        uri, _LOCK_WAIT, isolation_level=None, check_same_thread=False, uri=True
    )
    # Unlike a write-ahead log, a rollback journal works on network file systems.
    connection.execute("pragma journal_mode = persist")
    connection.executescript("pragma synchronous = full; pragma fullfsync = on")
    connection.execute("pragma trusted_schema = on")  # The triggers call a function of ours.
    connection.create_function("aliquot_checksum", -1, _crc)
    return connection


def _driver(connection: sa.Connection) -> sqlite3.Connection:
    """For the statements of every transaction, which take less time than SQLAlchemy would."""
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver


def _has_checksums(connection: sa.Connection) -> bool:
    """A catalog of release 0.2.0 has none until it is written to."""
    return bool(_driver(connection).execute("pragma user_version").fetchone()[0])


@cache
def _comparison(checksum: Checksum) -> str:
    return f"select total = ({checksum.actual}) from checksums where name = '{checksum.name}'"


class Postgres(Database):
    _advice = "Check the server, and give a password in PGPASSWORD, ~/.pgpass or the URL."

    def __init__(self, text: str, store_id: str, with_leases: bool) -> None:
        self._url = url = _url(text)
        self._schema = f"aliquot_{store_id}"
        self.name = url._replace(password=None).difference_update_query(_SECRETS).render_as_string()
        query = {"connect_timeout": "10", **url.query}
        try:
            engine = sa.create_engine(
                url.set(drivername="postgresql+psycopg", query=query),
                isolation_level="READ COMMITTED",
                pool_pre_ping=True,
                pool_size=2,
                max_overflow=-1,
            )
        except ImportError:
            raise StoreError(
                "A PostgreSQL catalog needs psycopg. Install Aliquot with its extra 'postgres'."
            ) from None
        sa.event.listen(engine, "connect", _limit_waiting)
        writer = engine.execution_options(schema_translate_map={None: self._schema})
        reader = writer.execution_options(isolation_level="REPEATABLE READ")
        super().__init__(writer, reader, with_leases)

    def discard(self) -> None:
        with self._transaction(self._writer) as connection:
            connection.execute(sa.schema.DropSchema(self._schema, cascade=True))

    def identity(self, connection: sa.Connection) -> str:
        query = "select current_database() || '/' || oid from pg_namespace where nspname = :name"
        return str(connection.execute(sa.text(query), {"name": self._schema}).scalar())

    def _create(self, connection: sa.Connection) -> None:
        connection.execute(sa.schema.CreateSchema(self._schema))
        super()._create(connection)

    def _redacted(self, text: str) -> str:
        given = [value for name in _SECRETS for value in self._url.normalized_query.get(name, ())]
        for secret in filter(None, [self._url.password, *given]):
            text = text.replace(secret, "***")
        return text


def _url(text: str) -> sa.URL:
    advice = "Write it as postgresql://user:password@host/database, with any @ in it as %40."
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise StoreError(f"The catalog's URL cannot be understood. {advice}") from None
    is_postgres = url.drivername in ("postgres", "postgresql", "postgresql+psycopg")
    if not is_postgres or text.count("@") > (url.username is not None):
        raise StoreError(f"The catalog's URL is not one of PostgreSQL. {advice}")
    return url.set(drivername="postgresql")


def _limit_waiting(connection: Any, _: object) -> None:
    """By default PostgreSQL waits for a lock for ever. A limit of the user's own stays."""
    connection.execute(
        "select set_config('lock_timeout', %s, false) where current_setting('lock_timeout') = '0'",
        [f"{_LOCK_WAIT}s"],
    )
    connection.commit()
