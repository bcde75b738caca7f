"""Streams as tables. A stream is read once, and its rows are kept for the passes that follow."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from threading import RLock
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from aliquot.errors import SourceError
from aliquot.io.frames import FrameTable, from_arrow, row_bytes, slices, without_reserved
from aliquot.io.options import ReadOptions
from aliquot.io.ranges import TemporaryBytes
from aliquot.io.streams import reading
from aliquot.io.table import Fragment, RawBatch, SourceInfo, Table

PIECE_BYTES = 8 * 10**6
"""About how large a stream's frames should be."""
_MEMORY_BYTES = 64 * 10**6
_HEAD_PIECES = 2


@dataclass(frozen=True)
class Stream:
    frames: Iterator[pl.DataFrame]
    """At least one, which may be empty."""
    rows: int | None = None
    """About how many will come. Without that, all are read before the table says what it holds."""
    untyped: frozenset[str] | None = frozenset()


Opener = Callable[[], AbstractContextManager[Stream]]


@dataclass(frozen=True)
class _Piece:
    rows: int
    size: int
    content: pl.DataFrame | tuple[int, int]
    """The rows, or where they are in the file."""


class Spool:
    """The frames that a stream has given so far: the first in memory, and the rest in a file."""

    def __init__(self, name: str, opener: Opener) -> None:
        self.name, self._opener = name, opener
        self._pieces: list[_Piece] = []
        self._file, self._lock, self._stack = TemporaryBytes(), RLock(), ExitStack()
        self._taken = self._written = 0
        self._failure: SourceError | None = None
        weakref.finalize(self, self._stack.close)

    @cached_property
    def _stream(self) -> Stream:
        return self._stack.enter_context(self._opener())

    def info(self, options: ReadOptions) -> SourceInfo:
        is_short = self._piece(_HEAD_PIECES)[0] is None
        expected = 0 if is_short else self._stream.rows
        while expected is None and self._piece(len(self._pieces))[0]:
            pass
        seen, first = sum(piece.rows for piece in self._pieces), self._pieces[0].content
        assert isinstance(first, pl.DataFrame)
        rows = max(seen, expected or 0)
        size = self._taken * rows // max(seen, 1)
        return SourceInfo(first.schema, rows, size, self._stream.untyped, options=options)

    def fragments(self, size: int) -> Iterator[Fragment]:
        for number in count():
            piece, at_hand = self._piece(number)
            if piece is None:
                return
            content = piece.content if at_hand is None else at_hand
            if isinstance(content, pl.DataFrame):
                load = partial(RawBatch, content.lazy())
            else:
                load = partial(_decode, self._file.read(*content))
            if piece.size > size:
                yield from slices(load().rows.collect(), size, self.name)
            elif piece.rows:
                yield Fragment(self.name, piece.size, load, is_in_memory=True, rows=piece.rows)

    def _piece(self, number: int) -> tuple[_Piece | None, pl.DataFrame | None]:
        """It is None after the last. Its rows come with it if they were read just now."""
        with self._lock:
            frame = None
            while len(self._pieces) <= number:
                if (frame := self._advance()) is None:
                    return None, None
            return self._pieces[number], frame

    def _advance(self) -> pl.DataFrame | None:
        if self._failure:
            raise self._failure
        try:
            with reading(self.name):
                if (frame := next(self._stream.frames, None)) is None:
                    self._stack.close()
                    return None
            return self._keep(without_reserved(frame))
        except BaseException as error:
            # A generator that has failed seems to have ended.
            cut_short = SourceError(f"Reading {self.name} was cut short. Open it again.")
            self._failure = error if isinstance(error, SourceError) else cut_short
            self._stack.close()
            raise

    def _keep(self, frame: pl.DataFrame) -> pl.DataFrame:
        size = frame.height * row_bytes(frame)
        content: pl.DataFrame | tuple[int, int] = frame
        if self._pieces and self._taken + size > _MEMORY_BYTES:
            data = frame.write_ipc(None).getbuffer()
            self._file.write(data, self._written)
            content = self._written, self._written + len(data)
            self._written += len(data)
        self._pieces.append(_Piece(frame.height, size, content))
        self._taken += size
        return frame


