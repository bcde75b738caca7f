"""Bytes that are reached by their range: a remote file's, and those kept in a temporary one."""

import io
import tempfile
import weakref
from threading import Lock
from typing import IO, Any, Protocol

from aliquot.errors import writing
from aliquot.io.storage import cache_folder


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
        self._file: IO[bytes] | None = None

    def write(self, data: bytes | memoryview, start: int) -> None:
        folder = cache_folder("scratch")
        with self._lock, writing(folder):
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(start)
            self._file.write(data)
            self._file.flush()

    def read(self, start: int, end: int) -> bytes:
        with self._lock:
            if self._file is None:
                return b""
            self._file.seek(start)
            return self._file.read(end - start)
