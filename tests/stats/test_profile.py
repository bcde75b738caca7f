import json
from collections import defaultdict

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats.contingency import association, crosstab

import aliquot as aq
from aliquot import demo
from aliquot.display import profile as charts
from aliquot.stats import profile as profiling
from aliquot.stats.column_profile import QUANTILES
from samples import every_type, odd_names


@pytest.fixture(scope="module")
def exact(flights):
    return flights.profile()


def test_a_small_table_equals_duckdb(exact, flights_frame):
    assert exact.exact
    table = duckdb.from_arrow(flights_frame.to_arrow())
    for name in ("arr_delay", "distance"):
        column = exact[name]
        ours = {
            "count({})": column.count,
            "count(distinct {})": column.distinct.value,
            "avg({})": column.mean,
            "stddev({})": column.std,
            "skewness({})": column.skew,
            "kurtosis({})": column.kurtosis,
            "mad({})": column.mad.value,
            **{
                f"quantile_cont({{}}, {q})": column.quantiles[key].value
                for key, q in QUANTILES.items()
            },
        }
        theirs = table.aggregate(", ".join(call.format(name) for call in ours)).fetchall()[0]
        assert tuple(ours.values()) == pytest.approx(theirs)
    assert (exact["carrier"].top_values[0].value, exact["carrier"].top_values[0].rows.value) == (
        "UA",
        58_665,
    )


def test_associations_equal_duckdbs_and_scipys(exact, flights_frame):
    found = {(a.first, a.second, a.measure): a.strength.value for a in exact.associations}
    pearson = duckdb.from_arrow(flights_frame.to_arrow()).aggregate("corr(dep_delay, arr_delay)")
    assert found["dep_delay", "arr_delay", "pearson"] == pytest.approx(pearson.fetchall()[0][0])
    table = crosstab(flights_frame["carrier"].to_numpy(), flights_frame["origin"].to_numpy()).count
    assert found["carrier", "origin", "cramers_v"] == pytest.approx(association(table))


def test_missing_patterns(exact, flights_frame):
    complete, cancelled = exact.missing_patterns[:2]
    assert (complete.columns, complete.rows.value) == ([], flights_frame.drop_nulls().height)
    assert cancelled.columns == ["dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"]


def test_a_raw_file_and_its_blocks_agree(shuffled):
    raw, blocks = (
        aq.profile(demo.weather()).to_frame(),
        shuffled(demo.weather()).profile().to_frame(),
    )
    assert_frame_equal(raw, blocks)


def test_sampled_figures_cover_the_exact_ones(flights, exact):
    def figures(profile):
        for name in ("arr_delay", "air_time", "dep_time", "dest"):
            column = profile[name]
            yield from ((("quantile", name, q), f) for q, f in column.quantiles.items())
            yield from ((("top", name, t.value), t.rows) for t in column.top_values)
            if column.mad:
                yield ("mad", name), column.mad
        yield from (((a.measure, a.first, a.second), a.strength) for a in profile.associations)
        yield from ((("pattern", *p.columns), p.rows) for p in profile.missing_patterns)

    truth, covered = dict(figures(exact)), defaultdict(list)
    for seed in range(30):
        for key, figure in figures(flights.profile(fraction=0.03, seed=seed)):
            assert not figure.exact
            if key in truth:
                covered[key[0]].append(figure.low <= truth[key].value <= figure.high)
    assert len(covered) == 6
    assert all(np.mean(hits) >= 0.92 for hits in covered.values()), {
        k: np.mean(v) for k, v in covered.items()
    }


def test_unseen_sentinels_still_count_in_a_correlation(shuffled):
    x = np.random.default_rng(0).normal(size=100_000)
    frame = pl.DataFrame({"x": pl.Series(x).scatter(range(5), 999_999), "y": x})
    strength = shuffled(frame).profile(fraction=0.01).associations[0].strength
    assert strength.value == pytest.approx(frame.corr()[0, 1], abs=1e-3)


