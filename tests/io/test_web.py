"""Files at a URL, from a server on loopback."""

import gzip
import logging
import pickle
import ssl
import subprocess
import traceback

import numpy as np
import polars as pl
import pytest
from benchmarks.web import web_server

import aliquot as aq
from aliquot.api.inputs import as_table
from aliquot.errors import SourceError, StorageError
from aliquot.io import web
from aliquot.io.reader import Reader
from aliquot.io.views import only
from commands import aliquot

ROWS = pl.DataFrame(np.random.default_rng(0).integers(2**40, size=(12_000, 8)))


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    ROWS.write_parquet(folder / "t.parquet")
    ROWS.write_csv(folder / "t é.csv")
    with web_server(folder) as site:
        yield site


@pytest.mark.parametrize(
    "lacking", [(), ("ranges",), ("versions",), ("ranges", "versions", "lengths")], ids=str
)
def test_any_server_will_do_and_text_is_fetched_once(site, lacking):
    vars(site).update({f"has_{name}": False for name in lacking})
    assert aq.scan(f"{site.url}/t.parquet").collect().equals(ROWS)
    table = as_table(f"{site.url}/t é.csv", {})
    site.sent.clear()
    assert Reader(table).collect().equals(ROWS)
    assert Reader(table).collect().equals(ROWS)
    assert sum(site.sent) <= (site.folder / "t é.csv").stat().st_size
    assert (table.fingerprint() is None) == ("versions" in lacking)


def test_parquet_is_fetched_by_the_column(site):
    reader = Reader(only(as_table(f"{site.url}/t.parquet", {}), ["column_3"]))
    site.sent.clear()
    assert reader.collect()["column_3"].equals(ROWS["column_3"])
    assert 0 < sum(site.sent) < (site.folder / "t.parquet").stat().st_size / 3


def test_a_list_of_urls_with_redirects_and_packed_files(site):
    (site.folder / "a.csv.gz").write_bytes(gzip.compress(b"n\n1\n"))
    (site.folder / "b.csv").write_text("n\n2\n")
    site.redirects["/latest"] = "/b.csv"
    urls = [f"{site.url}/a.csv.gz", f"{site.url}/latest"]
    assert aq.scan(urls, file_column="url").collect().rows() == [(1, urls[0]), (2, urls[1])]


def test_an_exact_answer_counts_a_lists_urls_and_its_paths(site, tmp_path):
    both = [site.folder / "t.parquet", f"{site.url}/t.parquet"]
    dataset = aq.partition(both, tmp_path / "blocks", keep=100)
    even = dataset.estimate("count", where="column_0 % 2 = 0", fraction=1)
    assert even.value == 2 * (ROWS["column_0"] % 2 == 0).sum()


def test_a_file_that_changes_is_never_mixed_with_its_old_self(site):
    table = as_table(url := f"{site.url}/t.parquet", {})
    reader = Reader(table)
    ROWS.reverse().write_parquet(site.folder / "t.parquet")
    with pytest.raises(SourceError, match="changed while"):
        reader.collect()
    assert as_table(url, {}).fingerprint() != table.fingerprint()


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_download_that_breaks_off_is_tried_again_or_refused(site, has_ranges):
    site.has_ranges, site.breaks = has_ranges, 99
    with pytest.raises(StorageError, match="broke off"):
        aq.scan(f"{site.url}/t é.csv")
    site.breaks = 1
    assert aq.scan(f"{site.url}/t é.csv").collect().equals(ROWS)


def test_secrets_are_sent_and_written_nowhere(site, tmp_path, home, caplog):
    caplog.set_level(logging.DEBUG)
    (site.folder / "t.csv").write_text("n\n" + "1\n" * 20)
    site.authorization, site.query = "Basic bWU6aHVudGVyMg==", "signature=hunter2"
    url = f"{site.url.replace('//', '//me:hunter2@')}/t.csv?{site.query}"
    outcomes = [
        aliquot("partition", url, tmp_path / "blocks", "--file-column", "url"),
        aliquot("split", url, tmp_path / "parts"),
        aliquot("estimate", url, "count"),
    ]
    assert [outcome.code for outcome in outcomes] == [0] * 3, outcomes
    sent = pickle.dumps(next(as_table(url, {}).fragments(2**20)))
    assert pickle.loads(sent).load().rows.collect().height == 20
    shown = [repr(outcomes), repr(sent), caplog.text]
    for status, wrong in {
        401: url.replace("me:", "you:"),
        403: url + "x",
        404: url.replace("t.csv", "u.csv"),
    }.items():
        with pytest.raises(SourceError, match=f"answered {status}") as raised:
            aq.scan(wrong)
        shown += traceback.format_exception_only(raised.value)
    files = [path for folder in (tmp_path, home) for path in folder.rglob("*") if path.is_file()]
    assert "hunter2" not in "".join(shown)
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


def test_a_password_does_not_follow_a_redirect(site):
    with web_server(site.folder) as first:
        first.authorization = "Basic bWU6aHVudGVyMg=="
        first.redirects["/t.parquet"] = f"{site.url}/t.parquet"
        url = f"{first.url.replace('//', '//me:hunter2@')}/t.parquet"
        assert aq.scan(url).collect().equals(ROWS)


def test_https_checks_the_certificate(site, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    making = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    making += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *making.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with web_server(site.folder, tls) as secure:
        with pytest.raises(StorageError, match="certificate is not trusted"):
            aq.scan(f"{secure.url}/t.parquet")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.setattr(web, "_opener", web._opener.__wrapped__)
        assert aq.scan(f"{secure.url}/t.parquet").collect().equals(ROWS)


def test_a_url_may_be_listed_with_local_files(site, write):
    local = [write(ROWS.write_csv(), f"{name}.csv") for name in "ab"]
    assert aq.scan([f"{site.url}/t é.csv", *local]).collect().height == 3 * ROWS.height
