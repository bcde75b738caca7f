"""Each kind of source, read whole with `aq.scan(source).collect()`, beside its library's own read.

PostgreSQL is measured if BENCH_POSTGRES is the URL of a scratch database.
"""

import io
import os
import sqlite3
from contextlib import closing
from importlib import import_module
from urllib.request import urlopen, urlretrieve

import duckdb
import polars as pl
import psycopg
import pyarrow as pa
import pyarrow.dataset
import pyarrow.orc
import pyarrow.parquet as pq
import pyreadstat
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable

import aliquot as aq
from benchmarks.harness import no_slower, race, scratch
from benchmarks.inputs import lineitem
from benchmarks.web import web_server

AIM = 1.5
ROWS, FEWER_ROWS = 3_000_000, 500_000
"""The second is for the libraries that make a Python object of each cell."""

for _module in ("api.tables", "io.databases.postgres", "io.lakehouse.iceberg"):
    import_module(f"aliquot.{_module}")


def _rows(count):
    return pl.read_parquet(lineitem(1), n_rows=count).to_arrow()


def _plain(count):
    """Without decimals, which SQLite and the statistical formats lack."""
    return pl.DataFrame(_rows(count)).cast({pl.Decimal: pl.Float64})


def _ours(_, source):
    return aq.scan(source() if callable(source) else source).collect().height


def _theirs(_, read, *arguments):
    return len(read(*arguments))


def _beside(work, source, peer, read, *arguments):
    ours, theirs = race((_ours, source), (_theirs, read, *arguments))
    assert ours.result == theirs.result
    return no_slower(f"{work}, {ours.result:,} rows", ours, peer, theirs, AIM)


def _delta(path):
    return DeltaTable(path).to_pyarrow_table()


def _iceberg(path):
    return StaticTable.from_metadata(path).scan().to_arrow()


def lakehouses():
    rows = _rows(ROWS)
    parts = [rows.slice(start, ROWS // 10) for start in range(0, ROWS, ROWS // 10)]
    with scratch() as folder:
        for part in parts:
            write_deltalake(delta := folder / "delta", part, mode="append")
        yield _beside("Delta", delta, "deltalake", _delta, delta)
        with SqlCatalog("a", uri="sqlite://", warehouse=folder.absolute().as_uri()) as catalog:
            catalog.create_namespace("b")
            table = catalog.create_table("b.c", rows.schema)
            for part in parts:
                table.append(part)
        location = table.location().removeprefix("file://")
        yield _beside("Iceberg", location, "PyIceberg", _iceberg, table.metadata_location)


def _duckdb(path, query):
    return duckdb.connect(path, read_only=True).sql(query).to_arrow_table()


def _sqlite(path):
    return sqlite3.connect(path).execute("SELECT * FROM t").fetchall()


def _postgres(url):
    return psycopg.connect(url).execute("SELECT * FROM aliquot_bench").fetchall()


def databases():
    with scratch() as folder:
        with duckdb.connect(path := folder / "t.duckdb") as connection:
            connection.from_arrow(_rows(ROWS)).create("t")
        yield _beside("a table in DuckDB", path, "DuckDB", _duckdb, path, "FROM t")
        query = "FROM t WHERE l_quantity > 5"
        url = f"duckdb:///{path}?query={query}"
        yield _beside("a query in DuckDB", url, "DuckDB", _duckdb, path, query)
        rows = _plain(FEWER_ROWS).cast({pl.Date: pl.String})
        with closing(sqlite3.connect(path := folder / "t.db")) as connection, connection:
            connection.execute(f"CREATE TABLE t ({', '.join(rows.columns)})")
            cells = ", ".join("?" * rows.width)
            connection.executemany(f"INSERT INTO t VALUES ({cells})", rows.iter_rows())
        yield _beside("SQLite", path, "sqlite3", _sqlite, path)
    if url := os.environ.get("BENCH_POSTGRES"):
        rows = duckdb.from_arrow(_rows(FEWER_ROWS))
        columns = ", ".join(map("{} {}".format, rows.columns, rows.types))
        with psycopg.connect(url, autocommit=True) as server:
            server.execute(f"CREATE TABLE aliquot_bench ({columns})")
            try:
                with server.cursor().copy("COPY aliquot_bench FROM STDIN (FORMAT csv)") as copy:
                    copy.write(rows.pl().write_csv(include_header=False))
                server.execute("VACUUM ANALYZE aliquot_bench")
                yield _beside("PostgreSQL", f"{url}?table=aliquot_bench", "psycopg", _postgres, url)
            finally:
                server.execute("DROP TABLE aliquot_bench")


def _relation():
    duckdb.execute("SET enable_progress_bar = false")
    return duckdb.read_parquet(str(lineitem(1))).limit(ROWS)


def _dataset():
    return pyarrow.dataset.dataset(lineitem(1))


def _as_arrow(source):
    return source().to_table() if source is _dataset else source().to_arrow_table()


def streams():
    yield _beside("a DuckDB relation", _relation, "DuckDB", _as_arrow, _relation)
    yield _beside("a PyArrow dataset", _dataset, "PyArrow", _as_arrow, _dataset)


def _download(read, url):
    with urlopen(url) as answer:
        return read(io.BytesIO(answer.read()))


def _saved(url, path):
    return aq.scan(urlretrieve(url, path)[0]).collect()


def urls():
    with scratch() as folder, web_server(folder) as site:
        pq.write_table(rows := _rows(ROWS), folder / "t.parquet", row_group_size=2**17)
        pl.DataFrame(rows).write_csv(folder / "t.csv")
        url = f"{site.url}/t.parquet"
        yield _beside("Parquet at a URL", url, "urllib, PyArrow", _download, pq.read_table, url)
        url = f"{site.url}/t.csv"
        yield _beside("CSV at a URL", url, "urllib, then `aq.scan`", _saved, url, folder / "copy")


def _statistical(kind, path):
    return getattr(pyreadstat, f"read_{kind}")(path, output_format="polars")[0]


def formats():
    with scratch() as folder:
        pa.orc.write_table(_rows(ROWS), path := folder / "t.orc", compression="zstd")
        yield _beside("ORC", path, "PyArrow", pa.orc.read_table, path)
        rows = _plain(FEWER_ROWS)
        for name, kind in {"Stata": "dta", "SPSS": "sav", "SAS transport": "xport"}.items():
            options = {"row_compress": True} if kind == "sav" else {}
            getattr(pyreadstat, f"write_{kind}")(rows, path := folder / kind, **options)
            yield _beside(name, path, "pyreadstat", _statistical, kind, path)


def files():
    with scratch() as folder:
        paths = [folder / f"{number}.parquet" for number in range(1000)]
        for path, rows in zip(
            paths, pl.DataFrame(_rows(ROWS)).iter_slices(ROWS // 1000), strict=True
        ):
            rows.write_parquet(path)
        yield _beside("a list of 1,000 Parquet files", paths, "PyArrow", pq.read_table, paths)


BENCHMARKS = [lakehouses, databases, streams, urls, formats, files]
