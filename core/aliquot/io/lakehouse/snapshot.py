"""One snapshot of a lakehouse table: its files, less their deleted rows, in today's columns."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from propcache.api import cached_property

from aliquot.engine import limits
from aliquot.engine.columns import ROW, Integers, col
from aliquot.io import storage
from aliquot.io.columnar import Parquet
from aliquot.io.files import check_file_column, in_runs
from aliquot.io.frames import from_arrow
from aliquot.io.lakehouse.columns import as_current
from aliquot.io.storage import AnyPath
from aliquot.io.streams import File, reading
from aliquot.io.table import Address, Fragment, RawBatch, SourceInfo, Table, evenly_spaced
from aliquot.io.views import changing


@dataclass(frozen=True)
class DataFile:
    path: AnyPath
    size: int
    rows: int | None
    version: object
    """Its `repr` changes whenever the file would give other rows, as after a delete."""
    constants: Mapping[str, Any]
    """The values of columns that it does not hold, such as its partition's."""
    deleted: Callable[[], Integers] | None = None
    """The places of its deleted rows, in order."""


@dataclass(frozen=True)
class Snapshot:
    root: AnyPath
    schema: pa.Schema
    """With the metadata that `as_current` finds columns by."""
    files: Sequence[DataFile]
    """The oldest first."""
    notes: tuple[str, ...] = ()


class SnapshotTable(Table):
    """A commit that comes while it is read does not disturb it."""

    def __init__(self, name: str, address: Address, snapshot: Snapshot) -> None:
        self.name, self.paths = name, (snapshot.root,)
        self._address, self._snapshot = address, snapshot
        self._files = {str(file.path): file for file in snapshot.files}
        self._opened: dict[str, Parquet] = {}
        limits.check_columns(len(snapshot.schema), name)
        described = address.options.model_dump_json(exclude_defaults=True), self.versions()
        self._fingerprint = _digest((*described, str(self._schema)))

    def fingerprint(self) -> str:
        return self._fingerprint

    def versions(self) -> dict[str, str]:
        return {name: _digest((file.size, file.version)) for name, file in self._files.items()}

    def subset(self, parts: Sequence[str]) -> Table:
        named, table = set(parts), copy.copy(self)
        table._files = {name: file for name, file in self._files.items() if name in named}
        return table

    def address(self) -> Address:
        return self._address

    def disk_bytes(self) -> int:
        return sum(file.size for file in self._files.values())

    def would_read(self, file: AnyPath) -> bool:
        """It would not, but the table's own maintenance deletes files that its log does not know."""
        return storage.is_within(file, self._snapshot.root)

    @cached_property
    def _schema(self) -> pl.Schema:
        with reading(self.name):
            return from_arrow(self._snapshot.schema.empty_table()).schema

    def info(self) -> SourceInfo:
        options, schema, rows, size = self._address.options, dict(self._schema), 0, 0
        if options.file_column:
            check_file_column(options.file_column, schema, self.name)
            schema[options.file_column] = pl.String()
        if files := list(self._files.values()):
            first = self._open(files[0]).info
            guess = first.rows / files[0].size
            rows = sum(int(f.size * guess) if f.rows is None else f.rows for f in files)
            constants = 8 * max(0, len(schema) - len(first.schema))
            size = rows * (first.size // max(1, first.rows) + constants)
        notes = self._snapshot.notes
        return SourceInfo(pl.Schema(schema), rows, size, options=options, notes=notes)

    def fragments(self, size: int) -> Iterator[Fragment]:
        like, executor = None, storage.executor_for(self._snapshot.root, local=1)
        for run in in_runs(list(self._files.values())):
            opened = executor.map(partial(self._open, like=like), run)
            for file, like in zip(run, opened, strict=True):
                yield from self._current(file, like, like.fragments(size))

    def scattered(self, count: int, size: int) -> Iterator[Fragment]:
        files = evenly_spaced(list(self._files.values()), count)
        for file in files:
            parquet, share = self._open(file), size // len(files)
            runs: Iterable[Fragment]
            if file.deleted:  # Deletes are placed by counting from the first row.
                runs = islice(parquet.fragments(share), 1)
            else:
                runs = parquet.scattered(count // len(files), share)
            yield from self._current(file, parquet, runs)

    def _open(self, file: DataFile, like: Parquet | None = None) -> Parquet:
        if (name := str(file.path)) not in self._opened:
            with reading(name):
                self._opened[name] = Parquet(File(file.path, listed_size=file.size), like)
        return self._opened[name]

    def _current(
        self, file: DataFile, parquet: Parquet, fragments: Iterable[Fragment]
    ) -> Iterator[Fragment]:
        name = str(file.path)
        columns = as_current(parquet.fields, self._snapshot.schema, self._schema, file.constants)
        if label := self._address.options.file_column:
            columns[label] = pl.lit(name)
        with reading(name):
            deleted, start = file.deleted() if file.deleted else np.empty(0, np.int64), 0
        for fragment in fragments:
            first, last = np.searchsorted(deleted, [start, start + (fragment.rows or 0)])
            change = partial(_as_current, deleted[first:last] - start, columns)
            rows = fragment.rows and fragment.rows - int(last - first)
            start += fragment.rows or 0
            yield replace(changing(fragment, change), part=name, rows=rows)


def _as_current(deleted: Integers, columns: dict[str, pl.Expr], cells: RawBatch) -> RawBatch:
    rows = cells.rows
    if len(deleted):
        gone = pl.Series(deleted, dtype=pl.get_index_type()).implode()
        rows = rows.with_row_index(ROW).filter(~pl.col(ROW).is_in(gone))
    named = [values.alias(name) for name, values in columns.items()]
    return RawBatch(rows.with_columns(named).select(map(col, columns)))


def _digest(described: object) -> str:
    return hashlib.sha256(repr(described).encode()).hexdigest()[:32]
