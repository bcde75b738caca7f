"""What needs neither a cluster nor a bucket: locations, and the messages for missing extras."""

import os
import sys

import polars as pl
import pytest

import aliquot as aq


@pytest.mark.parametrize(
    ("module", "extra", "options"),
    [("s3fs", "s3", {"target": "s3://b/t.aq"}), ("distributed", "dask", {"scheduler": "a:1"})],
)
def test_a_missing_extra_gives_its_install_command(module, extra, options, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    for own in ("aliquot.io.s3", "aliquot.engine.cluster"):
        monkeypatch.delitem(sys.modules, own, raising=False)
    with pytest.raises(aq.AliquotError, match=rf"pip install '\.\[{extra}\]'"):
        aq.partition(pl.DataFrame({"n": [1]}), **{"target": tmp_path / "t.aq", **options})


@pytest.mark.parametrize(
    ("module", "extra", "source"),
    [
        ("deltalake", "delta", "."),
        ("pyiceberg.catalog", "iceberg", "t.metadata.json"),
        ("psycopg", "postgres", "postgresql:///shop?table=t"),
        ("pyreadstat", "stat", "t.dta"),
    ],
)
def test_a_sources_missing_extra_gives_its_install_command(
    module, extra, source, write, monkeypatch
):
    monkeypatch.chdir(write("<stata_dta>", "t.dta").parent)
    write("", "_delta_log/0.json")
    monkeypatch.setitem(sys.modules, module, None)
    for own in ("lakehouse.delta", "lakehouse.iceberg", "databases.postgres"):
        monkeypatch.delitem(sys.modules, f"aliquot.io.{own}", raising=False)
    with pytest.raises(aq.AliquotError, match=rf"pip install '\.\[{extra}\]'"):
        aq.scan(source)


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@bucket/t.csv",
        "s3://key:hunter2/more@bucket/t.csv",
        "s3://bucket/t.csv?X-Amz-Signature=hunter2",
        "ftp://me:hunter2@example.invalid/t.csv",
    ],
)
def test_a_url_with_a_secret_is_refused_and_not_repeated(url):
    for use in (aq.scan, aq.open, aq.Rules.load, aq.Rules().save, aq.load_model, aq.read_sparse):
        with pytest.raises(aq.AliquotError, match="s3://") as raised:
            use(url)
        assert "hunter2" not in str(raised.value)


def test_any_path_like_object_is_a_path(write):
    [entry] = os.scandir(write("n\n1\n").parent)
    assert aq.scan(entry).collect()["n"].to_list() == [1]
