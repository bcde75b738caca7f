"""Paths on S3. Credentials and the endpoint come from the AWS settings of each process.

They are no part of a path, so they reach no manifest, message or worker.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from typing import Any, Self

from aiobotocore.session import AioSession  # type: ignore[import-untyped]
from aiohttp import ClientError as TransferError
from botocore import exceptions as aws
from fsspec.asyn import sync, sync_wrapper
from s3fs import S3FileSystem
from s3fs.core import S3_RETRYABLE_ERRORS

from aliquot.errors import StorageError
from aliquot.io.ranges import RangeReader
from aliquot.io.storage import FileVersion

_BROKEN_OFF = (*S3_RETRYABLE_ERRORS, TransferError, aws.BotoCoreError, ConnectionError)
_CAUSES: dict[Any, str] = {
    aws.ProfileNotFound: "the profile that AWS_PROFILE names does not exist",
    aws.PartialCredentialsError: "the credentials are incomplete. Set the key's id and its secret",
    (aws.SSOError, aws.TokenRetrievalError): "the login has expired. Run `aws sso login`",
    aws.CredentialRetrievalError: "the credentials could not be fetched. Check the AWS profile",
    aws.ParamValidationError: "that is not a valid name for a bucket",
    aws.SSLError: "its TLS certificate is not trusted. Name the right one in AWS_CA_BUNDLE",
}
_ANSWERS = {
    "ExpiredToken": "the credentials have expired. Renew them",
    "InvalidObjectState": "the object is archived. Restore it first",
    "RequestTimeTooSkewed": "this machine's clock is wrong. Set it",
}


class NoSuchObject(FileNotFoundError):
    """Unlike a missing file, it is missing for every worker alike."""


class Refused(StorageError):
    """S3 also says this of a missing key, to whoever may not list the whole bucket."""


class _FileSystem(S3FileSystem):  # type: ignore[misc]
    session: Any

    async def set_session(self, *given: Any, **named: Any) -> Any:
        """Without credentials, requests go unsigned, which is enough for a public bucket."""
        if self.session is None:
            session = AioSession()
            self.anon = await session.get_credentials() is None
            self.session = session
        return await super().set_session(*given, **named)

    async def _call_s3(self, method: str, *defaults: Any, **request: Any) -> Any:
        """Only a missing or short object stays an `OSError`, lest an outage pass for a damaged file."""
        bucket = request.get("Bucket", "")
        try:
            return await super()._call_s3(method, *defaults, **request)
        except FileNotFoundError as error:
            if _code(error) == "NoSuchBucket":
                raise StorageError(f"There is no bucket {bucket!r}.") from None
            raise NoSuchObject(errno.ENOENT, "No such object") from None
        except (*_BROKEN_OFF, aws.ClientError, OSError, ValueError) as error:
            if _code(error) == "InvalidRange":
                raise _cut_short() from None
            if isinstance(error, PermissionError) and _code(error) not in _ANSWERS:
                raise self._refusal(bucket, request.get("Key"), _code(error)) from None
            raise _failure(bucket, error) from None

    call_s3 = sync_wrapper(_call_s3)  # The inherited one is tied to the inherited method.

    async def _info(self, path: str, *given: Any, **named: Any) -> Any:
        try:
            return await super()._info(path, *given, **named)
        except Refused as refusal:
            # The right to list may be limited to some prefixes.
            bucket, key, _ = self.split_path(path)
            if await self._first_key(bucket, f"{key}/".lstrip("/"), refusal):
                return {"name": path, "type": "directory", "size": 0}
            if await self._first_key(bucket, key, refusal) == key:
                raise
            raise NoSuchObject(errno.ENOENT, "No such object") from None

    async def _first_key(self, bucket: str, prefix: str, refusal: Refused) -> str | None:
        try:
            found = await self._call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
        except Refused:
            raise Refused(
                f"{refusal} A folder or a pattern also needs the right to list the bucket, and "
                "without that a missing key is refused too."
            ) from None
        return next((entry["Key"] for entry in found.get("Contents", ())), None)

    async def _cat_file(self, path: str, *given: Any, **named: Any) -> Any:
        with _downloading(path):
            return await super()._cat_file(path, *given, **named)

    async def _get_file(self, path: str, *given: Any, **named: Any) -> Any:
        with _downloading(path):
            return await super()._get_file(path, *given, **named)

    def _refusal(self, bucket: str, key: str | None, code: str | None) -> Refused:
        advice = (
            "There are no credentials: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret"
            if self.anon
            else "Check the credentials and their rights"
        )
        what = f"access to {key!r}" if key else "access"
        return Refused(f"Cannot use s3://{bucket}: {what} was refused ({code}). {advice}.")


@contextmanager
def _downloading(path: str) -> Iterator[None]:
    """An object's bytes arrive after its request has succeeded."""
    try:
        yield
    except _BROKEN_OFF as error:
        raise _failure(path.partition("/")[0], error) from None


