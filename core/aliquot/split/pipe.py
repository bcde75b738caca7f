"""CSV from a pipe, read by the rules for a file but only once, and with its cells left as text."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import polars as pl

from aliquot.errors import SourceError
from aliquot.sources.account import Account
from aliquot.sources.delimited import Delimited
from aliquot.sources.options import ReadOptions
from aliquot.sources.streams import File, reading

NAME = "the stream"
_PIECE_BYTES = 4 * 10**6
_NOT_CSV = rb'PAR1\x15|ARROW1|PK\x03\x04|\x1f\x8b|\x28\xb5\x2f\xfd|BZh[1-9]1AY&SY|\s*(\[\s*)?\{\s*"'


class CsvPipe:
    def __init__(self, stream: IO[bytes], options: ReadOptions) -> None:
        file = _Pipe(Path(NAME), stream=_Replay(stream))
        with reading(NAME):
            if re.match(_NOT_CSV, file.head(64)):
                raise SourceError(
                    "A stream must be plain CSV. Unpack or convert it, or give a file's path."
                )
            self._table = Delimited(file, options)
        self.outline = self._table.outline
        self.account = Account()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for piece in self._table.pieces(_PIECE_BYTES):
            with reading(NAME):
                cells = piece.load()
            self.account.add(NAME, cells)
            yield cells.rows.collect()

    @property
    def notes(self) -> list[str]:
        return [note for note in (self.account.rejection(), *self.outline.notes) if note]


class _Replay(io.RawIOBase):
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
    stream: _Replay = field(kw_only=True)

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
