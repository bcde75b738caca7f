"""A DuckDB that sees only the tables that it is given: no other file, network or setting.

Two guards stand behind each other. `syntax.parse` must find one SELECT that names nothing else,
and the database that runs it has external access off and its configuration locked.
"""

import atexit
import os
import re
import tempfile
import threading
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl
import pyarrow as pa

from aliquot.engine.columns import ROW, check_names, identifier
from aliquot.engine.executor import cores
from aliquot.engine.formatting import parse_bytes
from aliquot.errors import AliquotError, QueryError, first_line
from aliquot.sql import arrow
from aliquot.sql.arrow import Part

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


__all__ = ["Part"]  # For type checkers, which see it as an import.

Stream = Callable[[list[str]], Iterable[Part]]
"""Yields a table's rows, with the columns asked for."""
Stored: TypeAlias = Mapping[str, str | os.PathLike[str]]
"""Tables that `store` wrote, by their names in SQL."""

TABLE = "data"
PLACE = "__aliquot_place__"
NO_TABLES: Stored = {}
_THREAD_BYTES = 64 * 10**6
"""With less than this each, DuckDB's threads run out of memory before they can spill."""
_polars_types: dict[str, pl.DataType] = {}
"""By DuckDB's names for them."""


class OutOfMemory(QueryError):
    """A query needs more memory than DuckDB may use, for work that it cannot spill."""


