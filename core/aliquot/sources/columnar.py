"""Parquet and Arrow files, whose columns come with their types."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from aliquot import limits
from aliquot.sources.frames import from_arrow, row_bytes, slices
from aliquot.sources.layout import columns_in
from aliquot.sources.protocol import Cells, Outline, Piece
from aliquot.sources.streams import reading

_SAMPLE_ROWS = 1000


class Parquet:
    def __init__(self, path: Path) -> None:
        self._path = path
        with _open(path) as file:
            meta, names = file.metadata, file.schema_arrow.names
            limits.check_columns(len(names), str(path))
            self._groups = [meta.row_group(i) for i in range(meta.num_row_groups)]
            # Polars refuses repeated names and intervals, and garbles Spark's year 9999.
            self._is_scannable = len(set(names)) == len(names) and not any(
                column.physical_type == "INT96" or column.converted_type == "INTERVAL"
                for column in file.schema
            )
            if self._is_scannable:
                head = _scan(path).head(_SAMPLE_ROWS).collect()
            else:
                head = from_arrow(next(file.iter_batches(_SAMPLE_ROWS), file.read_row_groups([])))
        self._row_bytes = row_bytes(head)
        size = sum(map(self._size, self._groups))
        self.outline = Outline(head.schema, meta.num_rows, size, declared=columns_in(meta.metadata))

    def _size(self, group: pq.RowGroupMetaData) -> int:
        return int(max(group.num_rows * self._row_bytes, group.total_byte_size))

    def pieces(self, size: int) -> Iterator[Piece]:
        start = end = taken = 0
        for index, group in enumerate(self._groups):
            group_size = self._size(group)
            is_streamed = group_size > 1.5 * size or not self._is_scannable
            if taken and (is_streamed or taken + group_size > size):
                yield self._piece(start, end, taken)
                start, taken = end, 0
            end += group.num_rows
            if not is_streamed:
                taken += group_size
            elif group.num_rows:
                yield from self._stream(index, max(1, size * group.num_rows // group_size), size)
                start = end
        if taken:
            yield self._piece(start, end, taken)

    def _piece(self, start: int, end: int, size: int) -> Piece:
        return Piece(
            str(self._path), size, partial(_read_rows, self._path, self.outline.schema, start, end)
        )

    def _stream(self, group: int, rows: int, size: int) -> Iterator[Piece]:
        """Polars would decode a whole row group for each slice of it."""
        origin = str(self._path)
        with reading(origin), _open(self._path) as file:
            for batch in file.iter_batches(rows, [group]):
                yield Piece(origin, size, partial(Cells, from_arrow(batch).lazy()))


def _open(path: Path) -> pq.ParquetFile:
    return pq.ParquetFile(
        path, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )


def _scan(path: Path, schema: pl.Schema | None = None) -> pl.LazyFrame:
    return pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False, schema=schema)


def _read_rows(path: Path, schema: pl.Schema, start: int, end: int) -> Cells:
    return Cells(_scan(path, schema).slice(start, end - start))


class Arrow:
    def __init__(self, path: Path) -> None:
        self._path = path
        with _batches(path) as (schema, batches):
            limits.check_columns(len(schema), str(path))
            head = from_arrow(next(iter(batches), pa.Table.from_batches([], schema)))
        size = max(path.stat().st_size, head.height * row_bytes(head))
        self.outline = Outline(head.schema, size // row_bytes(head), size)

    def pieces(self, size: int) -> Iterator[Piece]:
        with reading(str(self._path)), _batches(self._path) as (_, batches):
            for batch in batches:
                yield from slices(from_arrow(batch), size, str(self._path))


@contextmanager
def _batches(path: Path) -> Iterator[tuple[pa.Schema, Iterable[pa.RecordBatch]]]:
    with pa.OSFile(str(path)) as file:
        if file.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(file)
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        else:
            file.seek(0)
            reader = pa.ipc.open_stream(file)
            yield reader.schema, reader
