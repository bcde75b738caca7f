import time

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.engine import limits
from aliquot.errors import LimitError, QueryError
from aliquot.sql.query import STATISTICS, Expression, arity, evaluate
from samples import every_type, odd_names
from truths import truth_of


def ask(dataset, statistic, **options):
    columns = ("arr_delay", "distance")[: arity(statistic)]
    return dataset.estimate(
        statistic, *columns, q=0.9 if statistic == "quantile" else None, **options
    )


@pytest.mark.parametrize("statistic", STATISTICS)
def test_over_all_blocks_it_equals_numpy(flights, flights_frame, statistic):
    pairs = flights_frame.select("arr_delay", "distance")
    whole = ask(flights, statistic, fraction=1)
    assert whole.exact
    assert whole.low == whole.value == whole.high == pytest.approx(truth_of(statistic, *pairs))
    grouped = ask(flights, statistic, where="month > 6", by="origin", fraction=1).to_frame()
    origins = flights_frame.select(pl.when(pl.col("month") > 6).then("origin")).to_series()
    truths = {
        origin: truth_of(statistic, *pairs.filter(origins == origin))
        for origin in ("EWR", "JFK", "LGA")
    }
    assert dict(grouped["origin", "value"].rows()) == pytest.approx(truths)


@pytest.mark.parametrize("statistic", STATISTICS)
def test_half_the_blocks_come_near_the_exact_answer(flights, statistic):
    near, exact = (ask(flights, statistic, where="month > 3", fraction=f) for f in (0.5, 0.51))
    assert exact.exact
    assert near.value == pytest.approx(exact.value, rel=0.12)
    assert near.low <= exact.value <= near.high


def test_what_the_shuffle_recorded_needs_no_block(flights):
    estimate = ask(flights, "kurtosis")
    assert (estimate.exact, estimate.rows_read) == (True, 0)


def test_the_parsed_view_is_what_is_measured(shuffled, write):
    dataset = shuffled(write("x,y,g\n" + "1,1.5,a\n" * 500 + "12kg,inf,NA\n3,NaN,a\n"))
    assert dataset.sql(
        "select g, sum(x), sum(y) from data group by g", fraction=1
    ).to_frame().select(pl.nth(0, 1, 4)).rows() == [
        ("a", 503, 750),
        (None, None, None),
    ]


@pytest.mark.parametrize("stop", [{"rel_error": 0.02}, {"abs_error": 15}])
def test_it_stops_at_the_precision_asked_for(flights, stop):
    estimate = flights.estimate("mean", "distance", by="origin", **stop)
    rows = estimate.to_frame()
    assert estimate.fraction < 0.2
    assert (rows["high"] - rows["value"] <= stop.get("abs_error", 0.02 * rows["value"])).all()


def test_a_precision_that_needs_most_rows_is_computed_exactly(flights):
    estimate = ask(flights, "mean", by="carrier", rel_error=0.001)
    assert estimate.exact
    assert estimate.history()["rows_read"].n_unique() == 2


def test_a_time_budget_stops_it(flights, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks))
    assert 0 < ask(flights, "mean", by="origin", seconds=4).fraction < 0.2


def test_steps_tighten_and_continuing_equals_starting_afresh(flights):
    steps = list(
        flights.estimate_steps("mean", "arr_delay", where="month < 7", fraction=0.2, seed=3)
    )
    assert len(steps) > 5
    assert steps[-1].high - steps[-1].low < (steps[0].high - steps[0].low) / 3
    continued = steps[1].refine(fraction=0.2)
    assert (continued.value, continued.low) == pytest.approx((steps[-1].value, steps[-1].low))
    assert steps[-1].history()["value"].to_list() == [step.value for step in steps]


def test_nothing_seen_gives_a_bound(flights):
    count = flights.estimate("count", where="tailnum = 'none'", fraction=0.05)
    assert (count.value, count.low, count.exact) == (0, 0, False)
    assert 60 < count.high < 80
    mean = flights.estimate(
        "mean", "distance", where="tailnum = 'none' and distance < 100", fraction=0.05
    )
    assert (mean.value, mean.low, mean.high) == (None, 17, 100)


def test_unseen_groups_are_said_to_be_possible(flights):
    assert (
        "Other groups are possible"
        in flights.estimate("count", by="tailnum", fraction=0.01).notes[0]
    )
    assert flights.estimate("count", by="origin", fraction=0.01).unseen_rows == 0


def test_an_expression_gets_its_range_from_its_columns_and_the_filter(flights):
    assert not flights.estimate("mean", "distance * 1.609", fraction=0.05).exact
    assert flights.estimate("mean", "ln(arr_delay)", where="arr_delay >= 1", fraction=0.05).low > 0
    assert "nullif" in flights.estimate("mean", "1 / arr_delay", fraction=0.05).notes[0]


@pytest.mark.parametrize("statistic", ["mean", "sum", "median"])
def test_a_difference_covers(flights, statistic):
    def difference(**stop):
        return flights.estimate(statistic, "air_time", by="origin", **stop).difference("JFK", "EWR")

    truth = difference(fraction=1).value
    figures = [difference(fraction=0.03, seed=seed) for seed in range(40)]
    assert sum(figure.low <= truth <= figure.high for figure in figures) >= 36


TERMS = st.recursive(
    st.sampled_from(["x", "y", "2", "-0.5", "(x > y)::int"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner)
        | st.builds("{}({})".format, st.sampled_from(["abs", "round", "floor", "- "]), inner)
        | st.builds("least({}, {})".format, inner, inner)
        | st.builds("case when x > 0 then {} end".format, inner)
    ),
    max_leaves=5,
)


