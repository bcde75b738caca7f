"""A file as bytes, wherever it is and however it is packed."""

import io
import lzma
import posixpath
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, Any, Self

import polars as pl
import pyarrow as pa
from propcache.api import cached_property

from aliquot.errors import SourceError, first_line
from aliquot.io import encodings, storage
from aliquot.io.storage import Readable

_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\x00": "xz",
    b"\x04\x22\x4d\x18": "lz4",
}
_COMPRESSIONS |= {b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)}
_MAGIC_BYTES, _SAMPLE_BYTES, _READ_AHEAD = 512, 2**18, 2**23
_HELD_BYTES = 2**25
"""How much of a packed tar stays in memory. Any other member is reached by unpacking all before it."""


@contextmanager
def reading(origin: str) -> Iterator[None]:
    """Report whatever a library raises over a damaged input as an error that names it."""
    try:
        yield
    except UnicodeError as error:
        found = encodings.detect(error.object) if isinstance(error, UnicodeDecodeError) else []
        advice = next((name for name in found if name != "utf-8"), "cp1252")
        raise SourceError(
            f"{origin} is not in the encoding that it seemed to be ({first_line(error)}). "
            f"Name the right one with the option encoding, such as {advice}."
        ) from error
    except (
        OSError,
        EOFError,
        zlib.error,
        lzma.LZMAError,
        tarfile.TarError,
        zipfile.BadZipFile,
        pa.ArrowException,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ) as error:
        cause = getattr(error, "strerror", None) or f"{first_line(error)}. It may be damaged"
        raise SourceError(f"Cannot read {origin}: {cause}.") from error


@dataclass(frozen=True)
class File:
    """A file, or one member of a zip or tar archive."""

    path: Readable
    member: str | None = None
    listed_size: int | None = None
    span: range | None = None
    """Where a tar's member lies in the unpacked archive."""
    held: bytes | None = field(default=None, repr=False)
    """The contents, where they are kept in memory."""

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
        """Whatever keeps the contents from being read in ranges of the path."""
        if self.member or self.held is not None:
            return "archive"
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

    def tar_members(self) -> list[Self]:
        """The files in a tar archive, and links to them. A packed one is read to its end, which checks it."""
        members, room = dict[str, Self](), _HELD_BYTES if self.compression else 0
        links: dict[str, str] = {}
        with self.open(_SAMPLE_BYTES) as stream:
            mode: Any = "r|" if self.compression else "r:"
            with tarfile.open(fileobj=stream, mode=mode, tarinfo=_TarEntry) as tar:
                for entry in tar:
                    if entry.issparse():
                        raise SourceError(f"{self} holds a sparse file. Unpack it first.")
                    name = posixpath.normpath(entry.name)
                    if entry.issym() or entry.islnk():
                        folder = posixpath.dirname(name) if entry.issym() else ""
                        links[name] = posixpath.normpath(posixpath.join(folder, entry.linkname))
                    elif entry.isfile():
                        links.pop(name, None)
                        own = tar.extractfile(entry) if entry.size <= room else None
                        room -= entry.size if own else 0
                        span = range(entry.offset_data, entry.offset_data + entry.size)
                        held = own.read() if own else None
                        members[name] = replace(self, member=entry.name, span=span, held=held)
            _skip(stream, sys.maxsize if self.compression else 0)
        linked = (replace(members[to], member=name) for name, to in links.items() if to in members)
        return [*members.values(), *linked]

    @contextmanager
    def open(self, ahead: int = _READ_AHEAD) -> Iterator[IO[bytes]]:
        if self.held is not None:
            yield io.BytesIO(self.held)
        elif self.span is not None:
            archive = replace(self, member=None, span=None)
            with archive.open(ahead) as stream:
                if archive.compression:
                    _skip(stream, self.span.start)
                else:
                    stream.seek(self.span.start)
                yield io.BufferedReader(_Slice(stream, len(self.span)))
        elif self.member:
            with self.archive(ahead) as zipped:
                if zipped.getinfo(self.member).flag_bits & 1:
                    raise SourceError(f"{self} is encrypted. Unpack it first.")
                with zipped.open(self.member) as stream:
                    yield stream
        elif self.compression == "xz":
            with self.raw(ahead) as raw:
                yield io.BufferedReader(_Xz(raw))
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
        if self.span is not None:
            return len(self.span)
        if self.member:
            with self.archive() as archive:
                return archive.getinfo(self.member).file_size
        ratio = len(head) / len(zlib.compress(head)) if self.compression else 1
        return max(len(head), int(self.size * ratio))


class _TarEntry(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        """Python takes a damaged or missing header for the end of the archive."""
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(error) from error


class _Xz(io.RawIOBase):
    """Of several streams in a file, `lzma.open` drops all from a padded or damaged one on."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._packed, self._decoder = packed, lzma.LZMADecompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            more = b""
            if self._decoder.eof:
                more = self._decoder.unused_data
                while not (more := more.lstrip(b"\0")):
                    if not (more := self._packed.read(_SAMPLE_BYTES)):
                        return 0
                self._decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            elif self._decoder.needs_input and not (more := self._packed.read(_SAMPLE_BYTES)):
                raise EOFError("it ends too soon")
            data = self._decoder.decompress(more, len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _Slice(io.RawIOBase):
    """The next `size` bytes of a stream."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream, self._left = stream, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), self._left))
        buffer[: len(data)] = data
        self._left -= len(data)
        return len(data)


def _skip(stream: IO[bytes], size: int) -> None:
    """Read past bytes, as an unpacked stream cannot seek."""
    while size and (data := stream.read(min(size, _READ_AHEAD))):
        size -= len(data)
