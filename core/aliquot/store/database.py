"""The catalog's tables, and its transactions on SQLite or PostgreSQL."""

import os
import re
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

import sqlalchemy as sa

from aliquot.errors import first_line
from aliquot.io.storage import AnyPath
from aliquot.store import integrity
from aliquot.store.integrity import Total, checksum_sql
from aliquot.store.spec import StoreError

SQLITE = "aliquot-catalog.sqlite"
SECRETS = ("password", "sslpassword", "oauth_client_secret")

Address: TypeAlias = sa.URL | Path
Given: TypeAlias = str | os.PathLike[str] | None

_FILE = re.compile(r"(?!.*(://|:.*@|password ?=)).*\.(sqlite3?|db)", re.IGNORECASE)

FOREVER = 2**62
_PATIENCE = 120
"""Seconds to wait for another writer's transaction."""
_LOCK_TIMEOUT = "55P03"
_FAILURES = (sa.exc.SQLAlchemyError, sqlite3.Error, UnicodeDecodeError)

tables = sa.MetaData()

s3_tables = sa.MetaData()
"""What only the catalog of a store on S3 has."""
FILE_NAMES = Total("file_names", "files", checksum_sql("{row}", ["name"]))


def address_of(folder: AnyPath, given: Given) -> Address:
    text = None if given is None else str(given)
    if isinstance(folder, Path):
        return folder / SQLITE if text is None else _url(text)
    if text and _FILE.fullmatch(text):
        return Path(text).expanduser().absolute()
    if text and text.startswith("postgres"):
        return _url(text)
    raise StoreError(
        f"The catalog of {folder} cannot be on S3, which has no transactions. Give as its catalog "
        "a PostgreSQL URL, or a local file whose name ends in .sqlite if one machine uses the store."
    )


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


def without_secrets(address: Address) -> str:
    if isinstance(address, Path):
        return str(address)
    return address._replace(password=None).difference_update_query(SECRETS).render_as_string()


def _column(name: str, kind: Any = sa.BigInteger, **settings: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, **{"nullable": False, "autoincrement": False, **settings})


head = sa.Table("head", tables, _column("version"), _column("horizon"), _column("removals"))
commits = sa.Table(
    "commits",
    tables,
    _column("version", primary_key=True),
    _column("time", sa.Double),
    _column("operation", sa.Text),
    _column("rows"),
    _column("columns", sa.JSON),
    _column("batch_id", sa.Text, nullable=True, unique=True),
)
schemas = sa.Table(
    "schemas", tables, _column("version", primary_key=True), _column("content", sa.Text)
)
files = sa.Table(
    "files",
    tables,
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
    tables,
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
    tables,
    _column("name", sa.Text, primary_key=True),
    _column("version"),
    _column("time", sa.Double),
)
owner = sa.Table("owner", s3_tables, _column("id", sa.Text))
leases = sa.Table(
    "leases",
    s3_tables,
    _column("id", sa.Text, primary_key=True),
    _column("files", sa.JSON),
    _column("expires", sa.Double),
)

_TAKE_TURN = head.update().values(version=head.c.version)

HISTORY = (commits, files, runs)
"""The tables that grow with every commit. The others are checked in every transaction."""
_ITS_FILE = f"select {checksum_sql('files', files.c.keys())} from files where name = {{row}}.file"
LIVE_RUNS = Total(
    "live_runs",
    "runs",
    f"({Total.of(runs).checksum} + ({_ITS_FILE}))",
    "{row}.until > (select version from head)",
)