@given(
    TERMS, st.sampled_from(["true", "x > 0.5", "1 >= y and x between -1 and 2", "x < 0 or y < 1"])
)
def test_derived_ranges_hold(text, condition):
    rows = pl.DataFrame(
        {"x": np.linspace(-3, 4, 15).repeat(7), "y": np.tile(np.linspace(0.5, 2, 7), 15)}
    )
    expression, where = (Expression.parse(sql, rows.schema) for sql in (text, condition))
    low, high = expression.range({"x": (-3, 4), "y": (0.5, 2)}.get, where)
    values = (
        evaluate([f"{expression.sql}::double"], [expression], rows, where)
        .to_series()
        .fill_nan(None)
    )
    assert values.is_between(low - 1e-9, high + 1e-9).all()


@pytest.mark.parametrize(
    "frame", [every_type(400), odd_names(), every_type().clear()], ids=["types", "names", "empty"]
)
def test_any_column_can_be_counted_and_grouped(shuffled, frame):
    dataset = shuffled(frame)
    for name in frame.columns:
        sampled, exact = (dataset.estimate("count", name, by=name, fraction=f) for f in (0.5, 1))
        assert sampled.to_frame().schema == exact.to_frame().schema
        assert exact.to_frame()["value"].sum() == dataset.blocks.stats[name].count
        assert sampled.to_frame().height <= exact.to_frame().height


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["mode", "distance"], {}, "Choose from"),
        (["mean", "distanse"], {}, "'distance'"),
        (["mean", "carrier"], {}, "needs numbers"),
        (["quantile", "distance"], {}, "q is None"),
        (["pearson", "distance"], {}, "two columns"),
        (["mean", "max(distance)"], {}, "aggregate"),
        (["count"], {"where": "distance > (select avg(distance) from data)"}, "single row"),
        (["count"], {"where": "true from data union select 1"}, "more than one"),
        (["count"], {"where": "true; select 1"}, "exactly one"),
        (["count"], {"where": "true", "rel_error": -1}, "negative"),
    ],
)
def test_a_wrong_question_is_explained(flights, arguments, options, message):
    with pytest.raises(aq.AliquotError, match=message):
        flights.estimate(*arguments, **options)


@pytest.mark.parametrize("fraction", [0.05, 1])
def test_too_many_groups_are_refused(flights, monkeypatch, fraction):
    monkeypatch.setattr(limits, "GROUPS", 50)
    with pytest.raises(LimitError, match="over 50 groups"):
        flights.estimate("count", by="tailnum", fraction=fraction)


@pytest.mark.parametrize(
    "query",
    [
        "select carrier, avg(arr_delay) a, count(*) from data d where d.month = 1 group by 1 order by a desc",
        "select count(distinct dest), month(time_hour) m from data group by all order by all",
        "select sum(arr_delay) / sum(distance), count(*) filter (where arr_delay > 15) from data",
        "select origin, quantile_cont(air_time, 0.1) from data group by origin, month order by min(distance), month, 1",
        "select ORIGIN, corr(air_time, distance), max(time_hour) from data group by origin order by 1 desc",
    ],
)
def test_sql_is_estimated_and_ends_at_duckdbs_answer(flights, flights_frame, query):
    estimate = flights.sql(query, fraction=0.1)
    assert isinstance(estimate, aq.Estimate)
    with duckdb.connect() as database:
        database.execute("set TimeZone = 'UTC'")
        truth = database.register("data", flights_frame).sql(query).pl()
    assert_frame_equal(
        estimate.refine(fraction=1).to_frame()[truth.columns], truth, check_dtypes=False
    )


def test_filters_see_only_the_table(flights, write):
    with pytest.raises(QueryError, match="only the table"):
        flights.estimate("count", where=f"exists (from '{write('a')}')")


def test_a_sum_of_large_integers_is_exact_to_its_last_digit(shuffled):
    large = np.random.default_rng(0).integers(10**15, size=5000)
    assert shuffled(pl.DataFrame({"x": [*large, *-large, 7]})).estimate("sum", "x").value == 7


@pytest.mark.parametrize(
    "query",
    [
        "select count(*) from data group by s collate nocase order by 1",
        "select sum(i) as h from data group by h order by data.h",
        "select h + 1 as y, count(*) from data where y > 1 group by y order by y",
    ],
)
def test_sql_keeps_its_meaning(shuffled, query):
    frame = pl.DataFrame({"s": ["a", "A", "b"] * 99, "h": [0, 1, 2] * 99, "i": [9, 5, 1] * 99})
    with duckdb.connect() as database:
        truth = database.register("data", frame).sql(query).pl()
    assert shuffled(frame).sql(query).to_frame()[truth.columns].rows() == truth.rows()


def test_a_notebook_shows_the_words_and_the_table(flights):
    shown = flights.estimate("count", by="tailnum || '<b>'", fraction=0.01)._repr_html_()
    assert "Other groups are possible" in shown
    assert "<table" in shown
    assert "<b>" not in shown


def test_unusual_questions_get_sensible_words(shuffled):
    x = np.random.default_rng(0).normal(size=50_000)
    ds = shuffled(pl.DataFrame({"x": x, "g": ["a", "b"] * 25_000}))
    assert "99.9% intervals" in str(
        ds.estimate("mean", "x", by="g", fraction=0.1, confidence=0.999)
    )
    beyond = ds.estimate("max", "x", where="x > 1000", fraction=0.1)
    assert beyond.low <= beyond.high
    with pytest.raises(aq.AliquotError, match="needs numbers"):
        ds.estimate("max", "g", by="x > 0").difference(True, False)
