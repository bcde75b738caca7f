"""A web server on loopback for the files of a folder, which can do without what servers may lack."""

import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


@dataclass
class Site:
    folder: Path
    url: str = ""
    has_ranges: bool = True
    has_versions: bool = True
    has_lengths: bool = True
    authorization: str | None = None
    """The header that every request must have."""
    query: str | None = None
    """The parameters that every request must have."""
    redirects: dict[str, str] = field(default_factory=dict)
    breaks: int = 0
    """How many of the next long answers end halfway."""
    sent: list[int] = field(default_factory=list)
    """The length of each answer."""


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, site, *arguments):
        self.site = site
        super().__init__(*arguments)

    def do_GET(self):
        site, url = self.site, urlsplit(self.path)
        path = site.folder / unquote(url.path).lstrip("/")
        if self.headers["Authorization"] != site.authorization:
            return self._answer(401)
        if site.query not in (None, url.query):
            return self._answer(403)
        if url.path in site.redirects:
            return self._answer(302, {"Location": site.redirects[url.path]})
        if not path.is_file():
            return self._answer(404)
        status, size = 200, path.stat().st_size
        start, end = 0, size
        headers = {"ETag": f'"{path.stat().st_mtime_ns}"'} if site.has_versions else {}
        if site.has_ranges and (
            span := re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        ):
            status, start, end = 206, int(span[1]), min(int(span[2]) + 1, size)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        self._answer(
            status, headers | ({"Content-Length": end - start} if site.has_lengths else {})
        )
        if site.breaks and end - start > 1000:
            site.breaks, end = site.breaks - 1, (start + end) // 2
        site.sent.append(end - start)
        with path.open("rb") as file, suppress(ConnectionError):
            self.connection.sendfile(file, start, end - start or None)
        return None

    def _answer(self, status, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def web_server(folder, tls=None):
    """`tls` is the server's `ssl.SSLContext`."""
    site = Site(Path(folder))
    with _Server(("127.0.0.1", 0), partial(_Handler, site)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        site.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            server.shutdown()
