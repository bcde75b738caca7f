"""Other tables in a query, and exact answers that DuckDB reads from the source by itself."""

import json
import subprocess
import sys
from datetime import date

import duckdb
import numpy as np
import polars as pl
import pytest

import aliquot as aq
from aliquot.errors import Cancelled, QueryError
from aliquot.sql import other_tables, planner, sandbox, scan
from commands import aliquot

JOIN = "select name, sum(x) as total from data join names using (k) group by 1"


@pytest.fixture
def small(shuffled):
    return shuffled(pl.DataFrame({"k": [1, 1, 2, 3], "x": [1.0, 2, 4, 8]}))


@pytest.fixture
def stored(monkeypatch):
    """The columns of each table that was read."""
    calls, store = [], sandbox.store
    monkeypatch.setattr(sandbox, "store", lambda *a: calls.append(list(a[2])) or store(*a))
    return calls


def totals(dataset, names, query=JOIN):
    return dataset.sql(query, tables={"names": names}).to_frame()[:, :2].rows()


def test_a_table_is_read_once_until_it_changes(small, write, stored):
    path = write("k,name\n1,a\n2,b\n")
    assert totals(small, path) == totals(small, path) == [("a", 3), ("b", 4)]
    path.write_text("k,name\n3,NA\n1,longer\n")
    assert totals(small, path) == [("longer", 3), (None, 8)]
    frames = [pl.DataFrame({"k": [k], "name": ["once"]}) for k in (1, 1, 2)]
    assert [totals(small, frame)[0][1] for frame in frames] == [3, 3, 4]
    assert len(stored) == 4


def test_of_a_large_table_only_the_columns_used_are_kept(small, write, stored, monkeypatch):
    monkeypatch.setattr(other_tables, "_SMALL_BYTES", 0)
    path = write("k,name,more\n1,a,7\n")
    assert totals(small, path) == [("a", 3)]
    assert totals(small, path, "select count(*), max(k) from names") == [(1, 1)]
    assert totals(small, path, "select * exclude (k) from names") == [("a", 7)]
    assert stored == [["k", "name"], ["k", "name", "more"]]


def test_a_plan_is_remembered_and_an_answer_is_not(shuffled, monkeypatch):
    plans, plan = [], planner.plan
    monkeypatch.setattr(planner, "plan", lambda *given: plans.append(1) or plan(*given))
    dataset = shuffled(pl.DataFrame({"x": np.arange(4000)}))
    query = "select avg(x) + 1 as _replicate from data where x > 9"
    first, second = (dataset.sql(query, fraction=0.2, seed=seed) for seed in (1, 2))
    assert first.value != second.value
    assert first.low < 2005.5 < first.high
    assert len(plans) == 1
    assert dataset.filter("x < 21").sql(query, fraction=1).value == 16


def test_keys_that_are_equal_only_once_cast_run_exactly(shuffled):
    dataset = shuffled(pl.DataFrame({"k": np.arange(2000) % 3, "x": 1}))
    names = pl.DataFrame({"k": ["1", "01"], "name": "a"})
    found = dataset.sql(JOIN, tables={"names": names}, fraction=0.1)
    assert (found.exact, found.to_frame()["total"].item()) == (True, 1334)


@pytest.mark.parametrize("names", [["data"], ["DATA"], ["a", "A"], [""], ["_groups_0"]])
def test_a_table_needs_a_name_of_its_own(small, names):
    with pytest.raises(QueryError, match="cannot be called"):
        small.sql("from data", tables=dict.fromkeys(names, pl.DataFrame({"a": [1]})))


def test_the_command_takes_tables(tmp_path):
    (data := tmp_path / "d.csv").write_text("k,x\n1,5\n")
    (names := tmp_path / "a=b.csv").write_text("k,name\n1,a\n1,2,3\n")
    found = json.loads(aliquot("sql", data, JOIN, "--table", f"names={names}", "--json").out)
    assert (found["rows"][0]["name"], int(found["rows"][0]["total"])) == ("a", 5)
    assert "names: 1 row could not be read" in found["notes"][0]
    assert "NAME=PATH" in aliquot("sql", data, JOIN, "--table", "names").err


