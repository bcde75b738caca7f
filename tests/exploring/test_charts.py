"""Histograms, trends and pivot tables, against DuckDB and NumPy."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
import vl_convert

import aliquot as aq
from aliquot.display.document import Plot, describe
from aliquot.exploring.grouping import boxes
from aliquot.exploring.looks import Plan
from samples import every_type, odd_names


def covered(frame, values):
    """The share of the intervals that hold their true value."""
    return ((frame["low"] <= values) & (values <= frame["high"])).mean()


def test_an_exact_histogram_is_numpys(ds, orders):
    frame = ds.histogram("amount", bins=range(0, 200, 20), fraction=1).to_frame()
    inner = frame.drop_nulls()
    edges = [*inner["start"], inner["end"][-1] - 1e-9]
    assert (
        inner["value"].to_list() == np.histogram(orders["amount"].drop_nulls(), edges)[0].tolist()
    )
    beyond, missing = frame.tail(2).rows(named=True)
    assert beyond["value"] == (orders["amount"] >= beyond["start"]).sum() > 0
    assert (missing["bin"], missing["value"]) == ("(missing)", orders["amount"].null_count())
    assert frame["value"].sum() == orders.height


def test_the_counts_of_a_few_values_are_exact_at_once(ds, orders):
    found = ds.histogram("items")
    assert (found.exact, found.to_frame()["value"].to_list()) == (
        True,
        np.bincount(orders["items"])[1:].tolist(),
    )
    assert found.rows_read < orders.height / 10


@pytest.mark.parametrize("by", [None, "region", "noise"])
def test_an_estimated_histogram_covers(ds, by):
    estimate, exact = (ds.histogram("amount", by=by, where="paid", fraction=f) for f in (None, 1))
    assert (estimate.exact, exact.exact) == (False, True)
    assert estimate.rows_read < ds.n_rows / 3
    both = estimate.to_frame().join(exact.to_frame(), [*filter(None, [by]), "bin"])
    assert covered(both, both["value_right"]) >= 0.93
    assert (both["high"] > both["low"]).mean() > 0.9


def test_a_histogram_stops_within_a_share_of_its_tallest_bar(ds):
    rough, fine = (ds.histogram("noise", rel_error=error) for error in (0.2, 0.045))
    frame = fine.to_frame()
    assert rough.rows_read < fine.rows_read < ds.n_rows
    assert (frame["high"] - frame["value"]).max() <= 0.045 * frame["value"].max()


@pytest.mark.parametrize("is_view", [False, True])
def test_a_selection_too_small_for_the_sample_is_exact(ds, truth, is_view):
    where, stages = "order_id % 9000 = 17", []
    options = {"progress": lambda stage, _: stages.append(stage)}
    own, options = (ds.filter(where), options) if is_view else (ds, options | {"where": where})
    results = [
        own.histogram("amount", **options),
        own.trend("at", every="1mo", **options),
        own.pivot("count", rows="region", **options),
    ]
    assert [(r.exact, r.to_frame()["value"].sum()) for r in results] == [(True, 7)] * 3
    assert "Reading" in stages


def test_without_its_source_a_small_selection_has_wide_intervals(keep_a_fifth, tmp_path):
    alone = keep_a_fifth(tmp_path)
    (tmp_path / "orders.parquet").unlink()
    found = alone.histogram("paid", where="order_id < 100")
    assert not found.exact
    assert found.to_frame()["low"].sum() < 100 < found.to_frame()["high"].sum()


def test_a_trend_is_duckdbs(ds, truth):
    expected = truth(
        """select date_trunc('week', "at") w, region, avg(amount) v from data where items > 2
        group by all order by all"""
    )
    estimate, exact = (
        ds.trend("at", "mean", "amount", every="1w", by="region", where="items > 2", fraction=f)
        for f in (None, 1)
    )
    frame = exact.to_frame()
    assert frame.columns == ["at", "region", "value", "low", "high"]
    assert frame[:, :2].rows() == expected[:, :2].rows()
    np.testing.assert_allclose(frame["value"], expected["v"])
    assert not estimate.exact
    assert covered(estimate.to_frame(), expected["v"]) >= 0.93


def test_a_period_without_rows_counts_zero(ds):
    frame = ds.trend("at", every="1mo", where="""month("at") != 3""").to_frame()
    assert frame["at"].dt.month().to_list() == [1, 2, 3, 4, 5, 6]
    assert frame.row(2)[1:3] == (0, 0)
    assert 0 < frame["high"][2] < 30


def test_a_stray_date_is_counted_and_does_not_stretch_a_trend(shuffled):
    days = [date(2024, 1, 1 + n % 30 // 2 * 2) for n in range(900)]
    trend = shuffled(pl.DataFrame({"t": [*days, date.max, date(1900, 1, 1), None]})).trend("t")
    assert trend.to_frame()["value"].to_list() == [1, *[60, 0] * 14, 60, 1, 1]
    [plot] = (part for part in describe(trend).parts if isinstance(part, Plot))
    assert (len(plot.chart.rows), "3 rows" in plot.caption) == (29, True)


@pytest.mark.parametrize("zone", ["America/New_York", "America/Sao_Paulo", "Asia/Kolkata"])
@pytest.mark.parametrize("every", ["1d", "1mo"])
def test_days_are_those_of_the_columns_time_zone(shuffled, zone, every):
    hours = pl.datetime_range(
        date(2017, 10, 1), date(2017, 11, 9), "1h", time_zone=zone, eager=True
    )
    expected = hours.dt.replace_time_zone(None).dt.truncate(every).value_counts().sort("literal")
    dataset = shuffled(pl.DataFrame({"t": hours}))
    frame = dataset.trend("t", every=every).to_frame()
    assert frame.schema["t"] == hours.dtype
    assert frame["t"].dt.date().to_list() == expected["literal"].dt.date().to_list()
    assert frame["value"].to_list() == expected["count"].to_list()
    assert dataset.histogram("t").to_frame()["value"].sum() == len(hours)


def test_a_pivots_totals_are_of_the_rows_behind_them(ds, truth):
    pivot = ds.pivot("median", "amount", rows="region", columns="paid", fraction=1)
    frames = {
        "region, paid": pivot.to_frame(),
        "region": pivot.row_totals(),
        "paid": pivot.column_totals(),
    }
    for keys, frame in frames.items():
        expected = truth(f"select {keys}, median(amount) from data group by all order by all")
        assert frame[:, :-3].rows() == expected[:, :-1].rows()
        np.testing.assert_allclose(frame["value"], expected[:, -1])
    assert pivot.total.value == pytest.approx(truth("select median(amount) from data").item())


def test_a_pivots_cells_are_estimates_by_group(ds):
    pivot = ds.pivot("sum", "amount", rows="region", columns="items", fraction=0.1)
    estimate = ds.estimate("sum", "amount", by=["region", "items"], fraction=0.1)
    assert pivot.to_frame().equals(estimate.to_frame())


def test_boxes_hold_each_groups_quantiles(ds, truth):
    frame = boxes(ds.blocks, "amount", "region", None, Plan()).to_frame()
    expected = truth(
        """select unnest(q) from (select region, quantile_cont(amount, [.05, .25, .5, .75, .95]) q
        from data group by 1 order by 1)"""
    )
    assert covered(frame, expected.to_series()) >= 0.85


def test_cleaned_views_are_drawn_as_they_are_cleaned(ds, truth):
    rules = aq.Rules(
        [
            {"do": "fill", "column": "amount", "value": 0},
            {"do": "rename", "column": "at", "to": "day"},
            {"do": "filter", "where": "paid"},
        ]
    )
    clean = ds.clean(rules)
    rows, total = truth("select count(*), sum(amount) from data where paid").row(0)
    bins = clean.histogram("amount", fraction=1).to_frame()
    assert (bins["value"].sum(), "(missing)" in bins["bin"]) == (rows, False)
    sums = clean.trend("day", "sum", "amount", every="1y").to_frame()
    assert sums["low"].item() < total < sums["high"].item()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.histogram("amont"), "no column 'amont'"),
        (lambda ds: ds.histogram("amount", bins=[3, 1]), "rising values"),
        (lambda ds: ds.histogram("amount", bins=0), "^bins is 0"),
        (lambda ds: ds.histogram("region", bins=[1, 2]), "give bins as a count"),
        (lambda ds: ds.histogram("amount", where="itms > 1"), "no column 'itms'"),
        (lambda ds: ds.trend("amount"), "needs dates or timestamps"),
        (lambda ds: ds.trend("at", every="week"), "such as '1w'"),
        (lambda ds: ds.trend("at", "max", "region"), "not a number"),
        (lambda ds: ds.pivot("count", rows="paid", columns="paid"), "only once"),
        (lambda ds: ds.contrast("itms > 1"), "no column 'itms'"),
    ],
)
def test_mistakes_are_named(ds, call, message):
    with pytest.raises(aq.AliquotError, match=message):
        call(ds)


def test_no_selected_rows_is_an_answer(ds):
    for result in (
        ds.histogram("amount", where="items > 99"),
        ds.trend("at", "mean", "amount", where="items > 99"),
        ds.pivot("mean", "amount", rows="region", columns="paid", where="items > 99"),
    ):
        assert (result.exact, result.to_frame()["value"].sum()) == (True, 0)
        assert "Exact." in repr(result)


@pytest.mark.parametrize(
    "frame", [every_type(5), odd_names(60), every_type(1)[:0, :11]], ids=["types", "names", "none"]
)
def test_every_column_has_a_histogram_of_all_its_rows(shuffled, frame):
    dataset = shuffled(frame)
    for name in dataset.blocks.schema.of_kind("number", "time", "boolean", "text"):
        found = dataset.histogram(name)
        assert found.to_frame()["value"].sum() == frame.height
        assert repr(found)


def test_each_result_is_a_chart_in_a_notebook(ds):
    results = [
        ds.histogram("amount", by="noise"),
        ds.histogram("at", bins=[datetime(2024, 2, 1), datetime(2024, 3, 1)]),
        ds.trend("at", by="region"),
        ds.pivot("count", rows="region", columns="paid"),
        ds.contrast("region = 'south'"),
    ]
    for result in results:
        first = next(part for part in describe(result).walk() if isinstance(part, Plot))
        assert "role-mark" in vl_convert.vegalite_to_svg(first.chart.spec())


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_a_negative_zero_is_zero(dtype):
    found = aq.open(pl.DataFrame({"x": [0.0, -0.0, 1.0] * 10}).cast(dtype)).histogram("x")
    assert found.to_frame()["value"].to_list() == [20, 10]


def test_edges_of_another_type_are_refused():
    ds = aq.open(pl.DataFrame({"day": [date(2020, 1, 5)]}))
    with pytest.raises(aq.AliquotError, match="values of its type"):
        ds.histogram("day", bins=["2020-01-01", "2020-03-01"])


@pytest.mark.parametrize(("statistic", "expected"), [("max", 2**61 + 3), ("sum", 2**62 + 4)])
def test_an_exact_pivot_or_trend_keeps_every_digit(statistic, expected):
    ds = aq.open(pl.DataFrame({"day": date(2020, 1, 5), "n": [2**61 + 1, 2**61 + 3]}))
    for found in (ds.pivot(statistic, "n", rows="day"), ds.trend("day", statistic, "n")):
        assert (found.exact, found.to_frame()["value"].item()) == (True, expected)
        assert "2020" in found.to_html()
        assert "2020" in str(found)