def _code(error: BaseException) -> str | None:
    response = getattr(error.__cause__ or error, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


def _failure(bucket: str, error: BaseException) -> StorageError:
    """The library's own text is left out, as it may quote the endpoint's URL or a signed request."""
    if code := _code(error):
        cause = _ANSWERS.get(code, f"the storage answered {code}")
    else:
        cause = next(
            (text for kind, text in _CAUSES.items() if isinstance(error, kind)),
            f"the storage cannot be reached ({type(error).__name__}). Check the network, the "
            "bucket's name and AWS settings such as AWS_ENDPOINT_URL",
        )
    return StorageError(f"Cannot use s3://{bucket}: {cause}.")


def _cut_short() -> OSError:
    return OSError("it is shorter than it should be")


def file_system() -> Any:
    return file_system_of(os.getpid())


@cache
def file_system_of(process: int) -> Any:
    """A forked child makes its own, and keeps the parent's: closing it would cut the parent off."""
    return _FileSystem(
        use_listings_cache=False,
        skip_instance_cache=True,
        config_kwargs={"max_pool_connections": 64},
    )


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

    def is_visible(self) -> bool:
        """Whether there is an object here that may be read. This needs no right to list."""
        bucket, _, key = self.path.partition("/")
        try:
            return bool(self.fs.call_s3("head_object", Bucket=bucket, Key=key))
        except (FileNotFoundError, Refused):
            return False

    def _kind(self) -> str | None:
        try:
            return str(self.fs.info(self.path)["type"])
        except FileNotFoundError:
            return None

    def iterdir(self) -> Iterator["S3Path"]:
        found = (S3Path(key.rstrip("/")) for key in self.fs.ls(self.path, detail=False))
        return (path for path in found if path != self)

    @property
    def version(self) -> FileVersion:
        details = self.fs.info(self.path)
        return FileVersion(details["size"], details["ETag"])

    def reader(self, size: int) -> RangeReader:
        return RangeReader(self, size)

    def read_range(self, start: int, end: int) -> bytes:
        data = bytes(self.fs.cat_file(self.path, start=start, end=end)) if start < end else b""
        if len(data) < end - start:
            raise _cut_short()
        return data

    def client_settings(self) -> dict[str, str]:
        """What the AWS settings come to, as the object_store crate takes them. They hold secrets."""
        fs, bucket = self.fs, self.path.partition("/")[0]
        self.exists()  # The first request makes the client.
        settings = {
            "aws_region": fs.s3.meta.region_name,
            "aws_skip_signature": str(fs.anon).lower(),
        }
        if (endpoint := fs.s3.meta.endpoint_url).endswith(".amazonaws.com"):
            with suppress(Refused):
                settings["aws_region"] = fs.call_s3("head_bucket", Bucket=bucket)["BucketRegion"]
        else:
            settings |= {"aws_endpoint_url": endpoint, "aws_allow_http": "true"}
        if not fs.anon:
            keys = sync(fs.loop, sync(fs.loop, fs.session.get_credentials).get_frozen_credentials)
            names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
            settings |= {name: key for name, key in zip(names, keys, strict=False) if key}
        return settings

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
