"""SQLite, where each cell has a type of its own and dates are text."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from aliquot.engine.columns import distinct_names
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
from aliquot.io.reader import changed
from aliquot.io.spool import PIECE_BYTES, Stream
from aliquot.io.table import Address, Table

_FETCHED_ROWS = 500
"""Few enough that their Python objects stay in the processor's cache."""
_RELATIONS = """
    SELECT 'main', name, false, rootpage > 0 FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'
"""


def open_sqlite(url: DatabaseUrl, options: ReadOptions, location: str) -> Table:
    address, file = Address(location=location, options=options), database_file(url)
    if url.query:
        return QueryTable(address, partial(_stream, url, subquery(url.query)), file)
    with _connect(url) as connection:
        relation = choose(url, (Relation(*row) for row in connection.execute(_RELATIONS)))
    if not relation.is_stored:
        return QueryTable(address, partial(_stream, url, relation.sql), file)
    stamp = stamp_of(url, options, "-wal")
    opener = partial(_stream, url, relation.sql, lambda: stamp_of(url, options, "-wal") == stamp)
    return QueryTable(address, opener, file, stamp)


@contextmanager
def _connect(url: DatabaseUrl) -> Iterator[sqlite3.Connection]:
    uri = f"{database_file(url).as_uri()}?mode=ro"
    with _failures(url), closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as opened:
        yield opened


@contextmanager
def _failures(url: DatabaseUrl) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise SourceError(f"Cannot read {url}: {first_line(error)}.") from error


@contextmanager
def _stream(
    url: DatabaseUrl, source: str, is_current: Callable[[], bool] | None = None
) -> Iterator[Stream]:
    """A stored table comes with the test of its stamp, and is cheap to count."""
    with _connect(url) as connection:
        # From its first row on, this sees one version of the database.
        cursor, rows = connection.execute(f"SELECT * FROM {source}"), None
        if is_current:
            if not is_current():
                raise changed(str(url))
            [rows] = connection.execute(f"SELECT count(*) FROM {source}").fetchone()
        yield Stream(_frames(url, cursor), rows, untyped=None)


def _frames(url: DatabaseUrl, cursor: sqlite3.Cursor) -> Iterator[pl.DataFrame]:
    names = distinct_names(column[0] for column in cursor.description)
    columns: list[list[Any]] = [[] for _ in names]
    wanted = _FETCHED_ROWS
    with _failures(url):
        while rows := cursor.fetchmany(_FETCHED_ROWS):
            for column, cells in zip(columns, zip(*rows, strict=True), strict=True):
                column.extend(cells)
            if len(columns[0]) >= wanted:
                yield (frame := _frame(names, columns))
                columns, wanted = [[] for _ in names], PIECE_BYTES // 2 // row_bytes(frame)
    yield _frame(names, columns)


def _frame(names: list[str], columns: list[list[Any]]) -> pl.DataFrame:
    return pl.DataFrame(pa.table(list(map(_array, columns)), names))


def _array(cells: Sequence[Any]) -> pa.Array:
    """Cells that no one type holds become text, as they would be in a CSV file."""
    try:
        array = pa.array(cells)
        if array.type != pa.binary() or not any(isinstance(cell, str) for cell in cells):
            return array
    except pa.ArrowException:
        pass
    return pa.array(map(_as_text, cells), pa.string())


def _as_text(cell: object) -> str | None:
    return None if cell is None else cell.hex() if isinstance(cell, bytes) else str(cell)