def test_a_page_leaves_out_identifiers_of_other_tables(small):
    names = pl.DataFrame({"k": [1, 2], "name": ["ann@example.org", "bo@example.org"]})
    assert "example.org" not in small.sql(JOIN, tables={"names": names}).to_html()


@pytest.fixture
def source(tmp_path):
    rows = pl.DataFrame(
        {
            "x": [1.0, np.nan, np.inf, 4] * 500,
            "text": ["a", "", "b", None] * 500,
            "day": [date(2025, 1, 1)] * 2000,
        }
    )
    for year in (2024, 2025):
        (folder := tmp_path / "source" / f"year={year}").mkdir(parents=True)
        rows.write_parquet(folder / "part.parquet")
    return tmp_path / "source"


def test_duckdb_reads_the_parsed_view_by_itself(source, tmp_path, monkeypatch):
    query = "select year, text, day, sum(x), count(x) from data group by all order by all"
    whole = aq.partition(source, tmp_path / "whole.aq").sql(query, fraction=1).to_frame()
    sample = aq.partition(source, tmp_path / "sample.aq", keep=500)
    assert sample.filter("x > 1").sql("from data limit 1").to_frame().columns == sample.columns
    monkeypatch.delattr(scan, "every_row")
    assert sample.sql(query, fraction=1).to_frame().equals(whole)
    assert sample.estimate("median", "x", where="year = 2025", fraction=1).value == 2.5
    assert sample.sql("select * from data limit 3").rows_read == 3
    with pytest.raises(QueryError, match="only the table"):
        sample.sql(f"select count(*) from data, '{source}/year=2024/part.parquet'")


def test_a_refreshed_source_is_read_anew(source, tmp_path):
    sample, query = (
        aq.partition(source, tmp_path / "sample.aq", keep=500),
        "select mode(x) from data where x > 1",
    )
    assert sample.sql(query).to_frame().item() == 4
    for file in source.glob("*/part.parquet"):
        pl.read_parquet(file).with_columns(pl.col("x") + 1).write_parquet(file)
    assert sample.refresh().sql(query.replace("1", "2")).to_frame().item() == 5


def test_duckdb_reads_a_filtered_view_by_itself(source, tmp_path, monkeypatch):
    sample = aq.partition(source, tmp_path / "sample.aq", keep=500)
    query = "select year, count(*), max(x) from data group by 1 order by 1"
    doubled = aq.Rules().add(do="derive", column="x", sql="2 * x")
    views = {
        "text = 'b' or x > 1": sample.filter("text = 'b' or x > 1"),
        "x is null and year = 2025": sample.filter("x is null").filter("year = 2025 -- the last"),
        "text is null": sample.clean(aq.Rules().add(do="derive", column="y", sql="1")).filter(
            "text is null"
        ),
    }
    changed = sample.clean(doubled).filter("x > 4").sql(query, fraction=1).to_frame()
    assert changed["max(x)"].to_list() == [8, 8]
    rows = sample.sql("from data").to_frame()
    monkeypatch.delattr(scan, "every_row")
    for where, view in views.items():
        truth = (
            duckdb.from_arrow(rows.filter(pl.sql_expr(where)).to_arrow()).query("data", query).pl()
        )
        assert view.sql(query, fraction=1).to_frame()[truth.columns].rows() == truth.rows()


def test_a_source_that_changes_under_duckdb_is_refused(source, tmp_path):
    sample = aq.partition(source, tmp_path / "sample.aq", keep=500)

    def change(stage, done):
        pl.DataFrame({"x": [1.0]}).write_parquet(source / "year=2024" / "part.parquet")

    with pytest.raises(aq.AliquotError, match="changed"):
        sample.sql("select mode(x) from data", progress=change)


def test_duckdb_is_cancelled_while_it_reads(source, tmp_path):
    sample, calls = aq.partition(source, tmp_path / "sample.aq", keep=500), iter([False, True])

    def cancel(stage, done):
        if next(calls):
            raise Cancelled

    with pytest.raises(Cancelled):
        sample.sql("select mode(x + range) from data, range(1000000000)", progress=cancel)


def test_sqlglot_loads_only_for_sql():
    code = "import sys, aliquot.api.dataset, aliquot.display.identifiers, aliquot.store.version"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'sqlglot' not in sys.modules"], check=True
    )
