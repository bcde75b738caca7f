from datetime import date
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pytest
from scipy import stats

import aliquot as aq
from aliquot import demo

ROWS = 200_000


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    g = np.arange(ROWS) % 20
    kind = rng.choice(["a", "b", "NA", "rare", "once"], ROWS, p=[0.7, 0.2, 0.0998, 0.0002, 0])
    kind[777] = "once"
    x = rng.lognormal(3, 1, ROWS) * np.where(g == 0, 0.1, 1)
    return pl.DataFrame({"g": g, "kind": kind, "x": x, "u": rng.random(ROWS)})


@pytest.fixture(scope="module", params=[None, 40_000], ids=["shuffle", "sample"])
def dataset(request, table, tmp_path_factory):
    return aq.partition(table, tmp_path_factory.mktemp("groups") / "x.aq", keep=request.param)


def truth(table, query):
    data = table.with_columns(pl.col("kind").replace("NA", None))  # noqa: F841
    return duckdb.sql(query).fetchall()


@pytest.mark.parametrize(
    "query",
    [
        "select kind, count(*) from data group by 1 order by 1",
        "select g % 3, count(*) from data where g > 4 group by 1 order by 1",
        "select count(*) from data where kind in ('rare', 'b')",
        "select count(*) from data where kind = 'none'",
        "select kind, count(*) from data where kind = 'none' group by 1",
    ],
)
def test_counts_by_a_column_of_few_values_are_exact_at_once(dataset, table, query):
    found = dataset.sql(query, fraction=0.01)
    values = found.to_frame().select(pl.exclude("^.*_(low|high)$"))
    assert (found.exact, found.rows_read) == (True, 0)
    assert values.rows() == truth(table, query)


@pytest.mark.parametrize("statistic", ["mean", "sum", "median", "max", "count"])
def test_a_rare_group_is_exact_and_none_is_unseen(dataset, table, statistic):
    found = dataset.estimate(statistic, "x", by="kind", fraction=0.01)
    rows = {kind: ends for kind, *ends in found.to_frame().rows()}
    assert found.unseen_rows == 0
    for kind, value in truth(table, f"select kind, {statistic}(x) from data group by 1"):
        if kind in ("rare", "once"):
            assert rows[kind] == pytest.approx([value] * 3)
    rare = dataset.estimate(statistic, "x", where="kind = 'rare' and u < 0.5")
    [[value]] = truth(table, f"select {statistic}(x) from data where kind = 'rare' and u < 0.5")
    assert (rare.exact, rare.value) == (True, pytest.approx(value))
    assert rare.fraction < 0.05


def test_a_group_far_below_the_others_gets_about_the_textbook_interval(dataset, table):
    own = table.filter(g=0)["x"]
    textbook = 2 * 1.96 * own.std() * np.sqrt(0.95 / 500)
    for question in ({"by": "g"}, {"where": "g = 0"}):
        runs = (dataset.estimate("mean", "x", fraction=0.05, seed=s, **question) for s in range(20))
        low, high = np.array([run.to_frame().row(0)[-2:] for run in runs]).T
        assert np.mean(high - low) < 1.5 * textbook
        assert ((low < own.mean()) & (own.mean() < high)).sum() >= 18


def test_rules_that_drop_rows_or_change_values_leave_no_stale_record(dataset, table):
    found = dataset.filter("u < 0.5").estimate("count", by="g", fraction=0.05)
    assert not found.exact
    assert found.to_frame()["high"].max() < 7000
    rules = aq.Rules([{"do": "clip", "column": "x", "min": 500, "max": 600}])
    clipped = dataset.clean(rules).estimate("mean", "x", by="g", fraction=0.05).to_frame()
    assert clipped["low"].min() >= 500


