"""ORC files, which PyArrow decodes a stripe at a time."""

import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from aliquot.engine import limits
from aliquot.engine.executor import Executor
from aliquot.io import storage
from aliquot.io.frames import from_arrow, row_bytes, slices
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
        head = _head(file) if rows else from_arrow(empty)
        self._row_bytes = row_bytes(head)
        self.info = SourceInfo(head.schema, rows, rows * self._row_bytes)

    def fragments(self, size: int) -> Iterator[Fragment]:
        """Large stripes are cut up, and the first rows come apart, for a look at only them."""
        origin, each = str(self._file), self.info.size // max(1, self._stripes)
        stripes = [partial(_stripe, self._file, self.info.schema, n) for n in range(self._stripes)]
        if each <= size:
            yield from (Fragment(origin, each, load) for load in stripes)
            return
        with reading(origin):
            head = _head(self._file)
            yield Fragment(origin, size, partial(RawBatch, head.lazy()), is_in_memory=True)
            given = head.height
            for rows in Executor().map(lambda load: load().rows.collect(), stripes):
                yield from slices(rows[given:], size, origin)
                given = max(0, given - rows.height)


def _head(file: File) -> pl.DataFrame:
    """It decodes no more than these rows."""
    from pyarrow.dataset import OrcFileFormat

    with storage.open_input(file.path, file.size) as source:
        whole = OrcFileFormat().make_fragment(source)
        return from_arrow(whole.head(_SAMPLE_ROWS, batch_size=_SAMPLE_ROWS))


def _stripe(file: File, schema: pl.Schema, stripe: int) -> RawBatch:
    from pyarrow.orc import ORCFile

    def fetch(names: list[str]) -> Iterator[pl.DataFrame]:
        with storage.open_input(file.path, file.size) as source:
            orc = ORCFile(source)
            # ORC takes a dot in a name for a step into a struct.
            is_plain = set(names) < set(orc.schema.names) and not any("." in n for n in names)
            yield from_arrow(orc.read_stripe(stripe, names if is_plain else None))[names]

    return RawBatch(lazy_frame(schema, fetch))
