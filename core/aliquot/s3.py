"""Paths on S3. Credentials and the endpoint come from the AWS settings of each process.

They are no part of a path, so they reach no manifest, message or worker.
"""

import errno
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from typing import Any, Self

from botocore.exceptions import (
    BotoCoreError,
    NoCredentialsError,
    PartialCredentialsError,
    ProfileNotFound,
)
from s3fs import S3FileSystem

from aliquot.errors import StorageError


class NoSuchObject(FileNotFoundError):
    """Unlike a missing file, it is missing for every worker alike."""


class _FileSystem(S3FileSystem):  # type: ignore[misc]
    async def _call_s3(self, method: str, *defaults: Any, **request: Any) -> Any:
        """Only a missing or short object stays an `OSError`, lest an outage pass for a damaged file."""
        try:
            return await super()._call_s3(method, *defaults, **request)
        except FileNotFoundError as error:
            if _code(error) == "NoSuchBucket":
                raise StorageError(f"There is no bucket {request['Bucket']!r}.") from None
            raise NoSuchObject(errno.ENOENT, "No such object") from None
        except (BotoCoreError, OSError, ValueError) as error:
            if _code(error) == "InvalidRange":
                raise OSError("it is shorter than it should be") from None
            place = f"s3://{request.get('Bucket', '')}"
            # The library's own text may quote the endpoint's URL or a signed request.
            raise StorageError(f"Cannot use {place}: {_diagnosis(error)}.") from None


def _code(error: BaseException) -> str | None:
    code: str | None = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return code


def _diagnosis(error: BaseException) -> str:
    if isinstance(error, ProfileNotFound):
        return "the profile that AWS_PROFILE names does not exist"
    if isinstance(error, NoCredentialsError | PartialCredentialsError):
        return "there are no credentials. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret"
    if isinstance(error, PermissionError):
        return f"access was refused ({_code(error)}). Check the credentials and their rights"
    if code := _code(error):
        return f"the storage answered {code}"
    return (
        f"the storage cannot be reached ({type(error).__name__}). Check the network, the "
        "bucket's name and AWS settings such as AWS_ENDPOINT_URL"
    )


@cache
def file_system() -> Any:
    return _FileSystem(
        use_listings_cache=False,
        skip_instance_cache=True,
        config_kwargs={"max_pool_connections": 64},
    )


class ObjectReader(io.RawIOBase):
    """An object of a known size as a file, in which each read is one request."""

    def __init__(self, path: "S3Path", size: int) -> None:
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


@dataclass(frozen=True)
class S3Path:
    """As much of `pathlib.Path` as Aliquot uses. A folder is only a prefix of keys.

    universal-pathlib would make buckets, read keys as patterns, and take an outage for a no.
    """

    path: str
    """The bucket and the key, with a slash between them."""

    def __str__(self) -> str:
        return f"s3://{self.path}"

    def __truediv__(self, name: str) -> "S3Path":
        return self if name == "." else S3Path(f"{self.path}/{name}")

    @property
    def fs(self) -> Any:
        return file_system()

    @property
    def parent(self) -> "S3Path":
        return S3Path(self.path.rsplit("/", 1)[0])

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def with_suffix(self, suffix: str) -> "S3Path":
        return S3Path(self.path.removesuffix(self.suffix) + suffix)

    def absolute(self) -> Self:
        return self

    resolve = absolute

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def _kind(self) -> str | None:
        try:
            return str(self.fs.info(self.path)["type"])
        except FileNotFoundError:
            return None

    def iterdir(self) -> Iterator["S3Path"]:
        found = (S3Path(key.rstrip("/")) for key in self.fs.ls(self.path, detail=False))
        return (path for path in found if path != self)

    def reader(self, size: int) -> ObjectReader:
        return ObjectReader(self, size)

    def read_range(self, start: int, end: int) -> bytes:
        return bytes(self.fs.cat_file(self.path, start=start, end=end)) if start < end else b""

    def read_bytes(self) -> bytes:
        return bytes(self.fs.cat_file(self.path, max_concurrency=1))

    def write_bytes(self, data: bytes) -> None:
        self.fs.pipe_file(self.path, data)

    def unlink(self, missing_ok: bool = True) -> None:
        self.fs.rm_file(self.path)

    def mkdir(self, *_: object, **__: object) -> None:
        """A prefix is there as soon as a key has it."""

    def rmdir(self) -> None:
        """And it goes with its last key."""
