"""CSV and its kin, from a file or a pipe. Polars reads each chunk; an irregular one is read row by row."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from aliquot.engine import limits
from aliquot.engine.columns import MANY_COLUMNS, transposed
from aliquot.engine.formatting import counted
from aliquot.errors import SourceError
from aliquot.io.footers import FOOTER, FOOTER_ROWS, count_footer
from aliquot.io.headers import REPEATED, Header, find_header
from aliquot.io.options import NO_SEPARATOR, ReadOptions
from aliquot.io.read_log import ReadLog
from aliquot.io.sniffing import Dialect, Record, is_empty, rows_of, sniff, usual_width
from aliquot.io.streams import File, reading
from aliquot.io.table import REJECTS, Fragment, RawBatch, SourceInfo
from aliquot.io.text import Chunk, Text

_CAREFUL_CELLS = 200_000
"""How many cells are Python objects at a time."""
_ZLIB = (b"x\x01", b"x^", b"x\xda")
"""Polars would take text that starts with one of these for compressed data."""

NAME = "the stream"
_STREAM_BATCH_BYTES = 4 * 10**6
_NOT_CSV = rb'PAR1\x15|ARROW1|PK\x03\x04|\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]1AY&SY|\s*(\[\s*)?\{\s*"'


class Delimited:
    def __init__(self, file: File, options: ReadOptions) -> None:
        self._text, lines = Text.open(file, options.encoding)
        mark = "\ufeff" if lines and lines[0].startswith("\ufeff") else ""
        lines[:1] = [line.removeprefix(mark) for line in lines[:1]]
        skipped = options.skip_lines or 0
        dialect = sniff(lines[skipped:], options, str(file))
        records = dialect.sample(lines[skipped:])
        if not records:
            raise SourceError(f"{file} holds no table: it has no rows and no header.")
        rows = rows_of(records)
        width = 1 if dialect.separator == NO_SEPARATOR else usual_width(rows)
        limits.check_columns(width, str(file))
        header = find_header(rows, width, options)
        first = records[header.titles]
        if len(header.names) > width:
            raise SourceError(
                f"The header of {file} has {len(header.names)} cells, and most rows have {width}. "
                "Check the options separator and skip_lines."
            )

        last = records[header.titles + header.height - 1]
        self._lines_above = skipped + (last.end if header.height else first.start)
        self._start = len((mark + "".join(lines[: self._lines_above])).encode())
        self._parser = _Parser(str(file), dialect, header, width, options)
        # In memory, even the cell `0,` takes eight bytes.
        self._growth = max(1, 8 * width * len(lines) / sum(map(len, lines)))
        # Short chunks reuse their memory and stay in cache, but each column adds a fixed cost.
        self._longest_chunk = max(2**24, 2**16 * width)
        understood = {
            "separator": dialect.separator,
            "encoding": self._text.encoding,
            "header": header.height > 0,
            "skip_lines": skipped + first.start,
        }
        self.info = SourceInfo(
            pl.Schema(dict.fromkeys(header.names, pl.String)),
            rows=self._text.size * len(lines) // sum(map(len, lines)),
            size=int(self._text.size * self._growth),
            untyped=None,
            options=options.model_copy(update=understood),
            notes=(*self._text.notes, *header.notes),
        )

    def fragments(self, size: int) -> Iterator[Fragment]:
        parser, above = self._parser, self._lines_above
        window = max(1, min(int(size / self._growth), self._longest_chunk))
        for chunk in self._text.chunks(self._start, window, parser.dialect.record_end):
            load = partial(parser.parse, chunk, above)
            yield Fragment(parser.origin, int(chunk.size * self._growth), load, chunk.is_in_memory)
            above = 0

    def scattered(self, count: int, size: int) -> Iterator[Fragment]:
        parser, window = self._parser, int(size / self._growth) + 1
        for chunk in self._text.scattered(self._start, count, window, parser.dialect.record_end):
            yield Fragment(parser.origin, chunk.size, partial(parser.parse, chunk, 0))


@dataclass(frozen=True)
class _Parser:
    origin: str
    dialect: Dialect
    header: Header
    width: int
    """The usual number of cells, which counts the empty one after a trailing separator."""
    options: ReadOptions

    @property
    def names(self) -> list[str]:
        return self.header.names

    def parse(self, chunk: Chunk, lines_above: int) -> RawBatch:
        data = chunk.load()
        text = self._parse_regular(self.dialect.standard(data))
        has_footer = text is not None and chunk.is_last and count_footer(text, self.options)
        if text is None or has_footer or self.header.repeats(text):
            return self._parse_carefully(data, chunk.is_last, lines_above)
        return RawBatch(text.lazy(), lines=lines_above + _count(data, "\n"))

    def _parse_regular(self, data: bytes) -> pl.DataFrame | None:
        """The chunk's cells, if each of its lines is provably a row of the right width."""
        if self.dialect.padded or self.dialect.has_stray_quote(data) or data.startswith(_ZLIB):
            return None
        try:
            text = self._split_wide(data)
            if text is None:
                text = pl.read_csv(
                    data,
                    has_header=False,
                    separator=self.dialect.separator,
                    quote_char=self.dialect.quote or None,
                    schema={f"column_{i}": pl.String for i in range(self.width)},
                )
        except pl.exceptions.PolarsError:
            return None
        columns = text.get_columns()
        # Polars keeps `""` apart from an empty cell. Its option for that slows down every cell.
        if self.dialect.quote and self.dialect.quote.encode() in data:
            shortest = text.select(pl.all().str.len_bytes().min()).row(0)
            columns = [
                c.replace("", None) if n == 0 else c for c, n in zip(columns, shortest, strict=True)
            ]
            text = pl.DataFrame(columns)
        # Polars pads a short row with nulls, so nulls at the end call for a count.
        if columns[-1].has_nulls() and not self._has_every_separator(data, text):
            return None
        if any(column.count() for column in columns[len(self.names) :]):
            return None
        is_empty = pl.all_horizontal(pl.all().is_null())
        may_be_empty = not self.dialect.bare_na and all(column.has_nulls() for column in columns)
        if may_be_empty and text.select(is_empty.any()).item():
            return None
        return pl.DataFrame(dict(zip(self.names, columns, strict=False)))

    def _split_wide(self, data: bytes) -> pl.DataFrame | None:
        """Polars' CSV reader would take tens of kilobytes for each column, however short."""
        quote = self.dialect.quote.encode()
        if self.width <= MANY_COLUMNS or (quote and quote in data):
            return None
        rows = pl.Series(data.splitlines()).cast(pl.String).str.split(self.dialect.separator)
        if (rows.list.len() != self.width).any():
            return None
        height = len(rows)
        cells = rows.explode().replace("", None)[transposed(height, self.width)]
        return pl.DataFrame([cells.slice(i * height, height) for i in range(self.width)])

    def _has_every_separator(self, data: bytes, text: pl.DataFrame) -> bool:
        separator = self.dialect.separator
        spare = _count(data, separator) - text.height * (text.width - 1)
        if spare < 0 or not self.dialect.quote or self.dialect.quote.encode() not in data:
            return spare == 0
        quoted = text.select(pl.all().str.count_matches(separator, literal=True).sum())
        return spare == sum(quoted.row(0))

    def _parse_carefully(self, data: bytes, is_last: bool, lines_above: int) -> RawBatch:
        lines = [line.decode() for line in data.splitlines(keepends=True)]
        # In a table of one column an empty line is a missing value, unless it ends the file.
        rows_end = len(lines)
        while is_last and rows_end and not lines[rows_end - 1].strip():
            rows_end -= 1
        rejected: list[tuple[Record, str]] = []
        last: list[Record] = []
        skipped: list[int] = []
        gaps: set[int] = set()
        frames, height, empty_rows, count = [], 0, 0, len(self.names)
        records = self.dialect.records(lines[:rows_end])
        while batch := list(islice(records, max(1, _CAREFUL_CELLS // count))):
            kept = []
            for record in batch:
                if record.cells is None:
                    rejected.append((record, "a quote that does not close"))
                    skipped.append(height)
                elif count > 1 and self._is_empty(record.cells):
                    empty_rows += 1
                    gaps.add(height)
                    skipped += [height] * (len(record.cells) > 1)
                elif self.header.is_repeated_by(record.cells):
                    rejected.append((record, REPEATED))
                    skipped.append(height)
                elif self._is_row(record.cells or [""]):
                    kept.append(record)
                    height += 1
                else:
                    reason = f"{counted(len(record.cells), 'cell')} where the table has {count}"
                    rejected.append((record, reason))
                    skipped.append(height)
            frames.append(self._frame([record.cells or [""] for record in kept]))
            last = last[-FOOTER_ROWS:] + kept[-FOOTER_ROWS:]
        text = pl.concat([self._frame([]), *frames])
        if is_last and (footer := count_footer(text, self.options, gaps)):
            text = text.head(-footer)
            rejected += [(record, FOOTER) for record in last[-footer:]]
        rejects = [
            (
                self.origin,
                lines_above + r.start + 1,
                reason,
                "".join(lines[r.start : r.end]).rstrip("\r\n"),
            )
            for r, reason in rejected
        ]
        return RawBatch(
            text.lazy(),
            pl.DataFrame(rejects, REJECTS, orient="row").sort("line"),
            lines_above + len(lines),
            empty_rows,
            tuple(min(place, text.height) for place in skipped),
        )

    def _is_empty(self, cells: list[str]) -> bool:
        """R's `NA,NA` is a row, though both cells are blank by now."""
        return is_empty(cells) and not (self.dialect.bare_na and len(cells) == self.width)

    def _is_row(self, cells: list[str]) -> bool:
        count = len(self.names)
        return len(cells) == count or (len(cells) == self.width > count and not any(cells[count:]))

    def _frame(self, rows: list[list[str]]) -> pl.DataFrame:
        columns = zip(*rows, strict=False) if rows else [()] * len(self.names)
        cells = dict(zip(self.names, columns, strict=False))
        text = pl.DataFrame(cells, dict.fromkeys(self.names, pl.String))
        return text.select(pl.all().replace("", None))


def _count(data: bytes, character: str) -> int:
    """Like `bytes.count`, but several times as fast, and other threads run meanwhile."""
    parts = np.array_split(np.frombuffer(data, np.uint8), len(data) // 2**20 + 1)
    return sum(int(np.count_nonzero(part == ord(character))) for part in parts)


class CsvPipe:
    def __init__(self, stream: IO[bytes], options: ReadOptions) -> None:
        file = _Pipe(Path(NAME), stream=_Peekable(stream))
        with reading(NAME):
            if re.match(_NOT_CSV, file.head(64)):
                raise SourceError(
                    "A stream must be plain CSV. Unpack or convert it, or give a file's path."
                )
            self._table = Delimited(file, options)
        self.info = self._table.info
        self.log = ReadLog()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for fragment in self._table.fragments(_STREAM_BATCH_BYTES):
            with reading(NAME):
                cells = fragment.load()
            self.log.add(NAME, cells)
            yield cells.rows.collect()

    @property
    def notes(self) -> list[str]:
        return [note for note in (self.log.rejection(), *self.info.notes) if note]


class _Peekable(io.RawIOBase):
    """A stream whose start can be looked at before it is read."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._ahead = stream, b""

    def peek(self, size: int) -> bytes:
        while len(self._ahead) < size and (more := self._stream.read(size - len(self._ahead))):
            self._ahead += more
        return self._ahead[:size]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.peek(len(buffer))
        buffer[: len(data)], self._ahead = data, self._ahead[len(data) :]
        return len(data)


@dataclass(frozen=True)
class _Pipe(File):
    stream: _Peekable = field(kw_only=True)

    @property
    def compression(self) -> str:
        """Like a compressed file, a pipe can only be read from its start to its end."""
        return "pipe"

    @contextmanager
    def open(self, ahead: int = 0) -> Iterator[IO[bytes]]:
        yield io.BufferedReader(self.stream)

    def head(self, size: int) -> bytes:
        return self.stream.peek(size)

    def unpacked_size(self, head: bytes) -> int:
        return len(head)
