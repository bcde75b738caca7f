"""ORC files, a few stripes at a time."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import polars as pl

from aliquot.engine import limits
from aliquot.io import storage
from aliquot.io.frames import from_arrow, row_bytes
from aliquot.io.reader import lazy_frame
from aliquot.io.streams import File
from aliquot.io.table import Fragment, RawBatch, SourceInfo


def is_orc(file: File) -> bool:
    """A text file may start with ORCID, but has no control characters."""
    return bool(re.match(rb"ORC.*[\x00-\x08]", file.head(64), re.DOTALL))


class Orc:
    def __init__(self, file: File) -> None:
        self._file = file
        with _open(file) as orc:
            limits.check_columns(len(orc.schema), str(file))
            self._stripes = orc.nstripes
            head = from_arrow(orc.read_stripe(0) if orc.nstripes else orc.schema.empty_table())
            self.info = SourceInfo(head.schema, orc.nrows, orc.nrows * row_bytes(head))

    def fragments(self, size: int) -> Iterator[Fragment]:
        for stripe in range(self._stripes):
            load = partial(_read_stripe, self._file, self.info.schema, stripe)
            yield Fragment(str(self._file), self.info.size // self._stripes, load)


@contextmanager
def _open(file: File) -> Iterator[Any]:
    from pyarrow.orc import ORCFile

    with storage.open_input(file.path, file.size) as source:
        yield ORCFile(source)


def _read_stripe(file: File, schema: pl.Schema, stripe: int) -> RawBatch:
    def fetch(names: list[str]) -> Iterator[pl.DataFrame]:
        with _open(file) as orc:
            yield from_arrow(orc.read_stripe(stripe))[names]

    return RawBatch(lazy_frame(schema, fetch))
