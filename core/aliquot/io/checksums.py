"""Checksums for what Aliquot stores, and the JSON files that say which format it is in."""

import io
import json
import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel
from pydantic_core import to_json
from xxhash import xxh3_64, xxh3_64_hexdigest
from xxhash import xxh3_64_digest as checksum

from aliquot.errors import AliquotError, first_line
from aliquot.io import storage
from aliquot.io.storage import AnyPath, Readable

_MAGIC = b"ALQSUM01"
_TRAILER = struct.Struct("<Q8s8s")
_SEGMENT = 2**15
"""xxhash would give up the GIL for much more, and wait milliseconds to get it back."""
_CHUNK = 2**20
"""What is read at a time only to be hashed. It stays in the processor's cache."""
_TAIL = 2**16
_WRITE_BUFFER = 2**18
_PAGE_WITH_CRC = re.compile(rb"(\x15[\x80-\xff]*[\x00-\x7f]){4}")
"""A page header in Thrift's compact protocol: the type, two sizes and the optional CRC."""

M = TypeVar("M", bound=BaseModel)


@contextmanager
def parquet_output(path: AnyPath) -> Iterator[IO[bytes]]:
    """A file for any library to write Parquet to. It gets its checksums when the block ends."""
    with storage.open_for_update(path) as file:
        yield file
        add_checksums(file)


def write_parquet(
    path: AnyPath,
    schema: pa.Schema,
    tables: Iterable[pa.Table],
    *,
    row_group_size: int | None = None,
    durable: bool = False,
    **options: Any,
) -> int:
    """Write with `pq.ParquetWriter`'s options, and give the size. Each table starts a row group."""
    with storage.open_for_update(path, durable=durable) as file:
        # Without a buffer on Arrow's side, each page would wait for the GIL.
        buffered = pa.output_stream(file, buffer_size=_WRITE_BUFFER)
        try:
            with pq.ParquetWriter(buffered, schema, **options) as writer:
                for table in tables:
                    writer.write_table(table, row_group_size)
            buffered.flush()
            return add_checksums(file)
        finally:
            buffered.close()


@contextmanager
def open_parquet(
    path: Readable, size: int | None = None, metadata: pq.FileMetaData | None = None
) -> Iterator["CheckedParquet"]:
    """A file that is `size` bytes long if it is whole. See `CheckedParquet`."""
    with storage.open_input(path, size) as file:
        if size is not None and file.size() != size:
            raise OSError(f"it has {file.size():,} bytes instead of {size:,}")
        yield CheckedParquet(file, metadata, is_remote=storage.is_remote(path))


def add_checksums(file: IO[bytes]) -> int:
    """Add them to a finished Parquet file that is open for update. Gives its new size."""
    size = file.seek(-8, os.SEEK_END) + 8
    length = file.seek(size - 8 - int.from_bytes(file.read(4), "little"))
    footer = file.read()
    file.seek(0)
    sums = [_sums(file.read(min(_CHUNK, length - at))) for at in range(0, length, _CHUNK)]
    file.write(b"".join([*sums, _TRAILER.pack(length, checksum(footer), _MAGIC), footer]))
    return file.tell()


def file_checksum(file: IO[bytes]) -> str:
    """For a file that has no room for its own."""
    total = xxh3_64()
    while data := file.read(_CHUNK):
        total.update(data)
    return total.hexdigest()


def _sums(data: bytes) -> bytes:
    view = memoryview(data)
    return b"".join([checksum(view[at : at + _SEGMENT]) for at in range(0, len(view), _SEGMENT)])


