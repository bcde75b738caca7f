"""A number that is called exact is the true one, and a bound is called a bound."""

import json
import statistics
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import aliquot as aq
from aliquot.display.estimate import estimate_lines
from aliquot.engine import limits
from aliquot.sql import exact
from commands import aliquot
from truths import truth_of

STEPS = [0, 1, 1, 4, 9, 30]
LONG = {
    "Int64": pl.Series([2**60 + i for i in STEPS]),
    "negative": pl.Series([-(2**63) + i for i in STEPS]),
    "UInt64": pl.Series([2**64 - 99 + i for i in STEPS], dtype=pl.UInt64),
    "Int128": pl.Series([2**100 + i for i in STEPS], dtype=pl.Int128),
    "decimal": pl.Series([Decimal("1234567890123456.78") + Decimal(i) / 100 for i in STEPS]),
    "cents": pl.Series([Decimal(i + 1) / 100 for i in STEPS]).cast(pl.Decimal(9, 2)),
    "float": pl.Series([2.0**40 + i for i in STEPS]),
}


def truths(values):
    values = [Fraction(value) for value in values]
    median = statistics.median(values)
    offsets = [float(value - values[0]) for value in values]
    found = [min(values), max(values), sum(values), statistics.mean(values), median]
    spreads = {
        "std": statistics.stdev(offsets),
        "skew": stats.skew(offsets, bias=False),
        "kurtosis": stats.kurtosis(offsets, bias=False),
        "mad": float(statistics.median(abs(value - median) for value in values)),
        "distinct": len(set(values)),
    }
    return dict(zip(("min", "max", "sum", "mean", "median"), found, strict=True)), spreads


def digits(value):
    return Fraction(str(value))


@pytest.mark.parametrize("kind", LONG)
def test_every_digit_is_kept(shuffled, kind):
    x = LONG[kind]
    values, spreads = truths(x)
    alone = shuffled(pl.DataFrame({"x": x, "y": STEPS}))
    both = pl.DataFrame({"x": pl.concat([x, pl.Series([0, None]).cast(x.dtype)])})
    grouped = shuffled(both.with_columns(g=pl.Series([0] * len(x) + [1, 2])))
    for statistic, truth in (values | spreads).items():
        by_group = grouped.estimate(statistic, "x", by="g", where="g < 9")
        for found in (alone.estimate(statistic, "x").value, by_group.to_frame()["value"][0]):
            assert digits(found) == truth if statistic in values else found == pytest.approx(truth)
    [row] = json.loads(
        alone.sql("select min(x) as a, max(x) as b, sum(x) as c from data").to_json()
    )["rows"]
    assert [digits(row[name]) for name in "abc"] == list(values.values())[:3]
    profile = alone.profile()
    column = profile["x"]
    assert digits(column.quantiles["median"].value) == values["median"]
    assert abs(digits(column.mean) - values["mean"]) < 1e-9
    assert (column.std, column.skew, column.mad.value) == pytest.approx(
        [spreads[name] for name in ("std", "skew", "mad")]
    )
    assert profile.associations[0].strength.value == pytest.approx(1)
    assert profile.to_frame()["std"][0] == column.std


def test_decimals_show_no_trace_of_floats(shuffled):
    dataset = shuffled(pl.DataFrame({"x": [Decimal("0.1"), Decimal("0.2")]}))
    column = dataset.profile()["x"]
    found = [
        dataset.estimate(s, "x", where=w).value for s in ("mean", "median") for w in (None, "x > 0")
    ]
    assert {*found, column.mean, column.quantiles["median"].value} == {0.15}


def test_a_sample_of_long_integers_claims_nothing_false(shuffled):
    x = 2**60 + np.arange(20_000)
    dataset = shuffled(pl.DataFrame({"x": x}))
    for statistic, truth in {
        "max": int(x[-1]),
        "distinct": 19_999,
        "median": 2**60 + 10_000,
    }.items():
        assert dataset.estimate(statistic, "x", where=f"x > {2**60}", fraction=0.1).value == truth
    column = dataset.profile(fraction=0.1)["x"]
    assert column.std == pytest.approx(np.arange(20_000).std(ddof=1))
    assert column.quantiles["median"].low <= 2**60 + 9999 < column.quantiles["median"].high