@cache
def _folder() -> Path:
    """For what DuckDB spills, and for the stored tables."""
    folder = tempfile.TemporaryDirectory(prefix="aliquot-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return Path(folder.name)


def _open(budget: str | None, files: Sequence[str]) -> "DuckDBPyConnection":
    import duckdb

    off = (
        "autoinstall_known_extensions",
        "autoload_known_extensions",
        "python_enable_replacements",
    )
    spill = str(_folder() / uuid.uuid4().hex)
    config: dict[str, Any] = {**dict.fromkeys(off, False), "temp_directory": spill}
    if budget:
        memory = parse_bytes(budget)
        threads = max(1, min(cores(), memory // _THREAD_BYTES))
        config |= {"memory_limit": f"{memory}B", "threads": threads}
    database = duckdb.connect(config=config)
    database.execute(
        f"set allowed_paths = {literals(files)}; set allowed_directories = {literals([_folder()])};"
        "set global TimeZone = 'UTC'; set enable_external_access = false;"
        "set enable_progress_bar = true; set enable_progress_bar_print = false;"
        "set parquet_metadata_cache = true; set lock_configuration = true"
    )
    return database


class _Database:
    """Beside the stored tables, it may read only `files`. Another `version` of those needs another."""

    def __init__(
        self, budget: str | None, files: Sequence[str] = (), version: object = None
    ) -> None:
        self._root, self._lock = _open(budget, files), threading.Lock()
        self._attached: set[Path] = set()

    def cursor(self, tables: Stored) -> "DuckDBPyConnection":
        connection = self._root.cursor()
        for name, table in tables.items():
            path = Path(table)
            # ATTACH IF NOT EXISTS can wait forever for a file that another database has open.
            with self._lock:
                if path not in self._attached:
                    connection.execute(f"attach {literal(str(path))} as {path.stem} (read_only)")
                    self._attached.add(path)
            connection.execute(f"create temp view {identifier(name)} as from {path.stem}.{TABLE}")
        return connection


_shared, _of_files = cache(_Database), lru_cache(1)(_Database)


def _budget() -> str | None:
    return os.environ.get("ALIQUOT_MEMORY")


@contextmanager
def connect(
    tables: Stored = NO_TABLES, files: Sequence[str] = (), version: str | None = None
) -> Iterator["DuckDBPyConnection"]:
    """A connection that sees `tables`, and may read `files` in a database that is theirs alone."""
    with _as_query_errors():
        database = _of_files(_budget(), tuple(files), version) if files else _shared(_budget())
        with database.cursor(tables) as connection:
            yield connection


_idle: "deque[tuple[object, DuckDBPyConnection, dict[str, arrow.Slot]]]" = deque(maxlen=64)
"""Connections by what they see. Making their views anew takes as long as a small query."""
_idle_lock = threading.Lock()


@contextmanager
def holding(
    frames: Mapping[str, Part], aliases: Mapping[str, str], tables: Stored = NO_TABLES
) -> Iterator["DuckDBPyConnection"]:
    """A connection that sees `tables`, and these frames with their columns under `aliases`."""
    given = {name: arrow.of(frame, aliases) for name, frame in frames.items()}
    paths = {name: os.fspath(table) for name, table in tables.items()}
    sees = _budget(), paths, {name: rows.schema for name, rows in given.items()}
    with _idle_lock:
        if found := next((own for own in reversed(_idle) if own[0] == sees), None):
            _idle.remove(found)
    with _as_query_errors():
        _, connection, slots = found or (sees, _shared(_budget()).cursor(tables), {})
        for name, rows in given.items():
            slots.setdefault(name, arrow.Slot(rows)).rows = rows
            if not found:
                connection.register(name, slots[name])
        yield connection
    for slot in slots.values():
        slot.rows = pa.Table.from_batches([], slot.rows.schema)
    with _idle_lock:
        _idle.append((sees, connection, slots))


@contextmanager
def _as_query_errors() -> Iterator[None]:
    import duckdb

    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise OutOfMemory(
            f"The query does not fit in memory: {first_line(error).partition(': ')[2]}. "
            "Filter or group by less, or raise ALIQUOT_MEMORY."
        ) from error
    except duckdb.Error as error:
        # What follows "LINE 1:" is the query as it was rewritten, not as the user wrote it.
        raise QueryError(" ".join(str(error).partition("\nLINE ")[0].split())) from error


def store(parts: Iterable[Part], no_rows: Part, aliases: Mapping[str, str]) -> Path:
    """Write a table in DuckDB's own format, which it then holds in memory as its budget allows."""
    path = _folder() / f"table_{uuid.uuid4().hex}.duckdb"
    attach = f"attach {literal(str(path))} as {path.stem} (recovery_mode no_wal_writes)"
    try:
        with connect() as connection, streaming(connection, lambda: parts, no_rows, aliases):
            connection.execute(f"{attach}; create table {path.stem}.{TABLE} as from {TABLE}")
            connection.execute(f"checkpoint {path.stem}; detach {path.stem}")
    except BaseException:
        discard(path)
        raise
    return path


def discard(path: Path) -> None:
    _of_files.cache_clear()
    with connect() as connection:
        connection.execute(f"detach database if exists {path.stem}")
    path.unlink(missing_ok=True)


@cache
def functions(condition: str) -> frozenset[str]:
    """The names of DuckDB's functions that meet a condition in every one of their forms."""
    query = f"select function_name from duckdb_functions() group by 1 having bool_and({condition})"
    with connect() as connection:
        return frozenset(name for (name,) in connection.execute(query).fetchall())


@contextmanager
def naming_columns(names: Collection[str]) -> Iterator[None]:
    """DuckDB sees only the columns that a query uses, so it cannot suggest the others."""
    try:
        yield
    except QueryError as error:
        if unknown := re.search(r'Referenced column "(.*?)" (?:was )?not found', str(error)):
            try:
                check_names([unknown[1]], names)
            except AliquotError as listed:
                raise QueryError(str(listed)) from None
        if re.search(f'"({ROW}|{PLACE})" must appear', str(error)):
            raise QueryError(
                "An aggregate cannot stand where a row's own value is meant."
            ) from None
        raise


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[object]) -> str:
    return f"[{', '.join(literal(str(text)) for text in texts)}]"


def sql_names(names: Iterable[str]) -> dict[str, str]:
    """What each column is called in SQL, which cannot tell `A` from an earlier `a`: `A_1`."""
    given = list(names)
    taken, result = {name.lower() for name in given}, {}
    seen: set[str] = set()
    for name in given:
        alias, copy = name, 0
        while alias.lower() in (taken if copy else seen) or not alias:
            copy += 1
            alias = f"{name}_{copy}"
        taken.add(alias.lower())
        seen.add(alias.lower())
        result[name] = alias
    return result


def run(
    query: str,
    parts: Callable[[], Iterable[Part]],
    no_rows: Part,
    aliases: Mapping[str, str],
    tables: Stored = NO_TABLES,
) -> pl.DataFrame:
    """Run SQL that was checked already, over a table that `parts` gives anew for each scan.

    `no_rows` stands in for the parts if there are none. `aliases` are the columns' names in SQL.
    """
    with connect(tables) as connection, streaming(connection, parts, no_rows, aliases):
        return fetch(connection, query)


@contextmanager
def streaming(
    connection: "DuckDBPyConnection",
    parts: Callable[[], Iterable[Part]],
    no_rows: Part,
    aliases: Mapping[str, str],
) -> Iterator[None]:
    """Within it, the connection has these rows as `TABLE`."""
    table = arrow.Parts(parts, no_rows, aliases)
    connection.register(TABLE, table)
    try:
        yield
    except Exception:
        if table.failures:
            raise table.failures[0] from None
        raise


def numbered(rows: Part) -> pa.Table:
    """With each row's `PLACE`, by which to tell the rows of a result.

    Their order does not: DuckDB runs even a long IN list as a join, on several threads.
    """
    return arrow.of(rows, {}).append_column(PLACE, pa.arange(0, len(rows)))


def select(
    query: str, rows: Part, aliases: Mapping[str, str], tables: Stored = NO_TABLES
) -> pa.Table:
    """Like `run`, over rows that are in memory."""
    with holding({TABLE: rows}, aliases, tables) as connection:
        return arrow.result(connection.sql(query))


def fetch(connection: "DuckDBPyConnection", query: str) -> pl.DataFrame:
    return arrow.to_frame(arrow.result(connection.sql(query)))


def describe(
    query: str, no_rows: Part, aliases: Mapping[str, str], tables: Stored = NO_TABLES
) -> list[tuple[str, str]]:
    """The names of a query's columns, each with DuckDB's name for its type."""
    with holding({TABLE: no_rows}, aliases, tables) as connection:
        relation = connection.sql(query)
        return list(zip(relation.columns, map(str, relation.types), strict=True))


def schema_of(query: str, no_rows: Part, aliases: Mapping[str, str], tables: Stored) -> pl.Schema:
    """That of a query's result. It is run only if it has a type that no earlier one had."""
    names, types = zip(*describe(query, no_rows, aliases, tables), strict=True)
    if not _polars_types.keys() >= set(types):
        dtypes = arrow.to_frame(select(query, no_rows, aliases, tables)).dtypes
        _polars_types.update(zip(types, dtypes, strict=True))
    return pl.Schema(zip(names, map(_polars_types.__getitem__, types), strict=True))
