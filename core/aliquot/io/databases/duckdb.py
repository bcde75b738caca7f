"""DuckDB's files. A stored table is read in place, by ranges of rows and only the columns needed."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import UUID, uuid4
from weakref import WeakValueDictionary

import duckdb
import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import ROW, distinct_names, identifier
from aliquot.errors import SourceError, first_line
from aliquot.io.databases.queries import (
    QueryTable,
    Relation,
    choose,
    database_file,
    stamp_of,
    subquery,
)
from aliquot.io.frames import row_bytes
from aliquot.io.locations import DatabaseUrl
from aliquot.io.options import ReadOptions
from aliquot.io.reader import changed, lazy_frame
from aliquot.io.spool import PIECE_BYTES, Stream, pieces_of, to_frame
from aliquot.io.table import Address, Fragment, RawBatch, SourceInfo, Table, evenly_spaced

_SAMPLE_ROWS, _BATCH_ROWS = 1000, 2**15
_ROW_GROUP = 122_880
_CACHED_BYTES = 2**28
_SETTINGS: Any = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
_WITHOUT_ARROW_TYPE = {
    "bignum",
    "bit",
    "geometry",
    "time with time zone",
    "uhugeint",
    "union",
    "variant",
}
_NESTED = {"array", "list", "map", "struct", "tuple"}
_RELATIONS = """
    SELECT table_schema, table_name, table_schema != 'main', table_type = 'BASE TABLE'
    FROM information_schema.tables WHERE table_catalog = current_database()