@pytest.mark.parametrize(
    "dtype", [pl.Duration("ns"), pl.Datetime("ns"), pl.Datetime("ns", "Asia/Tokyo"), pl.Time]
)
def test_nanoseconds_are_kept(shuffled, dtype):
    origin = 1_700_000_000 * 10**9 * (dtype == pl.Datetime)
    x = (pl.Series([1, 2, 999] * 200) + origin).cast(dtype)
    dataset = shuffled(pl.DataFrame({"x": x, "g": 0}))
    for statistic, truth in {"max": 999, "mean": 334, "median": 2, "quantile": 1}.items():
        found = dataset.estimate(statistic, "x", q=0.1 if statistic == "quantile" else None)
        assert found.exact
        assert found.to_frame()["value"].to_physical().item() == origin + truth
        assert f"{truth:09}" in found.to_json()
        assert f"{truth:09}" in estimate_lines(found)[0]["value"]
    assert dataset.estimate("mad", "x").value == pd.Timedelta(1)
    assert dataset.estimate("distinct", "x", where="g = 0").value == 3
    for fraction in (0.4, 1):
        keys = dataset.estimate("count", by="x", fraction=fraction).to_frame()["x"]
        assert (keys.to_physical() - origin).to_list() == [1, 2, 999]
    column = dataset.profile()["x"]
    assert (
        str(column.max).count("000000999") == str(column.quantiles["p99"].value).count("999") == 1
    )


def test_what_duckdb_rounds_is_not_called_exact(shuffled):
    spans = pl.Series([1, 2, 1999]).cast(pl.Duration("ns"))
    dataset = shuffled(pl.DataFrame({"d": spans, "whole": spans * 1000, "x": LONG["cents"][:3]}))
    for result in (
        dataset.estimate("count", where="d > interval 1 microsecond"),
        dataset.sql("select d from data"),
        shuffled(pl.DataFrame({"x": LONG["Int64"]})).sql("select avg(x) from data"),
    ):
        assert not result.exact
        assert result.notes[-1].startswith("Not exact")
    assert dataset.sql("select max(whole), sum(x) from data limit 1").exact
    assert "no more decimal places" in dataset.sql("select median(x) from data").notes[-1]


def test_what_parsing_rounds_is_not_called_exact(shuffled, write):
    dataset = shuffled(write("x,g\n1234567890123456.78,1\n1e-30,1\n"))
    for result in (
        dataset.estimate("sum", "x"),
        dataset.estimate("count", where="x > 0"),
        dataset.sql("select x from data"),
    ):
        assert not result.exact
        assert result.notes[-1].startswith("Not exact: the values of 'x'")
    assert dataset.estimate("count", "x", by="g").exact


@pytest.fixture
def spread(monkeypatch):
    """Answers as on a cluster, in tasks of two rows. Gives the queries that ran in one piece."""
    whole, in_one_query = [], exact._in_one_query
    monkeypatch.setattr(exact, "_TASK_ROWS", 2)
    monkeypatch.setattr(limits, "GROUPS", 4)
    monkeypatch.setattr(exact, "_is_spread", lambda *_: True)
    monkeypatch.setattr(exact, "_in_one_query", lambda *a: whole.append(a) or in_one_query(*a))
    return whole


MERGED = ["count", "sum", "mean", "ratio", "std", "skew", "kurtosis", "min", "max", "pearson"]


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt64, pl.Float32, pl.Decimal(9, 2)])
def test_partial_states_merge_to_the_truth(shuffled, spread, dtype):
    x = pl.Series([*STEPS, 2, None, 7, 7, 7, 50, None])
    frame = pl.DataFrame({"x": x, "y": np.arange(13) ** 2, "g": ["a"] * 6 + [None] * 6 + ["c"]})
    dataset = shuffled(frame.cast({"x": dtype}), block_rows=2)
    query = """select g, count(x), sum(x), avg(x), sum(x) / sum(y), stddev(x), skewness(x),
        kurtosis(x), min(x), max(x), corr(x, y) from data group by g"""
    found = dataset.sql(query, fraction=1).to_frame()[:, 1::3].cast(pl.Float64)
    for row, rows in ((0, frame[:6]), (2, frame[6:12])):
        assert found.row(row) == pytest.approx([truth_of(s, rows["x"], rows["y"]) for s in MERGED])
    assert found.row(1) == (0, *[None] * 9)
    assert dataset.estimate("count", where="y < 0", fraction=1).value == 0
    assert not spread


