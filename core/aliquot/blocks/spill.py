"""Shuffled batches on their way to blocks: one Arrow stream each, read back in slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from aliquot import storage
from aliquot.blocks.packing import to_array
from aliquot.columns import Integers
from aliquot.storage import AnyPath
from aliquot.tasks import Runner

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
        """Spill a table whose columns are each in one piece."""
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
    if slices and storage.is_remote(slices[0].path):
        return list(Runner(storage.REQUESTS).map(Slice.read, slices))
    return [part.read() for part in slices]
