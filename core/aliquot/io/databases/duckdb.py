"""DuckDB's files. A stored table is read in place, by ranges of rows and only the columns needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import duckdb
import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import ROW
from aliquot.errors import SourceError, first_line
from aliquot.io.databases.queries import (
    QueryTable,
    Relation,
    choose,
    database_file,
    quoted,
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
_WITHOUT_ARROW_TYPE = ("bignum", "bit", "geometry", "time with time zone", "union", "variant")
_RELATIONS = """
    SELECT table_schema, table_name, table_schema != 'main', table_type = 'BASE TABLE'
    FROM information_schema.tables WHERE table_catalog = current_database()
"""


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
    """No connection is kept, as it would lock every writer out."""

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
        info, end = self._extent
        each = max(1, info.size // max(1, info.rows))
        step = max(1, size // each)
        step -= step % _ROW_GROUP if step > _ROW_GROUP else 0
        for start in range(0, end, step):
            span = range(start, min(end, start + step))
            yield Fragment(
                self.name,
                len(span) * each,
                partial(self._load, span),
                is_current=self._is_current,
                rows=len(span) if info.rows == end else None,
            )

    def scattered(self, count: int, size: int) -> Iterator[Fragment]:
        return iter(evenly_spaced(list(self.fragments(max(1, size // count))), count))

    def _load(self, span: range) -> RawBatch:
        def fetch(names: list[str]) -> Iterator[pl.DataFrame]:
            where = f"WHERE rowid >= {span.start} AND rowid < {span.stop}"
            with _connect(self._url) as connection:
                rows = self._select(connection, names, where)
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
    settings: Any = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    with _failures(url), duckdb.connect(url.database, read_only=True, config=settings) as opened:
        opened.execute("SET enable_progress_bar = false")
        yield opened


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
    relation = connection.sql(query)
    return {
        name: f"{quoted(name)}::VARCHAR AS {quoted(name)}"
        if dtype.id in _WITHOUT_ARROW_TYPE
        else quoted(name)
        for name, dtype in zip(relation.columns, relation.types, strict=True)
    }


@contextmanager
def _stream(url: DatabaseUrl, source: str) -> Iterator[Stream]:
    with _connect(url) as connection:
        columns = ", ".join(_columns(connection, source).values())
        reader = connection.sql(f"SELECT {columns} FROM {source}").to_arrow_reader(_BATCH_ROWS)
        yield Stream(pieces_of(reader.schema, reader, PIECE_BYTES))
