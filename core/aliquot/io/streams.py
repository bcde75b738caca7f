"""Files as bytes and as text: unpacked, decoded, and cut into chunks of whole records."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import IO, Self

import charset_normalizer
import polars as pl
import pyarrow as pa

from aliquot.engine import limits
from aliquot.engine.formatting import format_bytes
from aliquot.errors import LimitError, SourceError, first_line
from aliquot.io import storage
from aliquot.io.storage import Readable

RecordEnd = Callable[[bytes, int, int], int]
"""Where the last whole record in `data[start:end]` ends, or `start` if there is none."""

_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
}
_COMPRESSIONS |= {b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)}
_ENCODINGS = ["utf_16", "cp1252", "gb18030"]
_MAGIC_BYTES, _SAMPLE_BYTES, _READ_AHEAD = 64, 2**18, 2**23
_SAMPLE_LINES, _FEWEST_LINES, _LARGE_SAMPLE = 20, 3, 2**22
_LONGEST_RECORD = 4 * limits.CELL_BYTES


@contextmanager
def reading(origin: str) -> Iterator[None]:
    """Report whatever a library raises over a damaged input as an error that names it."""
    try:
        yield
    except UnicodeError as error:
        raise SourceError(
            f"{origin} is not in the encoding that it seemed to be ({first_line(error)}). "
            "Name the right one with the option encoding, such as cp1252."
        ) from error
    except (
        OSError,
        EOFError,
        zlib.error,
        zipfile.BadZipFile,
        pa.ArrowException,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ) as error:
        cause = getattr(error, "strerror", None) or f"{first_line(error)}. It may be damaged"
        raise SourceError(f"Cannot read {origin}: {cause}.") from error


@dataclass(frozen=True)
class File:
    """A file, or one member of a zip archive."""

    path: Readable
    member: str | None = None
    listed_size: int | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    @cached_property
    def size(self) -> int:
        """Of the file as it is stored."""
        return (
            storage.file_version(self.path).size if self.listed_size is None else self.listed_size
        )

    @cached_property
    def _magic(self) -> bytes:
        return storage.read_range(self.path, 0, min(self.size, _MAGIC_BYTES))

    @property
    def compression(self) -> str | None:
        if self.member:
            return "zip"
        return next((n for key, n in _COMPRESSIONS.items() if self._magic.startswith(key)), None)

    def raw(self, ahead: int = _READ_AHEAD) -> IO[bytes]:
        return storage.open_stream(self.path, self.size, ahead)

    @contextmanager
    def archive(self, ahead: int = _SAMPLE_BYTES) -> Iterator[zipfile.ZipFile]:
        with self.raw(ahead) as raw:
            try:
                archive = zipfile.ZipFile(raw)
            except (NotImplementedError, ValueError) as error:
                raise zipfile.BadZipFile(error) from error
            with archive:
                yield archive

    @contextmanager
    def open(self, ahead: int = _READ_AHEAD) -> Iterator[IO[bytes]]:
        if self.member:
            with self.archive(ahead) as archive:
                if archive.getinfo(self.member).flag_bits & 1:
                    raise SourceError(f"{self} is encrypted. Unpack it first.")
                with archive.open(self.member) as stream:
                    yield stream
        else:
            with self.raw(ahead) as raw:
                yield pa.CompressedInputStream(raw, self.compression) if self.compression else raw

    def head(self, size: int) -> bytes:
        if size <= _MAGIC_BYTES and not self.compression:
            return self._magic[:size]
        with self.open(ahead=2**12) as stream:
            return stream.read(size)

    def unpacked_size(self, head: bytes) -> int:
        """Exact where the file tells, else judged by how well its first bytes compress."""
        if self.member:
            with self.archive() as archive:
                return archive.getinfo(self.member).file_size
        ratio = len(head) / len(zlib.compress(head)) if self.compression else 1
        return max(len(head), int(self.size * ratio))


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

    @classmethod
    def open(cls, file: File, encoding: str | None) -> tuple[Self, list[str]]:
        """The text, and its first lines."""
        size = _SAMPLE_BYTES
        while len(head := file.head(size)) == size <= _LONGEST_RECORD:
            count = max(head.count(b"\n"), head.count(b"\r"))
            if count >= (_SAMPLE_LINES if size < _LARGE_SAMPLE else _FEWEST_LINES):
                break
            size *= 2
        is_whole = len(head) < size
        encoding = encoding or _detect_encoding(file, head, is_whole)
        newline = "" if "\n" in head.decode(encoding, "ignore") else None
        errors = "strict" if is_whole else "replace"
        lines = io.TextIOWrapper(io.BytesIO(head), encoding, errors, newline).readlines()
        if sum(line.count("\0") for line in lines) * 20 > sum(map(len, lines)):
            raise SourceError(
                f"{file} is not a table in a format that Aliquot reads. If it is text, name its "
                "encoding with the option encoding, such as utf-16-le."
            )
        if not is_whole and len(lines) == 1:
            raise _too_long(file)
        text = cls(file, encoding, file.unpacked_size(head), newline)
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
            if start + window < total:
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
                if end := record_end(data, 0, len(data)):
                    yield Chunk(end, partial(bytes, data[:end]), is_last=False, is_in_memory=True)
                    data, window = data[end:], size
                elif data:
                    window = self._widen(window)
                data, start = data + more[start:], 0
            if data:
                yield Chunk(len(data), partial(bytes, data), is_last=True, is_in_memory=True)

    def _widen(self, window: int) -> int:
        if window > _LONGEST_RECORD:
            raise _too_long(self.file)
        return 2 * window


def line_end(data: bytes, start: int, end: int) -> int:
    """The `RecordEnd` of a format in which each line is a record."""
    return max(start, data.rfind(b"\n", start, end) + 1)


def _detect_encoding(file: File, head: bytes, is_whole: bool) -> str:
    whole_characters = head if is_whole else head.rstrip(bytes(range(128, 256)))
    # The detector sometimes finds a garbled reading of valid UTF-8 tidier.
    with suppress(UnicodeDecodeError):
        whole_characters.decode()
        return "utf-8"
    match = charset_normalizer.from_bytes(whole_characters, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise SourceError(
            f"{file} is not a table in a format or an encoding that Aliquot recognises. "
            "If it is text, name its encoding with the option encoding, such as cp1251."
        )
    return match.encoding.replace("_", "-")


def _too_long(file: File) -> LimitError:
    return LimitError(
        f"{file} has a row longer than {format_bytes(_LONGEST_RECORD)}, or a quote that never "
        "closes. A cell may hold 16 MiB. If quotes are plain text here, set the option quote to ''."
    )
