"""Lakehouse tables on S3, and each kind of source on Dask."""

import sqlite3
from contextlib import closing

import duckdb
import polars as pl
import pyarrow.dataset as ds
import pyreadstat
import pytest
from benchmarks.web import web_server
from deltalake import DeltaTable, write_deltalake
from pyarrow import orc
from pyiceberg.catalog.sql import SqlCatalog

import aliquot as aq
from aliquot.errors import SourceError
from aliquot.io import storage
from lakehouses import add_deletion_vector, delta_actions

ROWS = pl.DataFrame({"id": range(5000), "kind": ["a", "b"] * 2500})


def iceberg_table(folder):
    with SqlCatalog("a", uri="sqlite://", warehouse=folder.as_uri()) as catalog:
        catalog.create_namespace("b")
        table = catalog.create_table("b.c", ROWS.to_arrow().schema)
        table.append(ROWS.to_arrow())
        table.delete("id < 10")
    return storage.locate(table.location().removeprefix("file://"))


def test_lakehouse_tables_on_s3(bucket, tmp_path):
    write_deltalake(delta := tmp_path / "delta", ROWS.to_arrow(), partition_by="kind")
    DeltaTable(delta).delete("id < 10")
    for name, folder in {"delta": delta, "iceberg": iceberg_table(tmp_path)}.items():
        target = storage.locate(f"{bucket}/{name}")
        storage.copy((folder / file, target / file) for file in storage.files_under(folder))
        storage.remove_tree(folder)
        assert aq.scan(str(target)).collect().sort("id").equals(ROWS[10:])
        with pytest.raises(SourceError, match="Open that folder by itself"):
            aq.scan(f"{target}/**/*.parquet")
    with pytest.raises(SourceError, match="is a Delta table"):
        aq.scan(f"{bucket}/delta/kind=a")


def test_every_source_on_dask(dask, tmp_path):
    rows = ROWS[10:]
    settings = {"delta.enableDeletionVectors": "true"}
    write_deltalake(delta := tmp_path / "delta", ROWS.to_arrow(), configuration=settings)
    add_deletion_vector(delta, delta_actions(delta, "add")[0], range(10))
    with duckdb.connect(tmp_path / "t.duckdb") as connection:
        connection.from_arrow(rows).create("t")
    with closing(sqlite3.connect(tmp_path / "t.db")) as connection:
        rows.to_pandas().to_sql("t", connection, index=False)
    rows.write_parquet(tmp_path / "t.parquet")
    rows.write_csv(tmp_path / "t.csv")
    orc.write_table(rows.to_arrow(), tmp_path / "t.orc")
    pyreadstat.write_xport(rows, tmp_path / "t.xpt")
    with web_server(tmp_path) as site:
        site.query = "token=1"
        sources = [
            *(delta, iceberg_table(tmp_path)),
            *(tmp_path / f"t.{kind}" for kind in ("duckdb", "db", "orc", "xpt")),
            *(f"{site.url}/t.{kind}?token=1" for kind in ("parquet", "csv")),
            *(rows.to_arrow().to_reader(), ds.dataset(tmp_path / "t.parquet")),
        ]
        for number, source in enumerate(sources):
            sample = aq.partition(
                source, tmp_path / f"{number}.aq", keep=99, scheduler=dask.address
            )
            assert sample.estimate("count", where="id % 10 = 0", fraction=1).value == 499
