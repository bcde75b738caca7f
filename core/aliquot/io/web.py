"""Files on a web server. No message repeats a library's, which may quote a signed URL."""

import ssl
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, IncompleteRead
from itertools import groupby
from threading import Lock
from typing import Self
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import HTTPSHandler, OpenerDirector, Request, build_opener

from aliquot.errors import SourceError, StorageError
from aliquot.io.locations import revealed
from aliquot.io.ranges import RangeReader, TemporaryBytes
from aliquot.io.reader import changed
from aliquot.io.storage import FileVersion

_BLOCK, _CHUNK = 2**16, 2**20
_HEAD = 64
_TIMEOUT_SECONDS, _ATTEMPTS = 60, 3


class WebFile:
    """One version of a file, fetched by ranges if the server has them and else whole.

    What was fetched is kept for as long as this object is, since most formats read a byte more
    than once. Parquet does not, so it leaves no copy if the server can tell that it changed.
    """

    def __init__(self, url: str) -> None:
        """`url` is `canonical`."""
        self._url, self.name = url, unquote(urlsplit(url).path.rpartition("/")[2])
        self._copy, self._blocks, self._lock = TemporaryBytes(), set[int](), Lock()
        with self._get(0, _HEAD) as answer:
            self._marks, size = _marks(answer), _size(answer)
            self._has_ranges = answer.status == HTTPStatus.PARTIAL_CONTENT
            etag, modified = self._marks
            # A page that is made on request was modified just now, every time.
            version = etag or (modified if modified != answer.headers["Date"] else None)
            if size is None or not (version or self._has_ranges):
                size = self._download(answer)
                self._head = self._copy.read(0, min(size, _HEAD))
            else:
                self._head = answer.read(_HEAD)
        self.version = FileVersion(size, version or "")
        self._is_kept = not (self._has_ranges and version and self._head.startswith(b"PAR1"))

    def __str__(self) -> str:
        return self._url

    def absolute(self) -> Self:
        return self

    resolve = absolute

    def reader(self, size: int) -> RangeReader:
        return RangeReader(self, size)

    def read_bytes(self) -> bytes:
        return self.read_range(0, self.version.size)

    def read_range(self, start: int, end: int) -> bytes:
        end = min(end, self.version.size)
        if end <= max(start, len(self._head)):
            return self._head[start:end]
        if not self._is_kept:
            return self._fetch(start, end)
        with self._lock:
            if not (self._has_ranges or self._blocks):
                with self._get(0, self.version.size) as answer:
                    self._download(self._checked(answer))
        blocks = range(start // _BLOCK, -(-end // _BLOCK))
        for is_there, run in groupby(blocks, self._blocks.__contains__):
            if not is_there:
                missing = list(run)
                first, last = missing[0] * _BLOCK, (missing[-1] + 1) * _BLOCK
                self._copy.write(self._fetch(first, min(last, self.version.size)), first)
                self._blocks.update(missing)
        return self._copy.read(start, end)

    def _download(self, answer: HTTPResponse) -> int:
        size = 0
        while data := answer.read(_CHUNK):
            self._copy.write(data, size)
            size += len(data)
        if answer.length:  # A read of so many bytes takes a broken connection for the end.
            raise IncompleteRead(b"")
        self._blocks.update(range(size // _BLOCK + 1))
        return size

    def _fetch(self, start: int, end: int, attempts: int = _ATTEMPTS) -> bytes:
        try:
            with self._get(start, end) as answer:
                span = self._checked(answer).headers.get("Content-Range", "")
                if not span.startswith(f"bytes {start}-{end - 1}/"):
                    raise SourceError(f"Cannot read {self}: the server sent another range of it.")
                if len(data := answer.read()) != end - start:
                    raise IncompleteRead(b"")
                return data
        except StorageError:
            if attempts == 1:
                raise
        return self._fetch(start, end, attempts - 1)

    def _checked(self, answer: HTTPResponse) -> HTTPResponse:
        if (_size(answer), _marks(answer)) != (self.version.size, self._marks):
            raise changed(self._url)
        return answer

    @contextmanager
    def _get(self, start: int, end: int) -> Iterator[HTTPResponse]:
        url, login = revealed(self._url)
        headers = {"Range": f"bytes={start}-{end - 1}", "User-Agent": "aliquot"}
        try:
            request = Request(quote(url, safe="%/:=&?~+!$,;'@()*[]"), headers=headers)
            if login:  # A redirect may lead to another server.
                basic = b64encode(login.encode()).decode()
                request.add_unredirected_header("Authorization", f"Basic {basic}")
            with _opener().open(request, timeout=_TIMEOUT_SECONDS) as answer:
                yield answer
        except HTTPError as error:
            error.close()
            raise self._refusal(error.code) from None
        except (OSError, HTTPException, ValueError) as error:
            raise StorageError(f"Cannot read {self}: {_cause(error)}.") from None

    def _refusal(self, status: int) -> Exception:
        advice = {
            401: " Give the URL as https://user:password@host/path.",
            403: " If the URL is signed, it may have expired.",
            404: " Check the URL, which must be that of one file.",
            416: " The file is empty, or has become shorter.",
        }
        kind = StorageError if status >= 500 else SourceError
        return kind(f"Cannot read {self}: the server answered {status}.{advice.get(status, '')}")


@cache
def _opener() -> OpenerDirector:
    """Loading the trusted certificates takes longer than a request."""
    return build_opener(HTTPSHandler(context=ssl.create_default_context()))


def _marks(answer: HTTPResponse) -> tuple[str | None, str | None]:
    return answer.headers["ETag"], answer.headers["Last-Modified"]


def _size(answer: HTTPResponse) -> int | None:
    """Of the whole file."""
    if answer.status == HTTPStatus.PARTIAL_CONTENT:
        return int(answer.headers.get("Content-Range", "").rpartition("/")[2])
    return answer.length


def _cause(error: Exception) -> str:
    reason = getattr(error, "reason", error)
    if isinstance(reason, ssl.SSLCertVerificationError):
        return "its TLS certificate is not trusted. Name the right one in SSL_CERT_FILE"
    if isinstance(error, IncompleteRead):
        return "the download broke off"
    detail = getattr(reason, "strerror", None) or type(error).__name__
    return f"the server cannot be reached ({detail})"
