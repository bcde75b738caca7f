"""Bytes that are reached by their range: a remote file's, and those kept in a temporary one."""

import io
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import IO, Any, Protocol

import pyarrow as pa
from propcache.api import cached_property

from aliquot.errors import writing
from aliquot.io.storage import cache_folder, cache_home


class Ranged(Protocol):
    def read_range(self, start: int, end: int) -> bytes: ...


class RangeReader(io.RawIOBase):
    """A remote file of a known size, in which each read is one request."""

    def __init__(self, path: Ranged, size: int) -> None:
        self._path, self._size, self._position = path, size, 0
        self._failure: Exception | None = None

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        # Arrow's threads queue reads. One still retrying as Python exits would abort the process.
        if self._failure:
            raise self._failure
        start, end = self._position, self._size if size < 0 else self._position + size
        try:
            data = self._path.read_range(start, min(end, self._size))
        except Exception as error:
            self._failure = error
            raise
        self._position += len(data)
        return data

    readall = read

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class TemporaryBytes:
    """A file without a name in the cache folder, so that not even a killed process leaves it."""

    def __init__(self) -> None:
        self._lock = Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=cache_folder("scratch"))  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    @contextmanager
    def writer(self, start: int) -> Iterator[IO[bytes]]:
        with self._lock, writing(cache_home() / "scratch"):
            self._file.seek(start)
            yield self._file
            self._file.flush()

    def write(self, data: bytes, start: int) -> None:
        with self.writer(start) as file:
            file.write(data)

    def read(self, start: int, end: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(end - start)

    def read_buffer(self, start: int, end: int) -> pa.Buffer:
        """Arrow's allocator reuses its memory, where Python's would fault in new pages each time."""
        buffer = pa.allocate_buffer(end - start)
        with self._lock:
            self._file.seek(start)
            self._file.readinto(memoryview(buffer))  # type: ignore[attr-defined]
        return buffer