def _decode(data: bytes) -> RawBatch:
    return RawBatch(pl.scan_ipc(data))


class StreamTable(Table):
    """Every pass over one such table gives the same rows, whatever happens to their source."""

    def __init__(self, spool: Spool, options: ReadOptions) -> None:
        self.name, self._spool, self._options = spool.name, spool, options

    def info(self) -> SourceInfo:
        return self._info

    @cached_property
    def _info(self) -> SourceInfo:
        return self._spool.info(self._options)

    def fragments(self, size: int) -> Iterator[Fragment]:
        return self._spool.fragments(size)


class LazyTable(FrameTable):
    """A Polars query, which each pass runs again unless it is pinned."""

    def pinned(self) -> Table:
        def frames() -> Iterator[pl.DataFrame]:
            yield self.info().schema.to_frame()
            yield from (each.load().rows.collect() for each in self.fragments(PIECE_BYTES))

        stream = Stream(frames(), self.info().rows)
        return StreamTable(Spool(self.name, lambda: nullcontext(stream)), self.info().options)


def is_arrow_stream(given: object) -> bool:
    """Of rows. A single column has the interface too, but also a single type."""
    kind = type(given)
    is_column = hasattr(kind, "dtype") or (hasattr(kind, "type") and hasattr(kind, "chunks"))
    is_dataset = kind.__module__.startswith("pyarrow._dataset") and hasattr(kind, "to_batches")
    return is_dataset or (hasattr(kind, "__arrow_c_stream__") and not is_column)


_readers: "weakref.WeakKeyDictionary[pa.RecordBatchReader, Spool]" = weakref.WeakKeyDictionary()
"""A reader that is given a second time would otherwise pass for an empty table."""


def from_stream(source: Any, options: ReadOptions) -> Table:
    if isinstance(source, pa.RecordBatchReader) and source in _readers:
        return StreamTable(_readers[source], options)
    spool = Spool("the stream", partial(_arrow_stream, [source]))
    if isinstance(source, pa.RecordBatchReader):
        _readers[source] = spool
    table = StreamTable(spool, options)
    table.info()  # Now, as another query on its connection would end a relation's stream.
    return table


@contextmanager
def _arrow_stream(held: list[Any]) -> Iterator[Stream]:
    """It takes the source out of `held`, so that the spool does not keep it alive."""
    source = held.pop()
    if hasattr(type(source), "__arrow_c_stream__"):
        batches = reader = pa.RecordBatchReader.from_stream(source)
        schema = reader.schema
    else:
        batches = source.to_batches()
        schema = getattr(source, "projected_schema", None) or source.schema
    yield Stream(arrow_frames(schema, batches))


def arrow_frames(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pl.DataFrame]:
    """Batches of any size as frames of about `PIECE_BYTES`."""
    waiting, size = [], 0
    for batch in batches:
        each = max(1, batch.nbytes // max(1, batch.num_rows))
        for start in range(0, batch.num_rows, step := max(1, PIECE_BYTES // each)):
            waiting.append(batch.slice(start, step))
            size += each * waiting[-1].num_rows
            if size >= PIECE_BYTES // 2:
                yield to_frame(pa.Table.from_batches(waiting, schema))
                waiting, size = [], 0
    yield to_frame(pa.Table.from_batches(waiting, schema))


def to_frame(table: pa.Table) -> pl.DataFrame:
    """`from_arrow` for what a database gives, which has intervals."""
    for index, field in enumerate(table.schema):
        if field.type == pa.month_day_nano_interval():
            table = table.set_column(index, field.name, _durations(table[index].combine_chunks()))
    return from_arrow(table)


def _durations(intervals: pa.Array) -> pa.Array:
    """A month counts as 30 days, as it does when a database compares intervals."""
    layout = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    parts = np.frombuffer(intervals.buffers()[1] or b"", layout)[intervals.offset :][
        : len(intervals)
    ]
    days = 30 * parts["months"].astype(np.int64) + parts["days"]
    micros = days * 86_400 * 10**6 + parts["nanoseconds"] // 1000
    return pa.array(micros, pa.duration("us"), mask=intervals.is_null().to_numpy(False))
