"""Shuffled batches on their way to blocks: one Arrow file each, read back in slices."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa

_SMALLEST_PAGE = 2**17


@dataclass(frozen=True)
class Spill:
    path: Path
    rows: int
    size: int
    page_rows: int
    """A slice is read as the pages that it touches, each of them one range of bytes."""

    @classmethod
    def write(cls, table: pa.Table, path: Path, slices: int) -> Self:
        pages = max(1, min(2 * slices, table.nbytes // _SMALLEST_PAGE))
        page_rows = table.num_rows // pages + 1
        with (
            pa.output_stream(path, compression=None, buffer_size=2**20) as file,
            pa.ipc.new_file(file, table.schema) as writer,
        ):
            writer.write_table(table, max_chunksize=page_rows)
        return cls(path, table.num_rows, table.nbytes, page_rows)

    def read(self, start: int, count: int) -> pa.Table:
        first, last = start // self.page_rows, (start + count - 1) // self.page_rows
        with pa.OSFile(str(self.path)) as file:
            reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
            pages = pa.Table.from_batches([reader.get_batch(i) for i in range(first, last + 1)])
        return pages.slice(start - first * self.page_rows, count)
