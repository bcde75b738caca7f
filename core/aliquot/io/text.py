"""A file as text: decoded, and cut into chunks of whole records."""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Self

from aliquot.engine import limits
from aliquot.engine.formatting import format_bytes
from aliquot.errors import LimitError, SourceError
from aliquot.io import encodings, storage
from aliquot.io.streams import File, reading

RecordEnd = Callable[[bytes, int, int], int]
"""Where the last whole record in `data[start:end]` ends, or `start` if there is none."""

SAMPLE_BYTES, LONGEST_RECORD = 2**18, 4 * limits.CELL_BYTES
_SAMPLE_LINES, _FEWEST_LINES, _LARGE_SAMPLE = 20, 3, 2**22
_CONTROL = re.compile(r"[\x00\x04-\x08\x0e-\x19]")
"""Those that no export puts between or around its cells."""
_LAST_SHARE = 8
"""A last chunk shorter than this part of the others joins one, so that a footer stays whole."""


@dataclass(frozen=True)
class Chunk:
    """Whole records, as UTF-8."""

    size: int
    load: Callable[[], bytes]
    is_last: bool
    is_in_memory: bool = False


@dataclass(frozen=True)
class Text:
    file: File
    encoding: str
    size: int
    newline: str | None = ""
    """As for `open`: None turns a classic Mac's line ends into line feeds."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, file: File, head: bytes, encoding: str | None) -> Self:
        """The text that starts with `head`, in the encoding given or else the likeliest."""
        notes: tuple[str, ...] = ()
        if encoding is None:
            # The sample may end amid its only character that is not ASCII.
            is_cut = len(head) >= SAMPLE_BYTES
            found = encodings.detect(head.rstrip(bytes(range(128, 256))) if is_cut else head)
            encoding, notes = next(iter(found), None), encodings.notes(head, found)
        start = head.decode(encoding or "utf-8", "ignore")
        if encoding is None or len(_CONTROL.findall(start)) * 20 > len(start):
            raise SourceError(
                f"{file} is not a table in a format that Aliquot reads. Save it as CSV or Parquet, "
                "or if it is text, name its encoding with the option encoding."
            )
        newline = None if "\r" in start and "\n" not in start else ""
        return cls(file, encoding, file.unpacked_size(head), newline, notes)

    @classmethod
    def open(cls, file: File, encoding: str | None) -> tuple[Self, list[str]]:
        """The text, and its first lines."""
        size = SAMPLE_BYTES
        while len(head := file.head(size)) == size <= LONGEST_RECORD:
            count = max(head.count(b"\n"), head.count(b"\r"))
            if count >= (_SAMPLE_LINES if size < _LARGE_SAMPLE else _FEWEST_LINES):
                break
            size *= 2
        text, is_whole = cls.of(file, head, encoding), len(head) < size
        errors = "strict" if is_whole else "replace"
        lines = io.TextIOWrapper(io.BytesIO(head), text.encoding, errors, text.newline).readlines()
        if not is_whole and len(lines) == 1:
            raise _too_long(file)
        return text, lines if is_whole else lines[:-1]

    def chunks(self, start: int, size: int, record_end: RecordEnd) -> Iterator[Chunk]:
        """Chunks of about `size` bytes, from byte `start` of the text in UTF-8."""
        with reading(str(self.file)):
            yield from (self._spans if self._is_plain else self._streamed)(start, size, record_end)

    def scattered(
        self, start: int, count: int, size: int, record_end: RecordEnd
    ) -> Iterator[Chunk]:
        """About `size` bytes in all, from `count` places if the file can be read from anywhere."""
        path, total, each = self.file.path, self.file.size, size // count + 1
        if not self._is_plain or total - start <= size:
            return islice(self.chunks(start, size, record_end), 1)

        def load(offset: int) -> bytes:
            data = storage.read_range(path, offset, min(offset + each, total))
            data = data if offset == start else data.partition(b"\n")[2]
            return data[: record_end(data, 0, len(data))]

        offsets = range(start, total, (total - start) // count + 1)
        return (Chunk(each, partial(load, offset), is_last=False) for offset in offsets)

    @property
    def _is_plain(self) -> bool:
        return self.encoding == "utf-8" and self.newline == "" and not self.file.compression

    def _spans(self, start: int, size: int, record_end: RecordEnd) -> Iterator[Chunk]:
        """Only find the cuts, and let the workers read what lies between them."""
        path, total, window = self.file.path, self.file.size, size
        while start < total:
            end = total
            if start + window + window // _LAST_SHARE < total:
                # A mapped file that someone truncates would kill the process.
                end = start + record_end(storage.read_range(path, start, start + window), 0, window)
            if end > start:
                yield Chunk(
                    end - start, partial(storage.read_range, path, start, end), end == total
                )
                start, window = end, size
            else:
                window = self._widen(window)

    def _streamed(self, start: int, size: int, record_end: RecordEnd) -> Iterator[Chunk]:
        with self.file.open() as stream:
            text = io.TextIOWrapper(stream, self.encoding, newline=self.newline)
            data, window = b"", size
            while more := text.read(max(window, start)).encode():
                is_rest = len(more) < window // _LAST_SHARE
                if not is_rest and (end := record_end(data, 0, len(data))):
                    yield Chunk(end, partial(bytes, data[:end]), is_last=False, is_in_memory=True)
                    data, window = data[end:], size
                elif data and not is_rest:
                    window = self._widen(window)
                data, start = data + more[start:], 0
            if data:
                yield Chunk(len(data), partial(bytes, data), is_last=True, is_in_memory=True)

    def _widen(self, window: int) -> int:
        if window > LONGEST_RECORD:
            raise _too_long(self.file)
        return 2 * window


def line_end(data: bytes, start: int, end: int) -> int:
    """The `RecordEnd` of a format in which each line is a record."""
    return max(start, data.rfind(b"\n", start, end) + 1)


def _too_long(file: File) -> LimitError:
    return LimitError(
        f"{file} has a row longer than {format_bytes(LONGEST_RECORD)}, or a quote that never "
        "closes. A cell may hold 16 MiB. If quotes are plain text here, set the option quote to ''."
    )
