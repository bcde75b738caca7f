"""Rights, credentials and failures, on a small server that answers as Amazon's S3 does."""

import hashlib
import io
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import polars as pl
import pytest
from benchmarks import servers

import aliquot as aq
from aliquot.errors import SourceError, StorageError
from aliquot.io.s3 import _FileSystem

NO_CREDENTIALS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


class Bucket(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        key = unquote(url.path).removeprefix("/bucket").removeprefix("/")
        if not (server.is_public or "Authorization" in self.headers):
            self.refuse(403, "AccessDenied")
        elif not key:
            self.list(parse_qs(url.query).get("prefix", [""])[0])
        elif key not in server.objects:
            self.refuse(*((404, "NoSuchKey") if server.listable == "" else (403, "AccessDenied")))
        elif server.error and self.command == "GET":
            self.refuse(403, server.error)
        else:
            if self.command == "GET":
                server.objects |= next(server.changes, {})
            self.fetch(server.objects[key])

    do_HEAD = do_GET

    def list(self, prefix):
        if self.server.listable is None or not prefix.startswith(self.server.listable):
            return self.refuse(403, "AccessDenied")
        found = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(data)}</Size><ETag>{tag(data)}</ETag></Contents>"
            for key, data in sorted(self.server.objects.items())
            if key.startswith(prefix)
        )
        return self.answer(200, f"<ListBucketResult>{found}</ListBucketResult>".encode())

    def fetch(self, data):
        first, _, last = self.headers.get("Range", "=0-").partition("=")[2].partition("-")
        if int(first) >= len(data):
            return self.refuse(416, "InvalidRange")
        return self.answer(200, data[int(first) : int(last or len(data)) + 1], tag(data))

    def refuse(self, status, code):
        self.answer(status, f"<Error><Code>{code}</Code></Error>".encode())

    def answer(self, status, body, etag=""):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", etag)
        self.end_headers()
        if self.command == "GET":
            self.close_connection = bool(etag) and self.server.breaks_off
            self.wfile.write(body[:-1] if self.close_connection else body)

    def log_message(self, *_):
        pass


def tag(data):
    return f'"{hashlib.sha1(data).hexdigest()}"'


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(_FileSystem, "retries", 1)
    with ThreadingHTTPServer((servers.HOST, 0), Bucket) as server:
        server.objects = {"in/a.csv": b"n\n1\n2\n", "in/b.csv": b"n\n3\n"}
        server.listable, server.is_public, server.error, server.breaks_off = "", False, None, False
        server.changes = iter([])
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with servers.aws_settings(AWS_ENDPOINT_URL=f"http://{servers.HOST}:{server.server_port}"):
            yield server
        server.shutdown()


def numbers(key):
    return aq.scan(f"s3://bucket/{key}").collect()["n"].to_list()


def test_one_object_needs_no_right_to_list(server):
    server.listable = None
    assert numbers("in/a.csv") == [1, 2]
    for key in ("in", "in/*.csv", "in/absent.csv"):
        with pytest.raises(StorageError, match="right to list"):
            numbers(key)


def test_a_folder_needs_the_right_to_list_only_itself(server):
    server.listable = "in/"
    assert numbers("in") == numbers("in/*.csv") == [1, 2, 3]
    with pytest.raises(SourceError, match="No files"):
        numbers("in/absent.csv")


def test_only_a_private_bucket_needs_credentials(server):
    with servers.aws_settings(**NO_CREDENTIALS):
        with pytest.raises(StorageError, match="no credentials"):
            numbers("in")
        server.is_public = True
        assert numbers("in") == [1, 2, 3]
        server.listable = None
        assert numbers("in/b.csv") == [3]


@pytest.mark.parametrize(
    ("code", "cause"), [("InvalidObjectState", "archived"), ("ExpiredToken", "expired")]
)
def test_a_refusal_gives_its_cause(server, code, cause):
    server.error = code
    with pytest.raises(StorageError, match=cause):
        numbers("in/a.csv")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"AWS_PROFILE": "absent"}, "profile"), ({"AWS_SECRET_ACCESS_KEY": ""}, "incomplete")],
)
def test_wrong_settings_are_named(server, settings, cause):
    with servers.aws_settings(**settings), pytest.raises(StorageError, match=cause):
        numbers("in/a.csv")


def test_a_download_that_breaks_off_is_an_outage(server):
    server.breaks_off = True
    for read in (aq.scan, aq.Rules.load, aq.load_model):
        with pytest.raises(StorageError, match="cannot be reached"):
            read("s3://bucket/in/a.csv")


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_parquet])
@pytest.mark.parametrize("rows", [10, 1000, 2000])
@pytest.mark.parametrize("request_number", [0, 1, 2])
def test_an_object_that_is_replaced_midway_has_changed(server, write, rows, request_number):
    write(pl.DataFrame({"n": range(1000, 2000)}), old := io.BytesIO())
    write(pl.DataFrame({"n": range(5000, 5000 + rows)}), new := io.BytesIO())
    server.objects["t"] = old.getvalue()
    server.changes = iter([{}] * request_number + [{"t": new.getvalue()}])
    with pytest.raises(SourceError, match="changed"):
        numbers("t")


def test_a_forked_child_and_its_parent_both_read(server):
    server.objects["rules.toml"] = aq.Rules([{"do": "trim", "column": "a"}]).to_toml().encode()
    script = """if True:
        import os, aliquot as aq
        before = aq.Rules.load("s3://bucket/rules.toml")
        if os.fork():
            assert os.wait()[1] == 0
        assert aq.Rules.load("s3://bucket/rules.toml") == before
    """
    command = [sys.executable, "-W", "ignore", "-c", script]
    outcome = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (outcome.returncode, outcome.stderr) == (0, "")
