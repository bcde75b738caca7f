"""Rows on the disk between two stages: of the shuffle, or of undoing it for an export."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, pairwise
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa

from aliquot.engine.columns import ROW, Integers
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.formatting import parse_bytes
from aliquot.engine.limits import DEFAULT_MEMORY, Budget
from aliquot.io import storage
from aliquot.io.reader import Reader
from aliquot.io.schema import TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.table import Fragment, RawBatch, Table
from aliquot.io.views import View
from aliquot.sampling.packing import restore, to_array, to_arrow

_SMALLEST_PAGE = 2**17


@dataclass(frozen=True)
class Slice:
    """Some rows of a spill. They take two ranges of bytes: its header, and the pages they touch."""

    path: AnyPath
    header: int
    pages: tuple[int, int]
    skipped: int
    count: int

    def read(self) -> pa.Table:
        data = storage.read_ranges(self.path, [(0, self.header), self.pages])
        pages = pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False))
        return pages.read_all().slice(self.skipped, self.count)


@dataclass(frozen=True)
class Spill:
    path: AnyPath
    rows: int
    size: int
    page_rows: int
    offsets: Integers
    """Where each page starts in the file, and where the last one ends."""

    @classmethod
    def write(cls, table: pa.Table, path: AnyPath, slices: int) -> Self:
        """Spill a table whose columns are each one chunk."""
        pages = max(1, min(2 * slices, table.nbytes // _SMALLEST_PAGE))
        page_rows, offsets = table.num_rows // pages + 1, []
        batches = table.to_batches(page_rows)
        with storage.open_output(path) as file, pa.ipc.new_stream(file, table.schema) as writer:
            # A page of no rows brings out the schema and the dictionaries, which all pages share.
            # It is gathered, as an empty slice would be written with all of its parent's text.
            for page in (batches[0].take(to_array(np.empty(0, np.int64))), *batches):
                writer.write_batch(page)
                offsets.append(file.tell())
        return cls(path, table.num_rows, table.nbytes, page_rows, np.array(offsets, np.int64))

    def slice(self, start: int, count: int) -> Slice:
        first, last = start // self.page_rows, (start + count - 1) // self.page_rows
        header, begin, end = self.offsets[[0, first, last + 1]].tolist()
        return Slice(self.path, header, (begin, end), start - first * self.page_rows, count)


def read_slices(slices: Sequence[Slice]) -> list[pa.Table]:
    return list(storage.executor_for(slices[0].path).map(Slice.read, slices)) if slices else []


_Sorted = tuple[Spill, Integers]
"""A batch sorted by row number, and where each of its pages starts."""


@contextmanager
def in_source_order(
    source: Table, scratch: AnyPath, progress: Progress = silent, budget: Budget | None = None
) -> Iterator[Table]:
    """The same table in the order of its original. A shuffled one is spilled inside `scratch`."""
    reader = Reader(source)
    if not reader.is_numbered:
        yield source
        return
    budget, info = budget or Budget(parse_bytes(DEFAULT_MEMORY)), reader.info
    size = budget.batch_bytes(info.size, len(reader.schema))
    with storage.scratch(scratch) as folder:
        works = (partial(_spill, folder / str(i), info.size // size + 1) for i in count())
        executor = Executor.anywhere(budget.workers(size))
        batches = reader.until_schema_holds(
            lambda: list(reader.map(works, size=size, executor=executor, progress=progress))
        )
        fragments = partial(_in_order, source.name, reader.schema, [b for b in batches if b], size)
        yield View([source], replace(info, rows=reader.log.rows), lambda _: fragments())


def _spill(path: AnyPath, slices: int, rows: pl.DataFrame) -> _Sorted | None:
    if rows.is_empty():
        return None
    rows = rows.rechunk()[rows[ROW].arg_sort()]
    spill = Spill.write(to_arrow(rows).combine_chunks(), path, slices)
    return spill, rows[ROW].to_numpy()[:: spill.page_rows].copy()


def _in_order(
    name: str, schema: TableSchema, batches: list[_Sorted], size: int
) -> Iterator[Fragment]:
    if not batches:
        return
    # Pages are about equally large, so their first rows mark off equal parts of the table.
    marks = np.sort(np.concatenate([starts for _, starts in batches]))
    total = sum(spill.size for spill, _ in batches)
    cuts = np.unique(marks[:: max(1, len(marks) * size // max(total, 1))]).tolist()
    for start, end in pairwise([*cuts, 2**63 - 1]):
        load = partial(_read, schema, list(_slices(batches, start, end)), start, end)
        yield Fragment(name, total // len(cuts), load)


def _slices(batches: list[_Sorted], start: int, end: int) -> Iterator[Slice]:
    """The pages that may hold row numbers from `start` to before `end`."""
    for spill, starts in batches:
        first = max(0, int(np.searchsorted(starts, start, side="right")) - 1) * spill.page_rows
        last = min(spill.rows, int(np.searchsorted(starts, end)) * spill.page_rows)
        if first < last:
            yield spill.slice(first, last - first)


def _read(schema: TableSchema, slices: list[Slice], start: int, end: int) -> RawBatch:
    parts = []
    for table in read_slices(slices):
        pages = restore(table, schema)
        low, high = pages[ROW].search_sorted(pl.Series([start, end]))
        parts.append(pages[low:high])
    rows = pl.concat(parts, rechunk=True)
    return RawBatch(rows[rows[ROW].arg_sort()].lazy())