def test_a_large_table_is_sampled_from_kept_blocks(monkeypatch, home, tmp_path):
    monkeypatch.setattr(profiling, "EXACT_CELLS", 1000)
    monkeypatch.setattr(profiling, "_SAMPLE_ROWS", 2000)
    path = demo.generate("orders", tmp_path / "orders.parquet", rows=20_000)
    assert aq.profile(path).rows_read == 2000
    run = list(home.glob("tables/*/blocks/run-*"))
    whole = aq.profile(path, fraction=1)
    assert whole["amount"].quantiles["median"] == aq.Figure.exactly(
        pl.read_parquet(path)["amount"].median()
    )
    assert list(home.glob("tables/*/blocks/run-*")) == run
    demo.generate("orders", path, rows=30_000, overwrite=True)
    assert aq.profile(path).n_rows == 30_000
    assert aq.profile(pl.read_parquet(path)).rows_read < 30_000
    assert not list(home.glob("scratch/*"))


def test_alerts():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    frame = pl.DataFrame(
        {
            "id": range(1000),
            "x": x,
            "copy": x,
            "near": x + rng.normal(0, 0.1, 1000),
            "reordered": x[::-1],
            "one": 1,
            "none": None,
            "gaps": np.where(rng.random(1000) < 0.7, np.nan, rng.random(1000)),
            "zeros": rng.random(1000) * (rng.random(1000) < 0.1),
        }
    )
    assert [(alert.kind, *alert.columns) for alert in aq.profile(frame).alerts] == [
        ("empty", "none"),
        ("constant", "one"),
        ("duplicate columns", "x", "copy"),
        ("highly correlated", "x", "near"),
        ("identifier-like", "id"),
        ("mostly missing", "gaps"),
        ("mostly zero", "zeros"),
    ]


def test_a_wide_table_finds_its_closest_pair():
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(500, 120)))
    alerts = aq.profile(frame.with_columns(twin=-2 * pl.col("column_99"))).alerts
    assert [alert.columns for alert in alerts] == [["column_99", "twin"]]


@pytest.mark.parametrize("fraction", [None, 0.4])
@pytest.mark.parametrize(
    "frame",
    [every_type(), odd_names(), every_type().head(1), every_type().clear()],
    ids=["types", "names", "one row", "no rows"],
)
def test_any_table_profiles_and_draws(shuffled, frame, fraction):
    dataset = shuffled(frame)
    profile = dataset.profile(fraction=fraction) if fraction else aq.profile(frame)
    assert (
        list(json.loads(profile.to_json())["columns"])
        == frame.columns
        == profile.to_frame()["column"].to_list()
    )
    for column in profile.columns.values():
        assert column.count + column.missing + column.errors == frame.height
        if drawing := charts.distribution(column):
            assert drawing.spec()["data"]["values"]
        if fraction and frame.height and column.kind != "other":
            assert dataset.compare_sampling(column.name).parts.height == 3 * dataset.n_blocks
    assert dataset.randomness().blocks == dataset.n_blocks


@given(
    st.lists(st.floats(), min_size=1)
    | st.lists(st.integers(-(2**62), 2**62), min_size=1)
    | st.lists(st.integers(0, 99), min_size=1)
)
def test_a_histogram_has_a_fixed_size_and_every_value(values):
    column = aq.profile(pl.DataFrame({"x": values}))["x"]
    assert len(column.histogram) <= 34
    assert sum(b.rows.value for b in column.histogram) == column.count


def test_a_sentinel_does_not_squash_a_histogram():
    bins = aq.profile(demo.weather())["wind_speed"].histogram
    assert bins[-1].is_overflow
    assert bins[-1].start < 40 < 1000 < bins[-1].end


def test_numbers_that_lose_digits_are_not_called_exact(write):
    column = aq.profile(write("x\n0.5\n1e300\n9007199254740993\n9007199254740992\n"))["x"]
    assert not any(f.exact for f in (column.distinct, column.mad, *column.quantiles.values()))
    assert column.distinct.low <= 4 <= column.distinct.high


def test_a_few_whole_numbers_each_get_their_own_bar():
    frame = pl.DataFrame({"vendor": [1, 2] * 1000 + [4]})
    bins = aq.profile(frame).columns["vendor"].histogram
    assert [(b.start, b.rows.value) for b in bins] == [(1, 1000), (2, 1000), (3, 0), (4, 1)]
    assert not any(b.is_overflow for b in bins)