"""
_QUIET = "SET enable_progress_bar = false"

_shared: "WeakValueDictionary[UUID | None, duckdb.DuckDBPyConnection]" = WeakValueDictionary()
"""The connections of the passes that are running in this process."""


def open_duckdb(url: DatabaseUrl, options: ReadOptions, location: str) -> Table:
    address, file = Address(location=location, options=options), database_file(url)
    if url.query:
        return QueryTable(address, partial(_stream, url, subquery(url.query)), file)
    with _connect(url) as connection:
        found = connection.execute(_RELATIONS).fetchall()
        relation = choose(url, (Relation(*row) for row in found))
        columns = _columns(connection, relation.sql)
    # A column of that name hides the rows' own numbers.
    if relation.is_stored and not {"rowid", ROW} & set(map(str.lower, columns)):
        return StoredTable(url, address, relation.sql, columns)
    return QueryTable(address, partial(_stream, url, relation.sql), file)


class StoredTable(Table):
    """No connection outlasts a pass, as it would lock every writer out."""

    def __init__(
        self, url: DatabaseUrl, address: Address, source: str, columns: dict[str, str]
    ) -> None:
        self.name, self.paths = address.location, (database_file(url),)
        self._url, self._address, self._source, self._columns = url, address, source, columns
        self._stamp = stamp_of(url, address.options, ".wal")

    def fingerprint(self) -> str:
        if not self._is_current():
            raise changed(self.name)
        return self._stamp

    def _is_current(self) -> bool:
        return stamp_of(self._url, self._address.options, ".wal") == self._stamp

    def address(self) -> Address:
        return self._address

    def info(self) -> SourceInfo:
        return self._extent[0]

    @cached_property
    def _extent(self) -> tuple[SourceInfo, int]:
        """With where the rows' numbers end. Deleted rows leave gaps among them."""
        counting = f"SELECT count(*), coalesce(max(rowid) + 1, 0) FROM {self._source}"
        with _connect(self._url) as connection:
            [(rows, end)] = connection.execute(counting).fetchall()
            head = self._select(connection, list(self._columns), f"LIMIT {_SAMPLE_ROWS}")
        size = rows * row_bytes(head)
        return SourceInfo(head.schema, rows, size, options=self._address.options), end

    def fragments(self, size: int) -> Iterator[Fragment]:
        """Neighbours share a connection, but only a few, as DuckDB caches all that one has read."""
        alive = deque[duckdb.DuckDBPyConnection](maxlen=2)  # The older one's may still be waiting.
        for number, span in enumerate(self._spans(size)):
            if number % max(1, _CACHED_BYTES // size) == 0:
                alive.append(_attach(self._url))
                _shared[key := uuid4()] = alive[-1]
            yield self._fragment(span, key)

    def scattered(self, count: int, size: int) -> Iterator[Fragment]:
        spans = list(self._spans(max(1, size // count)))
        return map(self._fragment, evenly_spaced(spans, count))

    def _spans(self, size: int) -> Iterator[range]:
        step, end = max(1, size // self.info().row_bytes), self._extent[1]
        step -= step % _ROW_GROUP if step > _ROW_GROUP else 0
        return (range(start, min(end, start + step)) for start in range(0, end, step))

    def _fragment(self, span: range, key: UUID | None = None) -> Fragment:
        info, end = self._extent
        return Fragment(
            self.name,
            len(span) * self.info().row_bytes,
            partial(self._load, span, key),
            is_current=self._is_current,
            rows=len(span) if info.rows == end else None,
        )

    def _load(self, span: range, key: UUID | None) -> RawBatch:
        def fetch(names: list[str]) -> Iterator[pl.DataFrame]:
            where = f"WHERE rowid >= {span.start} AND rowid < {span.stop}"
            with _failures(self._url), (_shared.get(key) or _attach(self._url)).cursor() as cursor:
                rows = self._select(cursor.execute(f"USE stored; {_QUIET}"), names, where)
            yield rows

        return RawBatch(lazy_frame(self.info().schema, fetch))

    def _select(
        self, connection: duckdb.DuckDBPyConnection, names: list[str], clause: str
    ) -> pl.DataFrame:
        columns = ", ".join(self._columns[name] for name in names)
        query = f"SELECT {columns} FROM {self._source} {clause}"
        return to_frame(connection.sql(query).to_arrow_table())


@contextmanager
def _connect(url: DatabaseUrl) -> Iterator[duckdb.DuckDBPyConnection]:
    with _failures(url), duckdb.connect(url.database, read_only=True, config=_SETTINGS) as opened:
        opened.execute(_QUIET)
        yield opened


def _attach(url: DatabaseUrl) -> duckdb.DuckDBPyConnection:
    """A connection with a cache of its own. Those that `connect` makes to one file share theirs."""
    path = url.database.replace("'", "''")
    with _failures(url):
        return duckdb.connect(config=_SETTINGS).execute(f"ATTACH '{path}' AS stored (READ_ONLY)")


@contextmanager
def _failures(url: DatabaseUrl) -> Iterator[None]:
    try:
        yield
    except duckdb.ConnectionException as error:
        raise SourceError(
            f"{url.database} is open in this process already. Close that connection, or give "
            "one of its relations, such as connection.table(name), in place of the URL."
        ) from error
    except duckdb.Error as error:
        raise SourceError(f"Cannot read {url}: {first_line(error)}.") from error


def _columns(connection: duckdb.DuckDBPyConnection, source: str) -> dict[str, str]:
    """What selects each column."""
    query = f"SELECT * FROM {source}"
    if len(connection.extract_statements(query)) > 1:
        raise duckdb.ParserException("it must be one query")
    return _selectors(connection.sql(query))


def for_arrow(relation: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """With text in place of the values that would not survive the way through Arrow."""
    if not any(map(_cast, relation.types)):
        return relation
    return relation.project(", ".join(_selectors(relation).values()))


def _selectors(relation: duckdb.DuckDBPyRelation) -> dict[str, str]:
    columns = zip(distinct_names(relation.columns), relation.types, strict=True)
    return {
        name: f"#{place}{_cast(dtype)} AS {identifier(name)}"
        for place, (name, dtype) in enumerate(columns, 1)
    }


def _cast(dtype: Any) -> str:
    """DuckDB hands on a HUGEINT as 38 digits, without checking that it has no more."""
    return "::DECIMAL(38, 0)" if dtype.id == "hugeint" else "::VARCHAR" * _is_text(dtype)


def _is_text(dtype: Any, is_inner: bool = False) -> bool:
    if dtype.id in _NESTED:
        inner = (own for _, own in dtype.children if isinstance(own, type(dtype)))
        return any(_is_text(own, is_inner=True) for own in inner)
    return dtype.id in _WITHOUT_ARROW_TYPE or (is_inner and dtype.id == "interval")


@contextmanager
def _stream(url: DatabaseUrl, source: str) -> Iterator[Stream]:
    with _connect(url) as connection:
        columns = ", ".join(_columns(connection, source).values())
        reader = connection.sql(f"SELECT {columns} FROM {source}").to_arrow_reader(_BATCH_ROWS)
        yield Stream(pieces_of(reader.schema, reader, PIECE_BYTES))
