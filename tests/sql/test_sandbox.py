import polars as pl
import pytest

from aliquot.engine.executor import Executor
from aliquot.errors import DatasetError, QueryError
from aliquot.sql import sandbox
from aliquot.sql.other_tables import OtherTable
from aliquot.sql.sandbox import run
from aliquot.sql.syntax import run_select
from samples import every_type, odd_names


def select(query, frame=None):
    frame = pl.DataFrame({"x": [1, 2], "y": ["a", "b"]}) if frame is None else frame
    return run_select(query, lambda names: [frame[names]] * 2, frame.schema)


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("select count(*) from data;", [(4,)]),
        ("select count(*) from data a join data b using (x)", [(8,)]),
        ("with t as (select X from DATA) select max(x) from t, range(3)", [(2,)]),
        ("from data order by #2 desc limit 1", [(2, "b")]),
        ("select d.x, d.x from data d where y = 'a' limit 1", [(1, 1)]),
        ("select column_name from (describe data)", [("x",), ("y",)]),
    ],
)
def test_any_select_runs(query, rows):
    assert select(query).rows() == rows


def test_every_name_and_type_is_usable():
    frame = odd_names()
    assert select('select max("A_1"), max("^a$") from data', frame).rows() == [
        (frame["A"].max(), frame["^a$"].max())
    ]
    assert select("from data", every_type()).shape == (600, every_type().width)


@pytest.mark.parametrize(
    "query",
    [
        "select 1; select 2",
        "",
        "copy data to '{folder}/out.csv'",
        "from '{folder}/secret.csv'",
        "from read_text('{folder}/secret.csv')",
        "select (select count(*) from glob('{folder}/*')) from data",
        "from query('select 1')",
        "set threads = 1",
        "select current_setting('threads')",
        "from duckdb_settings()",
        "from pg_catalog.pg_settings",
    ],
)
def test_nothing_else_does(tmp_path, query):
    (tmp_path / "secret.csv").write_text("a\n1\n")
    with pytest.raises(QueryError, match=r"only the table|exactly one SELECT"):
        select(query.format(folder=tmp_path))
    assert not (tmp_path / "out.csv").exists()


def test_the_database_is_locked_as_well(tmp_path):
    (tmp_path / "secret.csv").write_text("a\n1\n")
    for query in (f"from '{tmp_path}/secret.csv'", "set enable_external_access = true"):
        with pytest.raises(QueryError, match=r"disabled|locked"):
            run(query, list, pl.DataFrame({"x": [1]}), {})


@pytest.mark.parametrize("error", [DatasetError, TypeError, KeyboardInterrupt])
@pytest.mark.parametrize("before", [0, 1, 50])
def test_any_error_in_the_table_reaches_the_caller(error, before):
    def part(number):
        if number == before:
            raise error("Block 3")
        return pl.DataFrame({"x": [number]})

    def parts(names):
        return Executor().map(part, range(100))

    with pytest.raises(error, match="Block 3"):
        run_select("select sum(x) from data", parts, pl.Schema({"x": pl.Int64}))


def test_work_beyond_the_memory_budget_spills(monkeypatch, tmp_path):
    monkeypatch.setenv("ALIQUOT_MEMORY", "50MB")
    nothing = pl.DataFrame({"x": [1]})
    limit = run("select current_setting('memory_limit')", list, nothing, {}).item()
    assert limit == "47.6 MiB"
    assert select("select count(distinct range * 7) from range(4000000)").item() == 4_000_000
    test_the_database_is_locked_as_well(tmp_path)


def test_a_connection_that_is_used_again_sees_only_what_it_is_given():
    def total(number):
        rows = pl.DataFrame({"x": [number] * 100})
        return sandbox.select("select sum(x)::bigint from data", rows, {})[0][0].as_py()

    assert list(Executor(4).map(total, range(40))) == list(range(0, 4000, 100))
    rows = pl.DataFrame({"x": [1]})
    other = {"other": OtherTable([rows], rows.schema)}
    assert sandbox.select("from other", rows, {}, other).num_rows == 1
    with pytest.raises(QueryError, match="other does not exist"):
        sandbox.select("from other", rows, {})