def test_every_type_of_key_keeps_its_values(tmp_path):
    keys = {
        "day": [date(2024, 1, 1), None, date(1, 1, 1)],
        "price": [Decimal("1.50"), Decimal("-2.25"), None],
        "stars": [0.5, float("nan"), -0.0],
        "flag": [True, False, None],
        "huge": pl.Series([2**64 - 1, 0, 1], dtype=pl.UInt64),
        "size": pl.Series(["S", "L", None], dtype=pl.Enum(["S", "L"])),
        "tag": pl.Series(["x", "", "y"], dtype=pl.Categorical),
    }
    dataset = aq.partition(pl.DataFrame(keys)[[0, 0, 0, 1, 1, 2] * 50], tmp_path / "x.aq", keep=60)
    parsed = dataset.scan(parsed=True).collect()
    for name in keys:
        found = dataset.estimate("count", by=name)
        assert found.rows_read == 0
        assert dict(found.to_frame()[name, "value"].rows()) == dict(
            parsed[name].value_counts().rows()
        )


def test_the_rarest_carrier_of_real_flights_is_exact(flights):
    delays = aq.scan(demo.flights()).collect().filter(carrier="OO")["arr_delay"]
    found = flights.estimate("mean", "arr_delay", by="carrier", fraction=0.01).to_frame()
    assert found.filter(carrier="OO").row(0)[1:] == pytest.approx([delays.mean()] * 3)
    assert found.height == 16


def test_an_expression_is_measured_once_from_the_source_of_a_sample(dataset, table):
    assert dataset.estimate("mean", "pow(x, u)", where="g < 10").exact
    found = dataset.estimate("mean", "pow(x, u)", where="g >= 10", fraction=0.05)
    [[value]] = truth(table, "select avg(pow(x, u)) from data where g >= 10")
    assert not found.exact
    assert found.low < value < found.high < 1.25 * found.low
    [record] = [own for own in dataset.blocks.records.values() if "pow" in own.expression.sql]
    held = dataset.blocks.collect(range(dataset.n_blocks), ["__aliquot_row__"]).to_series()
    places = record.tail_rows.select(pl.col("^__aliquot_.*$"))
    assert places.height > 100
    assert (places.to_series(0).is_in(held.implode()) == (places.to_series(1) >= 0)).all()


def test_both_zeros_are_one_group(dataset, table):
    query = "select round(u * 4 - 0.5) k, sum(x) s from data group by 1 order by 1"
    found = dataset.sql(query, fraction=0.1, confidence=0.999).to_frame()
    for (key, _, low, high), (own, value) in zip(found.rows(), truth(table, query), strict=True):
        assert key == own
        assert low <= value <= high < 1.4 * low


@pytest.mark.parametrize("statistic", ["skew", "kurtosis"])
def test_the_shape_of_a_heavy_tail_inside_the_columns_range(statistic, tmp_path):
    rng = np.random.default_rng(1)
    is_small = rng.random(60_000) < 0.1
    x = np.where(is_small, rng.pareto(1.2, 60_000), rng.normal(1e4, 3e3, 60_000))
    dataset = aq.partition(pl.DataFrame({"small": is_small, "x": x}), tmp_path / "x.aq")
    value = getattr(stats, statistic)(x[is_small], bias=False)
    runs = [
        dataset.estimate(statistic, "x", where="small", fraction=0.05, seed=s) for s in range(20)
    ]
    assert sum(run.low <= value <= run.high for run in runs) >= 19


def test_a_view_has_no_unseen_group_once_every_value_is_seen(shuffled):
    table = pl.DataFrame({"g": ["a", "b"] * 5000, "x": np.arange(10_000)})
    view = shuffled(table).filter("x > 100")
    assert view.estimate("mean", "x", by="g", fraction=0.1).unseen_rows == 0
    rare = shuffled(table.vstack(pl.DataFrame({"g": [None], "x": [5]}))).filter("x > 100")
    assert rare.estimate("mean", "x", by="g", fraction=0.1).unseen_rows > 0
