"""Streams as tables. A stream is read once, and its rows are kept for the passes that follow."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from threading import Lock

import numpy as np
import polars as pl
import pyarrow as pa
from propcache.api import cached_property

from aliquot.errors import AliquotError, SourceError, first_line
from aliquot.io.batches import storable_schema
from aliquot.io.frames import FrameTable, from_arrow, slices, without_reserved
from aliquot.io.options import ReadOptions
from aliquot.io.ranges import TemporaryBytes
from aliquot.io.streams import reading
from aliquot.io.table import Fragment, RawBatch, SourceInfo, Table

PIECE_BYTES = 16 * 10**6
"""About how large the pieces of a stream should be."""
_HEAD_PIECES = 2
_WITHOUT_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


@dataclass(frozen=True)
class Stream:
    pieces: Iterator[pa.Table]
    """At least one, which may be empty."""
    rows: int | None = None
    """About how many will come. Without that, all are read before the table says what it holds."""
    untyped: frozenset[str] | None = frozenset()


Opener = Callable[[], AbstractContextManager[Stream]]


@dataclass(frozen=True)
class _Piece:
    rows: int
    start: int
    end: int


class Spool:
    """The pieces that a stream has given so far, in a temporary file."""

    def __init__(self, name: str, opener: Opener) -> None:
        self.name, self._opener = name, opener
        self._pieces: list[_Piece] = []
        self._file, self._lock, self._stack = TemporaryBytes(), Lock(), ExitStack()
        self._failure: SourceError | None = None
        weakref.finalize(self, self._stack.close)

    @cached_property
    def _stream(self) -> Stream:
        return self._stack.enter_context(self._opener())

    def info(self, options: ReadOptions) -> SourceInfo:
        expected = self._stream.rows if self._piece(_HEAD_PIECES) else 0
        while expected is None and self._piece(len(self._pieces)):
            pass
        seen = sum(piece.rows for piece in self._pieces)
        rows = max(seen, expected or 0)
        size = self._pieces[-1].end * rows // max(seen, 1)
        with reading(self.name):
            schema = self._load(self._pieces[0])().rows.collect_schema()
        return SourceInfo(schema, rows, size, self._stream.untyped, options=options)

    def fragments(self, size: int) -> Iterator[Fragment]:
        for piece in takewhile(bool, map(self._piece, count())):
            assert piece is not None
            own = piece.end - piece.start
            if piece.rows and own <= size:
                yield Fragment(self.name, own, self._load(piece), True, rows=piece.rows)
            elif piece.rows:
                yield from slices(self._load(piece)().rows.collect(), size, self.name)

    def _load(self, piece: _Piece) -> Callable[[], RawBatch]:
        return partial(_decode, self._file.read_buffer(piece.start, piece.end))

    def _piece(self, number: int) -> _Piece | None:
        """None after the last."""
        with self._lock:
            while len(self._pieces) <= number:
                if self._failure:
                    raise self._failure
                try:
                    if not self._advance():
                        return None
                except BaseException as error:
                    # A generator that has failed would seem to have ended.
                    cut_short = SourceError(f"Reading {self.name} was cut short. Open it again.")
                    self._failure = error if isinstance(error, SourceError) else cut_short
                    self._stack.close()
                    raise
            return self._pieces[number]

    def _advance(self) -> bool:
        try:
            rows = next(self._stream.pieces, None)
        except AliquotError:
            raise
        except Exception as error:  # Any library may be behind a stream.
            raise SourceError(f"Cannot read {self.name}: {first_line(error)}.") from error
        if rows is None:
            self._stack.close()
            return False
        start = self._pieces[-1].end if self._pieces else 0
        with self._file.writer(start) as file:
            with pa.ipc.new_stream(file, rows.schema) as writer:
                writer.write_table(rows)
            self._pieces.append(_Piece(rows.num_rows, start, file.tell()))
        return True


def _decode(data: pa.Buffer) -> RawBatch:
    return RawBatch(without_reserved(to_frame(pa.ipc.open_stream(data).read_all())).lazy())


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
        def pieces() -> Iterator[pa.Table]:
            schema = storable_schema(self.info().schema)
            yield schema.to_frame().to_arrow()
            for fragment in self.fragments(PIECE_BYTES):
                yield fragment.load().rows.cast(schema).collect().to_arrow()

        stream = Stream(pieces(), self.info().rows)
        return StreamTable(Spool(self.name, lambda: nullcontext(stream)), self.info().options)


def pieces_of(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], size: int
) -> Iterator[pa.Table]:
    """Batches of any size as tables of up to about `size` bytes."""
    # A slice of views would be written with all the text that any other slice refers to.
    plain = pa.schema(
        field.with_type(_WITHOUT_VIEWS.get(field.type.id, field.type)) for field in schema
    )
    waiting, taken = [], 0
    for given in batches:
        batch = given if plain == schema else given.cast(plain)
        each = max(1, batch.nbytes // max(1, batch.num_rows))
        for start in range(0, batch.num_rows, step := max(1, size // 2 // each)):
            waiting.append(batch.slice(start, step))
            taken += each * waiting[-1].num_rows
            if taken >= size // 3:
                yield pa.Table.from_batches(waiting, plain)
                waiting, taken = [], 0
    yield pa.Table.from_batches(waiting, plain)


def to_frame(table: pa.Table) -> pl.DataFrame:
    """`from_arrow` for what a database gives, which has intervals."""
    for index, field in enumerate(table.schema):
        if field.type == pa.month_day_nano_interval():
            table = table.set_column(index, field.name, _durations(table[index].combine_chunks()))
    return from_arrow(table)


def _durations(intervals: pa.Array) -> pa.Array:
    """A month counts as 30 days, as it does when a database compares intervals."""
    layout = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    parts = np.frombuffer(intervals.buffers()[1] or b"", layout)
    parts = parts[intervals.offset : intervals.offset + len(intervals)]
    days = 30 * parts["months"].astype(np.int64) + parts["days"]
    micros = days * 86_400 * 10**6 + parts["nanoseconds"] // 1000
    return pa.array(micros, pa.duration("us"), mask=intervals.is_null().to_numpy(False))
