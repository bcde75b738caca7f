"""Anything with the Arrow stream interface, and PyArrow's datasets, as tables."""

import secrets
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from aliquot.io.frames import row_bytes, without_reserved
from aliquot.io.options import ReadOptions
from aliquot.io.reader import changed, lazy_frame
from aliquot.io.spool import PIECE_BYTES, Spool, Stream, StreamTable, pieces_of, to_frame
from aliquot.io.streams import reading
from aliquot.io.table import Fragment, RawBatch, SourceInfo, Table
from aliquot.io.views import loaded_here

_SAMPLE_ROWS = 1000


class DatasetTable(Table):
    """PyArrow's dataset of Parquet files, read in place by its row groups."""

    name = "the PyArrow dataset"

    def __init__(self, dataset: Any, files: Iterable[Any], options: ReadOptions) -> None:
        self._dataset, self._stamps = dataset, _stamps(dataset)
        self._fingerprint = secrets.token_hex(16)  # Its schema and partitions cannot be compared.
        if dataset.filesystem.type_name == "local":
            self.paths = tuple(map(Path, dataset.files))
        self._groups = [group for file in files for group in file.split_by_row_group()]
        first = self._groups[0].to_table(dataset.schema) if self._groups else dataset.to_table()
        head, rows = _frame(first.slice(0, _SAMPLE_ROWS)), sum(map(_rows_in, self._groups))
        self._row_bytes = row_bytes(head)
        self._info = SourceInfo(head.schema, rows, rows * self._row_bytes, options=options)

    def fingerprint(self) -> str:
        if _stamps(self._dataset) != self._stamps:
            raise changed(self.name)
        return self._fingerprint

    def info(self) -> SourceInfo:
        return self._info

    def fragments(self, size: int) -> Iterator[Fragment]:
        for group in self._groups:
            rows = _rows_in(group)
            load = partial(_load, group, self._dataset.schema, self._info.schema)
            fragment = Fragment(self.name, rows * self._row_bytes, load, rows=rows)
            yield fragment if self.paths else loaded_here(fragment)


def _rows_in(group: Any) -> int:
    return int(group.row_groups[0].num_rows)


def _frame(rows: pa.Table) -> pl.DataFrame:
    return without_reserved(to_frame(rows))


def _load(group: Any, stored: pa.Schema, schema: pl.Schema) -> RawBatch:
    def fetch(names: list[str]) -> Iterator[pl.DataFrame]:
        columns = names if set(names) <= set(stored.names) else None
        yield _frame(group.to_table(stored, columns, use_threads=False))[names]

    return RawBatch(lazy_frame(schema, fetch))


def _stamps(dataset: Any) -> list[tuple[int, int]]:
    return [(file.size, file.mtime_ns) for file in dataset.filesystem.get_file_info(dataset.files)]


def is_arrow_stream(given: object) -> bool:
    """Of rows. A single column has the interface too, but also a single type."""
    kind = type(given)
    is_column = hasattr(kind, "dtype") or hasattr(kind, "chunks")
    is_dataset = kind.__module__.startswith("pyarrow._dataset") and hasattr(kind, "to_batches")
    return is_dataset or (hasattr(kind, "__arrow_c_stream__") and not is_column)


_readers: "weakref.WeakKeyDictionary[Iterator[Any], Spool]" = weakref.WeakKeyDictionary()
"""A reader that is given a second time would otherwise pass for an empty table."""


def from_stream(source: Any, options: ReadOptions) -> Table:
    if hasattr(type(source), "filesystem") and source.format.default_extname == "parquet":
        with reading(DatasetTable.name):
            if (files := _files_of(source)) is not None:
                return DatasetTable(source, files, options)
    if type(source).__name__ == "DuckDBPyRelation":
        from aliquot.io.databases.duckdb import for_arrow

        source = for_arrow(source)
    is_reader = isinstance(source, Iterator) and bool(type(source).__weakrefoffset__)
    spool = Spool(
        "the stream", partial(_arrow_stream, weakref.proxy(source) if is_reader else source)
    )
    table = StreamTable(_readers.setdefault(source, spool) if is_reader else spool, options)
    table.info()  # Now, as another query on its connection would end a relation's stream.
    return table


def _files_of(dataset: Any) -> Iterable[Any] | None:
    """None if it has a filter, which only a scan of the whole applies."""
    try:
        return list(dataset.get_fragments())
    except ValueError:
        return None


@contextmanager
def _arrow_stream(source: Any) -> Iterator[Stream]:
    if hasattr(source.__class__, "__arrow_c_stream__"):
        batches = pa.RecordBatchReader.from_stream(source)
        schema = batches.schema
    else:
        batches = source.to_batches()
        schema = getattr(source, "projected_schema", None) or source.schema
    yield Stream(pieces_of(schema, batches, PIECE_BYTES))