@pytest.mark.parametrize("kind", LONG)
def test_partial_states_keep_every_digit(shuffled, spread, kind):
    dataset = shuffled(pl.DataFrame({"x": LONG[kind], "y": 1}), block_rows=3)
    values, spreads = truths(LONG[kind])
    ask = partial(dataset.estimate, where="y = 1", fraction=1)
    assert {s: digits(ask(s, "x").value) for s in values} == values
    assert ask("std", "x").value == pytest.approx(spreads["std"])


def test_blocks_that_hold_a_sample_answer_exactly_from_their_source(shuffled, write):
    dataset = shuffled(
        write("x,g\n" + "".join(f"{i},{i % 2}\n" for i in range(999))), block_rows=50
    )
    blocks = dataset.blocks
    blocks.table_rows, blocks.sizes = 999, blocks.sizes[:2]
    assert dataset.estimate("median", "x", by="g", fraction=1).to_frame()["value"].sum() == 998
    assert dataset.estimate("mean", "pow(x, 2)").value == (np.arange(999) ** 2).mean()
    assert dataset.sql("select count(*) from (from data limit 1000)").to_frame().item() == 999
    fit = dataset.regression("x * x", "x", blocks=1)
    assert (fit.exact, fit["x"].value) == (True, pytest.approx(998))


def test_the_command_prints_every_digit_and_names_bounds(tmp_path):
    path, u = tmp_path / "t.parquet", np.arange(20_000)
    x = pl.Series([Decimal("1234567890123456.78"), Decimal("0.01")]).extend_constant(None, 19_998)
    pl.DataFrame({"x": x, "u": u, "g": u % 2}).write_parquet(path)
    assert "1,234,567,890,123,456.79" in aliquot("estimate", path, "sum", "x").out
    for statistic, words in {"distinct": "at least", "max": "at least", "min": "at most"}.items():
        sampled = (
            "estimate",
            path,
            statistic,
            "u",
            "--where",
            "u % 5000 = 2500 or g = 1 and u between 999 and 9999",
            "--fraction",
            0.05,
        )
        printed = aliquot(*sampled).out
        assert words in printed
        assert "≈" not in printed
        assert json.loads(aliquot(*sampled, "--json").out)["bounds"] == {"value": words}


def test_values_by_block_need_no_groups(write):
    outcome = aliquot("estimate", write("x\n1\n3\n"), "mean", "x", "--per-block", "--json")
    assert json.loads(outcome.out) == [{"block": 0, "value": 2}]


def test_generated_names_give_way(shuffled):
    dataset = shuffled(pl.DataFrame({"price": [1.0, 2, 9]}))
    query = "select avg(price) price, max(price) price_high, min(price) rows_read from data"
    result = dataset.sql(query)
    for frame in (result.to_frame(), result.history()):
        assert frame["price", "price_high", "price_high_2", "rows_read"].row(0) == (4, 9, 4, 1)


@pytest.mark.parametrize("option", [{"fraction": 7}, {"confidence": 95}, {"nonsense": 1}])
def test_any_sql_refuses_bad_options(flights, option):
    with pytest.raises(aq.AliquotError, match=next(iter(option))):
        flights.sql("select * from data", **option)


def test_a_name_alone_is_one_column(shuffled):
    dataset = shuffled(pl.DataFrame({"a": [1], "b": [2], "ab": [3]}))
    assert dataset.map_blocks(lambda rows: rows.columns, columns="ab") == [["ab"]]
