"""ORC files, a stripe at a time or, where that would be too much, a part of one."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

import polars as pl
import pyarrow as pa

from aliquot.engine import limits
from aliquot.io import storage
from aliquot.io.frames import from_arrow, row_bytes
from aliquot.io.reader import lazy_frame
from aliquot.io.streams import File, reading
from aliquot.io.table import Fragment, RawBatch, SourceInfo

_SAMPLE_ROWS = 1000


def is_orc(file: File) -> bool:
    """A text file may start with ORCID, but has no control characters."""
    return bool(re.match(rb"ORC.*[\x00-\x08]", file.head(64), re.DOTALL))


class Orc:
    def __init__(self, file: File) -> None:
        from pyarrow.orc import ORCFile

        self._file = file
        with storage.open_input(file.path, file.size) as source:
            orc = ORCFile(source)
            limits.check_columns(len(orc.schema), str(file))
            self._stripes, rows, empty = orc.nstripes, orc.nrows, orc.schema.empty_table()
        with closing(_batches(file, _SAMPLE_ROWS)) as batches:
            head = from_arrow(next(batches, empty))
        self._row_bytes = row_bytes(head)
        self.info = SourceInfo(head.schema, rows, rows * self._row_bytes)

    def fragments(self, size: int) -> Iterator[Fragment]:
        origin, each = str(self._file), self.info.size // max(1, self._stripes)
        if each <= size:
            for stripe in range(self._stripes):
                yield Fragment(origin, each, partial(_stripe, self._file, self.info.schema, stripe))
            return
        with reading(origin):
            for batch in _batches(self._file, max(1, size // self._row_bytes)):
                load, rows = partial(RawBatch, from_arrow(batch).lazy()), batch.num_rows
                yield Fragment(origin, rows * self._row_bytes, load, is_in_memory=True, rows=rows)


def _batches(file: File, rows: int) -> Generator[pa.RecordBatch]:
    from pyarrow.dataset import OrcFileFormat

    # Arrow's threads may still be reading ahead, so the file closes when they let go of it.
    whole = OrcFileFormat().make_fragment(storage.open_input(file.path, file.size))
    yield from whole.to_batches(batch_size=rows, batch_readahead=0, use_threads=False)


def _stripe(file: File, schema: pl.Schema, stripe: int) -> RawBatch:
    from pyarrow.orc import ORCFile

    def fetch(names: list[str]) -> Iterator[pl.DataFrame]:
        with storage.open_input(file.path, file.size) as source:
            orc = ORCFile(source)
            # ORC takes a dot in a name for a step into a struct.
            is_plain = set(names) < set(orc.schema.names) and not any("." in n for n in names)
            yield from_arrow(orc.read_stripe(stripe, names if is_plain else None))[names]

    return RawBatch(lazy_frame(schema, fetch))