class Database:
    def __init__(self, address: Address, store_id: str, *, for_s3: bool) -> None:
        self._address, self._store_id, self._space = address, store_id, f"aliquot_{store_id}"
        self.name, self._is_for_s3 = without_secrets(address), for_s3
        small = (head, schemas, snapshots, *((owner, leases) if for_s3 else ()))
        self._small = list(map(Total.of, small))
        if isinstance(address, Path):
            self._writer = self._reader = _sqlite(address)
        else:
            self._writer = _postgres(address).execution_options(
                schema_translate_map={None: self._space}
            )
            self._reader = self._writer.execution_options(isolation_level="REPEATABLE READ")
        self._process = os.getpid()
        weakref.finalize(self, _close, self._writer, self._process)

    @contextmanager
    def creating(self) -> Iterator[sa.Connection]:
        if isinstance(self._address, Path):
            self._address.write_bytes(b"")
        with self._transaction(self._writer) as connection:
            if not isinstance(self._address, Path):
                connection.execute(sa.schema.CreateSchema(self._space))
            tables.create_all(connection, checkfirst=False)
            if self._is_for_s3:
                s3_tables.create_all(connection, checkfirst=False)
                connection.execute(owner.insert(), {"id": self._store_id})
            self._add_checksums(connection)
            yield connection

    def discard(self) -> None:
        """Undo `creating`, for a store that never came to be."""
        if isinstance(self._address, Path):
            self._writer.dispose()
            for ending in ("", "-journal"):
                Path(f"{self._address}{ending}").unlink(missing_ok=True)
        else:
            with self._transaction(self._writer) as connection:
                connection.execute(sa.schema.DropSchema(self._space, cascade=True))

    def check_owner(self) -> None:
        """With another store's catalog, a vacuum would take all of this one's files for litter."""
        with self.reading() as connection:
            if connection.execute(owner.select()).scalar() != self._store_id:
                raise StoreError(f"The catalog {self.name} is another store's. Give this one's.")

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A transaction in which every query sees the same commits."""
        with self._transaction(self._reader) as connection:
            self.check(connection, *self._small)
            yield connection

    @contextmanager
    def writing(self) -> Iterator[tuple[sa.Connection, sa.Row[Any]]]:
        """A transaction and the row of `head`. Updating that row makes writers take turns."""
        with self._transaction(self._writer) as connection:
            connection.execute(_TAKE_TURN)  # SQLite has RETURNING only from 3.35 on.
            self._add_checksums(connection)
            self.check(connection, *self._small)
            yield connection, connection.execute(head.select()).one()

    def check(self, connection: sa.Connection, *totals: Total) -> None:
        """Compare rows with their checksums. PostgreSQL has its own, for pages."""
        if isinstance(self._address, Path):
            integrity.check_totals(connection, totals)

    def check_history(self, connection: sa.Connection, *wanted: sa.Table) -> None:
        """Check tables that take long, once for each connection."""
        for table in wanted if isinstance(self._address, Path) else ():
            if table not in connection.info:
                integrity.check_table(connection, table)
                connection.info[table] = True

    def verify(self) -> None:
        """Check every table, on a new connection, which has none of their pages in memory."""
        if isinstance(self._address, Path):
            with Database(self._address, self._store_id, for_s3=self._is_for_s3).reading() as fresh:
                self.check_history(fresh, *HISTORY)
                self.check(fresh, LIVE_RUNS, FILE_NAMES)

    def _add_checksums(self, connection: sa.Connection) -> None:
        if isinstance(self._address, Path) and not integrity.has_checksums(connection):
            totals = [*self._small, *map(Total.of, HISTORY), LIVE_RUNS, FILE_NAMES]
            integrity.add_checksums(connection, totals)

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
        except _FAILURES as error:
            raise StoreError(self._explain(getattr(error, "orig", error))) from None

    def _explain(self, error: BaseException) -> str:
        cause, advice = (
            first_line(error),
            "Check that it is there and writable. If it is damaged, restore it from a backup.",
        )
        if isinstance(url := self._address, sa.URL):
            given = [value for name in SECRETS for value in url.normalized_query.get(name, ())]
            for secret in filter(None, [url.password, *given]):
                cause = re.sub(re.escape(secret), "***", cause)
            advice = "Check the server, and give a password in PGPASSWORD, ~/.pgpass or the URL."
        if getattr(error, "sqlstate", None) == _LOCK_TIMEOUT or cause == "database is locked":
            advice = "Another process has held it for too long. End that one, or try again."
        return f"Cannot use the catalog {self.name}: {cause}. {advice}"


def _close(engine: sa.Engine, process: int) -> None:
    engine.dispose(close=os.getpid() == process)


def _sqlite(path: Path) -> sa.Engine:
    # The empty host keeps the server of a UNC path from being taken for one.
    name = quote(path.as_posix(), errors="surrogateescape")
    uri = f"file:///{name.removeprefix('/')}"

    def connect() -> sqlite3.Connection:
        # With mode=rw, a lost catalog is an error instead of a new, empty one.
        connection = sqlite3.connect(
            f"{uri}?mode=rw",
            _PATIENCE,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        # Unlike a write-ahead log, a rollback journal works on network file systems.
        connection.execute("pragma journal_mode = persist")
        connection.executescript("pragma synchronous = full; pragma fullfsync = on")
        connection.execute("pragma trusted_schema = on")  # The triggers call a function of ours.
        connection.create_function(integrity.FUNCTION, -1, integrity.row_checksum)
        return connection

    engine = sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool, max_overflow=-1)
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("begin"))
    return engine


def _postgres(url: sa.URL) -> sa.Engine:
    try:
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query}),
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
    return engine


def _limit_waiting(connection: Any, _: object) -> None:
    """By default PostgreSQL waits for a lock for ever. A limit of the user's own stays."""
    connection.execute(
        "select set_config('lock_timeout', %s, false) where current_setting('lock_timeout') = '0'",
        [f"{_PATIENCE}s"],
    )
    connection.commit()
