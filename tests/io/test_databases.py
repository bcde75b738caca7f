"""Tables and queries by URL. With ALIQUOT_TEST_CATALOG set, they are tried in PostgreSQL too."""

import logging
import os
import pickle
import secrets
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import repeat
from urllib.parse import quote_plus, urlsplit

import duckdb
import polars as pl
import psycopg
import pytest

import aliquot as aq
from aliquot.api.inputs import as_table
from aliquot.engine.executor import Executor
from aliquot.errors import DatasetError, OutdatedDatasetWarning, SourceError
from aliquot.io import locations
from aliquot.io.databases import duckdb as stored
from aliquot.io.reader import Reader
from commands import aliquot

POSTGRES = os.environ.get("ALIQUOT_TEST_CATALOG")
ORDERS = """
    CREATE TABLE orders AS
    WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 600)
    SELECT id, 'shop ' || (id % 3) AS shop FROM n
"""


@dataclass
class Database:
    kind: str
    url: str

    def run(self, script):
        path = self.url.partition(":///")[2]
        if self.kind == "sqlite":
            with closing(sqlite3.connect(path)) as connection:
                connection.executescript(script)
        else:
            opened = duckdb.connect(path) if self.kind == "duckdb" else psycopg.connect(self.url)
            with opened as connection:
                connection.execute(script)


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def database(request, tmp_path):
    if request.param != "postgres":
        yield Database(request.param, f"{request.param}:///{tmp_path}/my shop.db")
        return
    if not POSTGRES:
        pytest.skip("ALIQUOT_TEST_CATALOG names no PostgreSQL")
    with psycopg.connect(POSTGRES, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {(name := f'test_{secrets.token_hex(6)}')}")
        yield Database("postgres", urlsplit(POSTGRES)._replace(path=name).geturl())
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def only(*kinds):
    return pytest.mark.parametrize("database", kinds, indirect=True)


def test_a_table_a_view_and_a_query(database):
    database.run(f'{ORDERS}; CREATE VIEW "Big & ""small""" AS SELECT * FROM orders WHERE id > 590')
    whole = aq.scan(f"{database.url}?table=ORDERS").collect()
    assert whole.sort("id").rows() == [(i, f"shop {i % 3}") for i in range(1, 601)]
    view = quote_plus('Big & "small"')
    assert aq.scan(f"{database.url}?table={view}").collect().height == 10
    query = "SELECT id+1 AS n, id & 1 AS odd FROM orders WHERE shop LIKE '%20' OR id = 3 -- one"
    for spelled in (query, quote_plus(query), query.replace("-- one", ";")):
        url = f"{database.url}?query={spelled}"
        assert aq.scan(url).collect().rows() == [(4, 1)]
        assert aq.scan(locations.canonical(url)).collect().rows() == [(4, 1)]
    empty = aq.scan(f"{database.url}?query=SELECT * FROM orders WHERE id < 0").collect()
    assert (empty.columns, empty.height) == (["id", "shop"], 0)
    for url in (database.url, f"{database.url}?table=order"):
        with pytest.raises(SourceError, match=r"Choose from Big .*, orders, as in"):
            aq.scan(url)


def test_a_query_only_reads(database, tmp_path):
    database.run(ORDERS)
    for query in (
        "DELETE FROM orders RETURNING id",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
        "SELECT 1) AS a; COMMIT; DELETE FROM orders; SELECT * FROM (SELECT 1",
        f"COPY orders TO '{tmp_path}/copy.csv'",
    ):
        with pytest.raises(SourceError, match="Cannot read"):
            aq.scan(f"{database.url}?query={query}")
    assert aq.scan(database.url).collect().height == 600
    assert not (tmp_path / "copy.csv").exists()


def test_every_pass_over_a_query_gives_the_same_rows(database):
    database.run(ORDERS)
    table = as_table(f"{database.url}?query=SELECT id, random() AS r FROM orders ORDER BY r", {})
    first = Reader(table).collect()
    database.run("DELETE FROM orders")
    assert table.fingerprint() is None
    assert Reader(table).collect().equals(first)
    assert first.height == 600


def test_a_command_never_answers_from_older_rows(database):
    database.run(ORDERS)
    for url in (f"{database.url}?table=orders", f"{database.url}?query=SELECT * FROM orders"):
        for last in (700, 800):
            database.run(f"UPDATE orders SET id = {last} WHERE id >= 600")
            answer = aliquot("sql", url, "SELECT max(id) FROM data", "--json")
            assert str(last) in answer.out, answer.err


def test_exact_answers_are_of_the_rows_that_were_sampled(database, tmp_path):
    database.run(ORDERS)
    url = f"{database.url}?query=SELECT * FROM orders"
    dataset = aq.partition(url, tmp_path / "blocks", keep=50)
    database.run("DELETE FROM orders WHERE id > 100")
    even = {"where": "id % 2 = 0", "fraction": 1}
    assert dataset.estimate("count", **even).value == 300
    with pytest.warns(OutdatedDatasetWarning, match="no way to tell"):
        later = aq.open(tmp_path / "blocks")
    with pytest.raises(DatasetError, match="tell"):
        later.estimate("count", where="id % 5 = 0 OR shop = 'shop 1'", fraction=1)
    assert later.refresh().estimate("count", **even).value == 50
    assert aq.open(url).n_rows == 100


@only("sqlite", "duckdb")
def test_a_file_tells_when_its_table_changes(database):
    database.run(ORDERS)
    path = database.url.partition(":///")[2]
    opened = as_table(path, {})
    before = opened.fingerprint()
    assert aq.scan(path).collect().height == 600
    assert as_table(path, {}).fingerprint() == before is not None
    database.run("DELETE FROM orders WHERE id % 2 = 0")
    with pytest.raises(SourceError, match="changed"):
        Reader(opened).collect()
    table = as_table(path, {})
    assert table.fingerprint() != before
    ids = pl.concat(each.load().rows for each in table.fragments(1000)).select("id").collect()
    assert ids["id"].to_list() == list(range(1, 601, 2))
    with pytest.raises(SourceError, match="four slashes"):
        aq.scan(f"{database.kind}://{path}")


@only("sqlite")
def test_sqlites_log_counts_as_a_change(database):
    database.run(f"PRAGMA journal_mode = wal; {ORDERS}")
    with closing(sqlite3.connect(database.url.partition(":///")[2])) as writer:
        before = as_table(database.url, {}).fingerprint()
        writer.executescript("DELETE FROM orders WHERE id > 1")
        assert as_table(database.url, {}).fingerprint() != before
        assert aq.scan(database.url).collect().height == 1


@only("sqlite")
def test_the_locks_of_the_users_own_connection_stay(database):
    database.run(ORDERS)
    path = database.url.partition(":///")[2]
    rival = f"import sqlite3; sqlite3.connect({path!r}, timeout=0).execute('BEGIN IMMEDIATE')"
    with closing(sqlite3.connect(path)) as own:
        own.execute("BEGIN IMMEDIATE")
        assert aq.scan(path).collect().height == 600
        assert (
            b"locked" in subprocess.run([sys.executable, "-c", rival], capture_output=True).stderr
        )


@only("sqlite")
def test_sqlites_cells_decide_the_types(database):
    database.run(
        f"""{ORDERS}; CREATE TABLE t (whole, real, mixed, day TEXT, zip TEXT, late, data);
        INSERT INTO t SELECT id, id, id, '2024-01-31', '007', NULL, x'00ff' FROM orders;
        INSERT INTO t VALUES (9007199254740993, 1.5, '12kg', NULL, '010', 1, NULL)"""
    )
    rows = aq.scan(f"{database.url}?table=t").collect()
    assert rows.row(0) == (1, 1.0, "1", date(2024, 1, 31), "007", None, b"\0\xff")
    assert rows.row(-1) == (2**53 + 1, 1.5, "12kg", None, "010", 1, None)
    blob = aq.scan(f"{database.url}?query=VALUES (1), (x'61')").collect()
    assert blob.to_series().to_list() == ["1", "x'61'"]


@only("duckdb")
def test_duckdbs_types_and_an_open_connection(database):
    database.run("CREATE TABLE t AS SELECT INTERVAL 36 HOUR AS i, '101'::BIT AS b, [1] AS rowid")
    assert aq.scan(database.url).collect().rows() == [(timedelta(hours=36), "101", [1])]
    setting = "SELECT current_setting('autoinstall_known_extensions')"
    assert aq.scan(f"{database.url}?query={setting}").collect().item() is False
    with (
        duckdb.connect(database.url.partition(":///")[2]),
        pytest.raises(SourceError, match="relations"),
    ):
        aq.scan(database.url)


@only("duckdb")
def test_duckdbs_types_that_arrow_lacks_are_text_wherever_they_are(database):
    cells = "[INTERVAL 1 DAY], {'b': '101'::BIT}, md5_number('a'), 12::BIGNUM, union_value(a := 1)"
    database.run(f"CREATE TABLE t AS SELECT {cells}")
    with duckdb.connect() as own:
        truth = own.sql(f"SELECT COLUMNS(*)::VARCHAR FROM (SELECT {cells})").fetchall()
        for source in (database.url, own.sql(f"SELECT {cells}")):
            assert aq.scan(source).collect().rows() == truth
        with pytest.raises(SourceError, match=r"DECIMAL\(38"):
            aq.scan(own.sql(f"SELECT {2**127 - 1}"))


@only("duckdb")
def test_a_pass_shares_its_connections_and_leaves_none(database, monkeypatch):
    database.run("CREATE TABLE t AS FROM range(5000)")
    reader, opened, attach = Reader(as_table(database.url, {})), [], stored._attach
    monkeypatch.setattr(stored, "_attach", lambda url: opened.append(url) or attach(url))
    monkeypatch.setattr(stored, "_CACHED_BYTES", 16_000)
    heights = reader.map(repeat(len), size=4000, executor=Executor(0))
    assert (sum(heights), len(opened)) == (5000, 3)
    sent = pickle.dumps(next(reader.source.fragments(4000)))
    assert pickle.loads(sent).load().rows.collect().height == 500
    assert aq.scan(database.url).head(1).collect().item() == 0
    with pytest.raises(ZeroDivisionError) as kept:
        list(reader.map(repeat(lambda _: 1 / 0), size=4000))
    database.run("DELETE FROM t")
    assert kept.tb  # As a notebook keeps it, with all its frames.


@only("postgres")
def test_postgres_types(database):
    cells = {
        "32767::int2": 32767,
        "9007199254740993": 2**53 + 1,
        "0.1::float8 + 0.2": 0.1 + 0.2,
        "'-Infinity'::float8": float("-inf"),
        "12345678901234567.89::numeric(20, 2)": Decimal("12345678901234567.89"),
        "'NaN'::numeric(5, 2)": None,
        "2.500::numeric": 2.5,
        "false": False,
        "''": "",
        "'007'": "007",
        "E'a,\"b\"\\r\\n\\\\.'": 'a,"b"\r\n\\.',
        "'\\x00ff'::bytea": b"\0\xff",
        "'2024-01-31'::date": date(2024, 1, 31),
        "'2024-01-31 08:00:00.5'::timestamp": datetime(2024, 1, 31, 8, 0, 0, 500_000),
        "'2024-01-31 08:00+01'::timestamptz": datetime(2024, 1, 31, 7, tzinfo=UTC),
        "'1850-01-01 08:00+00'::timestamptz": datetime(1850, 1, 1, 8, tzinfo=UTC),
        "'08:30'::time": time(8, 30),
        "ARRAY[1, 2]": "{1,2}",
    }
    name = urlsplit(database.url).path[1:]
    database.run(f"ALTER DATABASE {name} SET DateStyle = German")
    database.run(f"ALTER DATABASE {name} SET TimeZone = 'Asia/Kolkata'")
    one = f"(SELECT {', '.join(cells)}) AS t"
    query = f"SELECT t.* FROM (VALUES (1), (2)) AS v(n) LEFT JOIN {one} ON n = 1 ORDER BY n"
    rows = aq.scan(f"{database.url}?query={query}").collect().rows()
    assert rows == [tuple(cells.values()), (None,) * len(cells)]
    gaps = aq.scan(f"{database.url}?query=VALUES (NULL), ('a'), (NULL), (NULL)").collect()
    assert gaps.to_series().to_list() == [None, "a", None, None]
    for first in ("x^2", "\ufeffa"):
        assert aq.scan(f"{database.url}?query=SELECT '{first}', 1").collect().row(0) == (first, 1)
    days = f"{database.url}?query=VALUES ('infinity'::date), ('2024-01-31'), (NULL)"
    assert aq.profile(days).to_frame().select("missing", "errors").row(0) == (1, 1)
    with pytest.raises(SourceError, match="Cast the column to text"):
        aq.scan(f"{database.url}?query=SELECT '0044-03-15 BC'::date")


@only("postgres")
def test_the_password_is_written_nowhere(database, tmp_path, home, caplog):
    caplog.set_level(logging.DEBUG)
    database.run(ORDERS)
    url, password = f"{database.url}?table=orders", urlsplit(database.url).password
    outcomes = [
        aliquot("profile", url, "--html", tmp_path / "report.html"),
        aliquot("partition", url, tmp_path / "blocks"),
        aliquot("split", url, tmp_path / "parts"),
        aliquot("estimate", url, "count"),
    ]
    assert [outcome.code for outcome in outcomes] == [0] * 4, outcomes
    shown = [repr(outcomes), repr(aq.open(url)), caplog.text]
    for wrong in (url + "x", url.replace(password, password + "x"), url.replace("@", "/a@")):
        with pytest.raises(SourceError) as raised:
            aq.scan(wrong)
        shown += traceback.format_exception(raised.value)
    files = [path for folder in (tmp_path, home) for path in folder.rglob("*") if path.is_file()]
    assert password not in "".join(shown)
    assert not [path for path in files if password.encode() in path.read_bytes()]