class CheckedParquet(io.RawIOBase):
    """A Parquet file, read under whichever checksums it has. Damage raises `OSError`.

    `metadata` is that of an earlier opening, which saves reading the footer again.
    """

    def __init__(
        self,
        file: pa.NativeFile,
        metadata: pq.FileMetaData | None = None,
        *,
        is_remote: bool = False,
    ) -> None:
        self._is_remote = is_remote
        self._file, self._size, self._position = file, file.size(), 0
        self._window_start, self._window = 0, memoryview(b"")
        self._tail = file.read_at(min(_TAIL, self._size), max(0, self._size - _TAIL))
        start = self._size - 8 - int.from_bytes(self._tail[-8:-4], "little")
        if start < 4 or not self._tail.endswith((b"PAR1", b"PARE")):
            raise OSError("it does not end as a Parquet file does")
        first = max(0, start - _TRAILER.size)
        end = self._unchecked(first, start if metadata else self._size)
        trailer, footer = end[: start - first], end[start - first :]
        self._length: int | None = None
        if trailer.endswith(_MAGIC):
            self._length, expected, _ = _TRAILER.unpack(trailer)
            is_intact = metadata is not None or checksum(footer) == expected
            if not is_intact or self._sum_at(self._length) + _TRAILER.size != start:
                raise OSError("its footer fails its checksum")
        self.metadata = metadata or pq.read_metadata(pa.BufferReader(footer))

    @property
    def has_own(self) -> bool:
        """Whether Aliquot added its checksums."""
        return self._length is not None

    def reader(self, **options: Any) -> pq.ParquetFile:
        """PyArrow's reader, with its options. Whatever it reads is checked."""
        options.setdefault("pre_buffer", self._is_remote)  # It joins neighbouring requests.
        return pq.ParquetFile(
            pa.PythonFile(self, "r") if self.has_own else self._file,
            metadata=self.metadata,
            page_checksum_verification=not self.has_own,
            **options,
        )

    @property
    def needs_reader(self) -> bool:
        """Whether the file has only Parquet's own checksums, which `verify` cannot check."""
        chunks = self._chunks(range(self.metadata.num_row_groups), [0])
        first = next((span for span in chunks if span[0] < span[1]), None)
        if self.has_own or first is None:
            return False
        return bool(_PAGE_WITH_CRC.match(self._unchecked(first[0], min(first[0] + 32, first[1]))))

    @property
    def suits_polars(self) -> bool:
        """Whether Polars may scan its path, after `verify`."""
        return not (self._is_remote or self.needs_reader)

    def verify(self, row_groups: Iterable[int], leaves: Iterable[int] | None = None) -> None:
        """Check these row groups' columns, by default all, before Polars decodes them."""
        if not self.has_own:
            return
        spans: list[list[int]] = []
        for start, end in sorted(self._chunks(row_groups, leaves)):
            if spans and start <= spans[-1][1] + _SEGMENT:
                spans[-1][1] = end
            else:
                spans.append([start - start % _SEGMENT, end])
        for start, end in spans:
            for at in range(start, end, _CHUNK):
                self._checked(at, min(at + _CHUNK, end))

    def _chunks(
        self, row_groups: Iterable[int], leaves: Iterable[int] | None
    ) -> Iterable[tuple[int, int]]:
        wanted = range(self.metadata.num_columns) if leaves is None else list(leaves)
        for group in map(self.metadata.row_group, row_groups):
            for chunk in map(group.column, wanted):
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                yield start, start + chunk.total_compressed_size

    def _checked(self, start: int, end: int) -> memoryview:
        assert self._length is not None
        end = min(end, self._length)
        if not self._window_start <= start <= end <= self._window_start + len(self._window):
            first, last = start - start % _SEGMENT, min(end + -end % _SEGMENT, self._length)
            data = self._unchecked(first, last)
            if _sums(data) != self._unchecked(self._sum_at(first), self._sum_at(last)):
                raise OSError(f"bytes {first:,} to {last:,} fail their checksum")
            self._window_start, self._window = first, memoryview(data)
        return self._window[start - self._window_start : end - self._window_start]

    def _sum_at(self, offset: int) -> int:
        """Where the checksums of the data before this offset end."""
        return (self._length or 0) + 8 * -(-offset // _SEGMENT)

    def _unchecked(self, start: int, end: int) -> bytes:
        if (offset := start - (self._size - len(self._tail))) >= 0:
            return bytes(self._tail[offset : offset + end - start])
        return bytes(self._file.read_at(end - start, start))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> memoryview:
        """For PyArrow, which takes any buffer."""
        data = self._checked(self._position, self._position + size)
        self._position += len(data)
        return data

    def readable(self) -> bool:
        return True

    seekable = readable


def dump_versioned(model: BaseModel) -> bytes:
    content = json.loads(model.model_dump_json())
    signed = {**content, "checksum": _checksum(content)}
    return to_json(signed, indent=1)


def load_versioned(model: type[M], path: Readable, failure: type[AliquotError], remedy: str) -> M:
    """Load `model`, whose field `format_version` defaults to the latest version that is read."""
    readable = model.model_fields["format_version"].default
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format_version"]) not in range(1, readable + 1):
            raise failure(
                f"{path} has format version {version}, and this release reads version "
                f"{readable}. Upgrade Aliquot."
            )
        # Release 0.2.0 wrote none.
        if content.pop("checksum", None) not in (None, _checksum(content)):
            raise ValueError("it fails its checksum")
        return model.model_validate(content)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise failure(f"{path} is damaged ({first_line(error)}). {remedy}") from error


def _checksum(content: dict[str, Any]) -> str:
    """Of the values and not their spacing, which Git or an editor may change."""
    return xxh3_64_hexdigest(json.dumps(content).encode())
