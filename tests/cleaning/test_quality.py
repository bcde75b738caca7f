import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aliquot as aq
from aliquot import demo
from aliquot.cleaning import outliers
from aliquot.cleaning.quality import CLASSES
from samples import every_type, in_source_order, odd_names

CLEAN = {
    "normal": lambda rng, n: rng.normal(500, 200, n),
    "lognormal": lambda rng, n: rng.lognormal(3, 2, n),
    "Pareto": lambda rng, n: rng.pareto(1.5, n),
    "exponential": lambda rng, n: rng.exponential(20, n).round(),
    "zero-inflated": lambda rng, n: rng.lognormal(3, 1, n) * (rng.random(n) < 0.05),
    "counts": lambda rng, n: rng.poisson(0.3, n).astype(float),
    "prices": lambda rng, n: rng.choice([9.99, 19.99, 49, 99, 99.99, 149, 199], n),
    "codes": lambda rng, n: rng.integers(0, 1000, n).astype(float),
}


@pytest.mark.parametrize("kind", CLEAN)
def test_default_bounds_leave_clean_columns_alone(kind):
    values = CLEAN[kind](np.random.default_rng(0), 400_000)
    assert outliers.is_outlier(values, outliers.fit(values[:30_000], "default")).mean() < 0.001


@pytest.mark.parametrize("kind", ["normal", "lognormal", "exponential", "zero-inflated", "counts"])
@pytest.mark.parametrize("code", [-999, 99999])
@pytest.mark.parametrize("share", [0.00005, 0.01, 0.4])
def test_sentinel_values_are_caught_rare_or_common(kind, code, share):
    values = CLEAN[kind](np.random.default_rng(0), 100_000)
    values[-round(share * len(values)) :] = code
    found = outliers.fit(values, "default", (values.min(), values.max()))
    assert outliers.is_outlier(np.array([code]), found)[0]
    assert outliers.is_outlier(values[values != code], found).mean() < 0.001


def test_weathers_wind_is_caught_from_a_few_blocks(shuffled):
    quality = shuffled(demo.weather()).quality(fraction=0.02)
    assert quality.examples("wind_speed", "outlier").rows() == [
        (1009, pytest.approx(1048.36, abs=0.01))
    ]
    row = quality.to_frame().filter(column="wind_speed").row(0, named=True)
    assert row["outlier_low"] == row["outlier_high"] == 1 / 26_115


def test_every_cell_has_one_class(shuffled, write):
    cells = ["5"] * 40 + [*map(str, range(60))] + ["NA", "", "12kg", "inf", "-1", "99999"]
    dataset = shuffled(write("x,y\n" + "".join(f"{cell},{i}\n" for i, cell in enumerate(cells))))
    quality = dataset.quality(
        aq.Rules().add(do="check", column="x", min=0, on_fail="drop"), fraction=1.0
    )
    shares = quality.to_frame().row(0, named=True)
    assert [round(shares[kind] * 106) for kind in CLASSES] == [100, 2, 3, 1]
    assert quality.valid_rows == aq.Figure.exactly(100 / 106)
    assert quality.examples("x", "error").rows() == [(102, "12kg"), (103, "inf"), (104, "-1")]


@pytest.mark.parametrize("is_filtered", [False, True])
def test_sampled_shares_cover_the_exact_ones(shuffled, is_filtered):
    rng = np.random.default_rng(0)
    x = rng.choice([np.nan, np.inf, -999, 0], (6, 50_000), p=[0.05, 0.002, 0.02, 0.928])
    x = np.where(x == 0, rng.normal(size=x.shape), x)
    dataset = shuffled(pl.DataFrame(x.T))
    if is_filtered:
        dataset = dataset.clean(aq.Rules().add(do="filter", where="column_0 > 0"))
        x = x[:, np.isfinite(x[0]) & (x[0] > 0)]
    is_valid = np.abs(x) < 999
    truth = np.stack([is_valid, np.isnan(x), np.isinf(x), x == -999], axis=2).mean(axis=1)
    assert dataset.quality(fraction=1).shares.value == pytest.approx(truth)
    covered = []
    for seed in range(25):
        quality = dataset.quality(fraction=0.05, seed=seed)
        shares, rows = quality.shares, quality.valid_rows
        covered += [*((shares.low <= truth + 1e-12) & (truth - 1e-12 <= shares.high)).ravel()]
        covered.append(rows.low <= is_valid.all(axis=0).mean() <= rows.high)
        assert shares.value.sum(axis=1) == pytest.approx(1)
    assert np.mean(covered) >= 0.94


@pytest.mark.parametrize(
    "frame", [every_type(), odd_names(), every_type().head(1), every_type().clear()]
)
def test_any_table_is_judged_and_its_suggestions_apply(shuffled, frame):
    dataset = shuffled(frame)
    quality = dataset.quality()
    assert quality.to_frame()["column"].to_list() == frame.columns
    assert all(quality.examples(name, "missing").height <= 20 for name in frame.columns)
    assert dataset.clean(dataset.suggestions().rules).n_rows <= frame.height


