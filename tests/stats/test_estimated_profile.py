"""Under rules a profile takes no pass. What it cannot know it estimates, and marks."""

import math
from datetime import date
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import aliquot as aq
from aliquot.display import profile as display

ROWS = 40_000
RULES = aq.Rules(
    [
        {"do": "mark_missing", "column": "fare", "values": [-999]},
        {"do": "filter", "where": "kind != 'b'"},
    ]
)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    fare = rng.lognormal(2, 1, ROWS)
    return pl.DataFrame(
        {
            "id": 2**62 + np.arange(ROWS),
            "fare": np.where(rng.random(ROWS) < 0.03, -999, fare),
            "tip": np.where(rng.random(ROWS) < 0.5, 0, fare / 5 + rng.pareto(2.5, ROWS)),
            "kind": rng.choice(["a", "b", "c"], ROWS),
            "paid": rng.random(ROWS) < 0.9,
            "day": pl.Series(rng.integers(19_000, 19_400, ROWS)).cast(pl.Date),
            "cents": pl.Series(rng.integers(0, 10**4, ROWS)).cast(pl.Decimal(10, 2)),
            "text": [f"{value:.0f} kg" for value in fare],
            "tags": [[1]] * ROWS,
            "none": pl.Series([None] * ROWS, dtype=pl.Float64),
        }
    )


@pytest.fixture(scope="module")
def dataset(table, tmp_path_factory):
    return aq.partition(table, tmp_path_factory.mktemp("table"), block_rows=500)


@pytest.fixture(scope="module")
def kept(table):
    return table.filter(pl.col("kind") != "b").with_columns(pl.col("fare").replace(-999, None))


def test_its_intervals_cover(dataset, kept):
    cleaned, hits = dataset.clean(RULES.add(do="drop_columns", columns=["text", "tags"])), []
    for seed in range(8):
        profile = cleaned.profile(fraction=0.05, seed=seed)
        pairs = [(profile.estimates["n_rows"], kept.height)]
        for name in ("fare", "tip"):
            own, values = profile[name], kept[name]
            truths = {
                "count": values.count(),
                "zeros": (values == 0).sum(),
                "mean": values.mean(),
                "std": values.std(),
                "skew": values.skew(bias=False),
                "kurtosis": values.kurtosis(bias=False),
                "min": values.min(),
                "max": values.max(),
            }
            pairs += [(own.figure(statistic), truth) for statistic, truth in truths.items()]
            pairs += [(own.quantiles["median"], values.median())]
            pairs += [(own.distinct, values.drop_nulls().n_unique())]
        pairs += [(profile["paid"].figure("mean"), kept["paid"].mean())]
        pairs += [(profile["id"].figure("std"), (kept["id"] - 2**62).std())]
        pairs += [(profile["day"].figure("max"), kept["day"].max())]
        pairs += [
            (top.rows, kept.filter(kind=top.value).height) for top in profile["kind"].top_values
        ]
        [pair] = (p for p in profile.associations if (p.first, p.second) == ("fare", "tip"))
        pairs += [(pair.strength, kept.select(pl.corr("fare", "tip")).item())]
        hits.append([figure.low <= truth <= figure.high for figure, truth in pairs])
        mean = profile["tip"].figure("mean")
        assert mean.high - mean.low < 2 * 3.92 * kept["tip"].std() / math.sqrt(profile.rows_read)
    assert np.mean(hits) >= 0.95
    assert np.sum(hits, axis=0).min() >= 5


def test_it_reads_only_its_share_and_marks_every_estimate(dataset, monkeypatch):
    read, seen = type(dataset.blocks)._read_table, set()
    monkeypatch.setattr(
        type(dataset.blocks), "_read_table", lambda *a, **k: seen.add(a[1]) or read(*a, **k)
    )
    profile = dataset.clean(RULES).profile(fraction=0.05)
    assert (len(seen), profile.exact, profile.fraction) == (4, False, 0.05)
    assert display.headline(profile).startswith("≈ 2")
    line = display.overview(profile).lines[1]
    assert all(line[name].startswith("≈") for name in ("Missing", "Mean", "Std. dev."))
    frame = profile.to_frame().filter(column="fare")
    assert frame["mean_low"].item() < frame["mean"].item() < frame["mean_high"].item()
    assert (profile["day"].min, type(profile["cents"].max)) == (date(2022, 1, 8), Decimal)
    alerts = {(alert.kind, *alert.columns) for alert in profile.alerts}
    assert alerts >= {("identifier-like", "id"), ("empty", "none")}
    tables = [display.column(own, profile).parts[0] for own in profile.columns.values()]
    assert all("Interval" in table.lines[0] for table in tables[:-2])


def test_only_the_columns_that_rules_change_are_estimated(dataset, table):
    profile = dataset.clean(RULES.without(1)).profile(fraction=0.05)
    assert [name for name, own in profile.columns.items() if own.estimates] == ["fare"]
    assert (profile.estimates, profile["tip"].mean) == ({}, pytest.approx(table["tip"].mean()))


def test_nothing_bounds_the_mean_of_numbers_that_a_rule_parsed(dataset):
    parsing = aq.Rules().add(do="replace", column="text", pattern=" kg")
    cleaned = dataset.clean(parsing.add(do="cast", column="text", to="number"))
    profile = cleaned.profile(fraction=0.05)
    mean, median = profile["text"].figure("mean"), profile["text"].quantiles["median"]
    assert (mean.low, mean.high) == (-math.inf, math.inf)
    assert 6 <= median.low <= 7 <= median.high <= 8
    assert "no sample bounds" in profile.notes[-1]


def test_a_filter_that_no_row_read_passes(dataset):
    profile = dataset.filter(f"id = {2**62 + 20_000}").profile(fraction=0.02)
    rows = profile.estimates["n_rows"]
    assert (profile.exact, rows.low) == (False, 0)
    assert rows.high > 1
    assert "≈ 0 rows" in repr(profile)
