"""SQLite, where each cell has a type of its own and dates are text."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any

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
from aliquot.io.locations import DatabaseUrl
from aliquot.io.options import ReadOptions
from aliquot.io.reader import changed
from aliquot.io.spool import PIECE_BYTES, Stream
from aliquot.io.table import Address, Table

_FIRST_ROWS = 500
_OBJECT_BYTES = 48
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
        yield Stream(_pieces(url, cursor), rows, untyped=None)


def _pieces(url: DatabaseUrl, cursor: sqlite3.Cursor) -> Iterator[pa.Table]:
    names = distinct_names(column[0] for column in cursor.description)
    wanted, width = _FIRST_ROWS, len(names)
    while True:
        with _failures(url):
            cells = list(chain.from_iterable(islice(cursor, wanted)))
        yield (piece := pa.table([_array(cells[at::width]) for at in range(width)], names))
        if piece.num_rows < wanted:
            return
        each = piece.nbytes // wanted + _OBJECT_BYTES * width
        wanted = max(1, PIECE_BYTES // each)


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
    """Bytes are spelled as in SQL, since bare digits would pass for a number."""
    if isinstance(cell, bytes):
        return f"x'{cell.hex()}'"
    return None if cell is None else str(cell)
