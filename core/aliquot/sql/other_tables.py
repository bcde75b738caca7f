"""The other tables that a query names. Each is read once, into a file that DuckDB pages in."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import polars as pl
import xxhash

from aliquot.engine.executor import Progress
from aliquot.io.reader import Reader
from aliquot.io.table import Table
from aliquot.io.views import PART, only
from aliquot.sql import sandbox
from aliquot.sql.sandbox import TABLE, Part

_SMALL_BYTES = 2 * 10**8
"""Of a larger table, only the columns that a query names are kept."""
_MOST_KEPT = 32

_kept: "OrderedDict[tuple[str, frozenset[str] | None], OtherTable]" = OrderedDict()
"""By version and columns, the latest used last. None stands for all the columns."""
_lock = threading.Lock()


class OtherTable(os.PathLike[str]):
    """A table's parsed view, stored for as long as something refers to it."""

    def __init__(self, parts: Iterable[Part], schema: pl.Schema, notes: Sequence[str] = ()) -> None:
        names = sandbox.sql_names(schema)
        self.columns, self.notes = list(names.values()), notes
        self._path = sandbox.store(parts, schema.to_frame(), names)
        weakref.finalize(self, sandbox.discard, self._path).atexit = False

    def __fspath__(self) -> str:
        return str(self._path)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker may not see the table's files, so it gets the rows."""
        with sandbox.connect({TABLE: self}) as connection:
            return _received, (self._path.stem, sandbox.fetch(connection, f"from {TABLE}"))


def _received(version: str, rows: pl.DataFrame) -> OtherTable:
    return _cached(version, None, partial(OtherTable, [rows], rows.schema))


def keep(table: Table, used: Callable[[list[str]], list[str]], progress: Progress) -> OtherTable:
    """A table for DuckDB, read now unless it was before. `used` picks from its columns' names."""
    version = table.fingerprint()
    if version and (whole := _find(version, None)):
        return whole
    info, columns = table.info(), None
    if info.size > _SMALL_BYTES:
        columns = used(info.schema.names()) or info.schema.names()[:1]
        table = only(table, columns)
    if version:
        wanted = frozenset(columns) if columns else None
        return _cached(version, wanted, partial(_read, table, progress))
    if columns:
        return _read(table, progress)
    # A frame has no version but its contents.
    reader = Reader(table)
    rows = reader.collect(progress)
    rows = reader.schema.parse(rows)
    digest = xxhash.xxh3_128(rows.hash_rows().to_numpy().tobytes() + repr(rows.schema).encode())
    return _cached(digest.hexdigest(), None, partial(OtherTable, [rows], rows.schema, reader.notes))


def _read(table: Table, progress: Progress) -> OtherTable:
    reader = Reader(table)

    def attempt() -> OtherTable:
        schema = reader.schema.select([name for name in reader.schema.names if name != PART])
        parts = reader.map(repeat(lambda rows: schema.parse(rows[schema.names])), progress=progress)
        return OtherTable(parts, schema.parsed)

    stored = reader.until_schema_holds(attempt)
    stored.notes = reader.notes
    return stored


def _find(version: str, columns: frozenset[str] | None) -> OtherTable | None:
    with _lock:
        for own, held in _kept:
            if own == version and (held is None or (columns is not None and columns <= held)):
                _kept.move_to_end((own, held))
                return _kept[own, held]
    return None


def _cached(
    version: str, columns: frozenset[str] | None, read: Callable[[], OtherTable]
) -> OtherTable:
    if (table := _find(version, columns)) is None:
        table = read()
        with _lock:
            _kept[version, columns] = table
            if len(_kept) > _MOST_KEPT:
                _kept.popitem(last=False)
    return table