def test_suggestions_clean_a_dirty_table(shuffled):
    rng, rows = np.random.default_rng(0), 3000
    cities = ["New York", "new york", "New-York", " Boston", "Boston", "Bostno", "unknown"]
    frame = pl.DataFrame(
        {
            "city": rng.choice(cities, rows, p=[0.4, 0.05, 0.02, 0.05, 0.45, 0.005, 0.025]),
            "grade": rng.choice(["A+", "A-", "A"], rows),
            "zip": [f"{n:05}" for n in rng.integers(0, 99_999, rows)],
            "price": [f"${n:,.2f}" for n in rng.uniform(1, 5000, rows)],
            "day": [f"{day}/03/2024" for day in rng.integers(1, 29, rows)],
            "level": pl.Series(rng.normal(50, 5, rows))
            .scatter(range(90), -999)
            .scatter(99, 4321.5),
            "unit": "kWh",
        }
    )
    dataset = shuffled(pl.concat([frame, frame.tail(7)]))
    suggestions = dataset.suggestions()
    assert [(s.kind, s.column) for s in suggestions] == [
        ("placeholder", "city"),
        ("stray spaces", "city"),
        ("variants", "city"),
        ("numbers as text", "price"),
        ("dates as text", "day"),
        ("sentinel", "level"),
        ("outliers", "level"),
        ("constant column", "unit"),
        ("duplicate rows", None),
    ]
    view = dataset.clean(suggestions.rules)
    cleaned = in_source_order(view)
    assert set(cleaned["city"]) == {"New York", "Boston", None}
    assert (cleaned.height, cleaned["level"].null_count(), cleaned["price"].null_count()) == (
        rows,
        91,
        0,
    )
    assert not view.suggestions().items


@pytest.mark.slow
@given(st.integers(0, 40), st.sampled_from([0, 0.01, 0.05, 0.1, 0.9]), st.booleans())
def test_the_gate_is_exact(shuffled, bad, limit, is_filtered):
    frame = pl.DataFrame({"x": [-1] * bad + [1] * (200 - bad), "keep": [True, False] * 100})
    rules = [{"do": "filter", "where": "keep"}] * is_filtered + [
        {"do": "check", "column": "x", "min": 0}
    ]
    kept = frame.filter("keep") if is_filtered else frame
    verdict = shuffled(frame, block_rows=10).gate(aq.Rules(rules, [{"max_error": limit}]))
    assert verdict.passed == ((kept["x"] < 0).sum() <= round(limit * kept.height))


def test_the_gate_stops_only_when_it_is_sure(flights):
    def gate(*rules, **threshold):
        return flights.gate(aq.Rules(rules, [threshold]))

    early = gate({"do": "check", "column": "distance", "max": 1000}, max_error=0.01)
    assert (early.passed, early.rows_read < 30_000) == (False, True)
    late = gate({"do": "check", "column": "distance", "max": 5000}, max_error=0)
    assert (late.passed, late.rows_read) == (True, flights.n_rows)
    assert not gate(max_missing=0.028).passed
    assert gate(max_missing=0.0281).rows_read < 2000


def test_unreadable_lines_fail_a_gate(shuffled, write):
    assert (
        not shuffled(write("a,b\n1,2\n3,4\n5\n6,7\n")).gate(aq.Rules([], [{"max_error": 0}])).passed
    )


def test_checks_on_a_cleaned_view_do_not_undo_its_cleaning(shuffled):
    dataset = shuffled(pl.DataFrame({"x": [1, None, 3, -5] * 50, "y": 1}))
    cleaned = dataset.clean(
        aq.Rules()
        .add(do="fill", column="x", value=0)
        .add(do="check", column="x", min=0, on_fail="drop")
    )
    assert cleaned.quality(aq.Rules().add(do="check", column="y", min=0)).valid_rows.value == 1


@pytest.mark.parametrize(
    "rules",
    [
        [{"do": "check", "column": "x", "min": 0}, {"do": "drop_columns", "column": "x"}],
        [
            {"do": "check", "column": "x", "min": 0},
            {"do": "mark_missing", "column": "x", "values": [-5]},
        ],
        [{"do": "check", "where": "x is not null"}],
        [{"do": "cast", "column": "w", "to": "integer"}],
    ],
)
def test_no_later_rule_hides_a_failure_from_the_gate(shuffled, rules):
    dataset = shuffled(pl.DataFrame({"x": [1, None, -5], "w": ["1", "2", "12kg"]}))
    assert not dataset.gate(aq.Rules(rules, [{"max_error": 0}])).passed


@pytest.mark.parametrize(
    "cells",
    [
        [4.99, 9.99, 19.99, 29.99, 99.99] * 200,
        ["Iceland"] * 400 + ["Ireland"] * 8,
        ["Na", "K", "Ca", "mW", "MW"] * 50,
        [*map(str, range(100, 400)), *(f"{n}k" for n in range(300))],
    ],
)
def test_good_data_get_no_suggestion(shuffled, cells):
    assert not shuffled(pl.DataFrame({"x": cells})).suggestions(duplicates=False).items


@pytest.mark.parametrize("code", [-999, 99999])
def test_a_sentinel_value_among_zeros_alone(shuffled, code):
    assert (
        shuffled(pl.DataFrame({"x": [0] * 5000 + [code] * 3})).suggestions()[0].kind == "sentinel"
    )


def test_a_long_tail_is_not_taken_for_outliers_but_a_value_beyond_a_gap_is(shuffled):
    rng = np.random.default_rng(1)
    tails = {f"t{i}": rng.lognormal(6, 1.5, 20_000) for i in range(10)}
    constants = {f"c{i}": 0 for i in range(8)}
    slip = np.append(tails["t0"][1:], 1e9)
    dataset = shuffled(pl.DataFrame({**tails, "slip": slip}).with_columns(**constants))
    assert dataset.quality().to_frame()["outlier"].head(10).min() > 0
    found = dataset.suggestions()
    assert [(s.kind, s.column) for s in found] == [("outliers", "slip"), ("constant columns", None)]
    cleaned = dataset.clean(found.rules).scan().collect()
    assert cleaned.null_count().row(0) == (0,) * 10 + (1,)
