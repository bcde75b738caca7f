"""Parquet's row groups as PyArrow decodes them: a batch at a time, so that any size will do."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from aliquot.engine.columns import MANY_COLUMNS
from aliquot.io.checksums import CheckedParquet, open_parquet
from aliquot.io.frames import from_arrow
from aliquot.io.reader import lazy_frame
from aliquot.io.streams import File
from aliquot.io.table import RawBatch

AHEAD = 2**16
_SHORT_GROUP = 1000


@dataclass
class Footer:
    """Opens a file for the fragments of one pass, which share its parsed footer."""

    file: File
    metadata: pq.FileMetaData | None = None

    @contextmanager
    def open(self) -> Iterator[CheckedParquet]:
        with open_parquet(self.file.path, self.file.size, self.metadata) as checked:
            self.metadata = checked.metadata
            yield checked

    def __reduce__(self) -> tuple[object, ...]:
        return Footer, (self.file,)


@dataclass
class GroupStream:
    """The slices of one row group, decoded in order, in only the columns that are asked for."""

    footer: Footer
    schema: pl.Schema
    group: int
    rows: int
    step: int
    ahead: int
    unit: str

    def __post_init__(self) -> None:
        self._lock = Lock()
        self._names: list[str] | None = None
        self._rest: Iterator[pa.Table] = iter(())
        self._next = 0
        self._early: dict[int, pa.Table] = {}
        """Slices that a thread had to decode on the way to its own."""

    def load(self, start: int) -> RawBatch:
        def fetch(names: list[str]) -> Iterator[pl.DataFrame]:
            yield from_arrow(self._take(start, names))[names]

        return RawBatch(lazy_frame(self.schema, fetch))

    def _take(self, start: int, names: list[str]) -> pa.Table:
        with self._lock:
            if names != self._names or (start < self._next and start not in self._early):
                self._rest, self._next, self._early = self._read(names), 0, {}
            self._names = None  # After an error, the next thread starts afresh and meets it too.
            while start not in self._early:
                self._early[self._next] = next(self._rest)
                self._next += self.step
            self._names = names
            if self._next >= self.rows:
                self._rest = iter(())  # That closes the file.
            return self._early.pop(start)

    def _read(self, names: list[str]) -> Iterator[pa.Table]:
        with self.footer.open() as checked:
            reader, batches = arrow_reader(checked, self.ahead, self.unit), []
            is_all = (
                names == self.schema.names() or reader.schema_arrow.names != self.schema.names()
            )
            for batch in in_batches(reader, self.step, [self.group], None if is_all else names):
                batches.append(batch)  # PyArrow cuts a batch up if its text is very long.
                if sum(map(len, batches)) >= self.step:
                    yield pa.Table.from_batches(batches)
                    batches = []
            yield pa.Table.from_batches(batches)


def in_batches(
    file: pq.ParquetFile, rows: int, groups: Iterable[int], columns: list[str] | None = None
) -> Iterator[pa.RecordBatch]:
    names = file.schema_arrow.names
    is_wide = not columns and len(names) == len(set(names)) > MANY_COLUMNS
    for group in groups:
        if is_wide and file.metadata.row_group(group).num_rows <= _SHORT_GROUP:
            # The decoders for all columns at once would outweigh the rows.
            arrays = []
            for start in range(0, len(names), MANY_COLUMNS):
                some = names[start : start + MANY_COLUMNS]
                arrays += file.read_row_group(group, some, use_threads=False).select(some).columns
            yield from pa.Table.from_arrays(arrays, schema=file.schema_arrow).to_reader(rows)
        else:
            yield from file.iter_batches(rows, [group], columns)


def arrow_reader(file: CheckedParquet, ahead: int = AHEAD, unit: str = "us") -> pq.ParquetFile:
    """One that takes `ahead` bytes of each column at a time, or with 0 all of them at once."""
    return file.reader(buffer_size=ahead, pre_buffer=not ahead, coerce_int96_timestamp_unit=unit)
