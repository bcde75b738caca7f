"""Linked charts: bins, the SQL that picks them, and every chart's answer for a selection."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aliquot as aq
from aliquot.exploring.binning import COUNT
from aliquot.exploring.explorer import Explorer
from aliquot.exploring.looks import last
from aliquot.exploring.selection import Selection, in_bins, passing
from aliquot.io.schema import TableSchema
from aliquot.sql.query import Expression, Measure
from aliquot.stats.bins import Ranges, choose_bins
from samples import every_type

rng = np.random.default_rng(0)
MOMENTS = pl.Series(rng.integers(1.5e15, 1.6e15, 500)).cast(pl.Datetime("us"))
COLUMNS = {
    "tenths": pl.Series(rng.integers(0, 30, 500) / 10),
    "narrow": pl.Series(rng.integers(0, 30, 500) / 10, dtype=pl.Float32),
    "cents": pl.Series(rng.integers(0, 11, 500) / 100).cast(pl.Decimal(9, 2)),
    "heavy": pl.Series(rng.lognormal(0, 3, 500)),
    "tiny": pl.Series(rng.normal(0, 1e-9, 500)),
    "counts": pl.Series(rng.zipf(1.5, 500) - 1),
    "long": pl.Series(2**60 + rng.integers(0, 10**6, 500)),
    "moments": MOMENTS,
    "zoned": MOMENTS.dt.replace_time_zone("UTC").dt.convert_time_zone("America/New_York"),
    "days": MOMENTS.dt.date(),
    "clock": MOMENTS.dt.time(),
    "spans": MOMENTS - MOMENTS[0],
    "words": pl.Series(rng.choice([*"abcdefghijk", "it's", "(other)"], 500)),
} | {name: own for name, own in every_type(2).to_dict().items() if not own.dtype.is_nested()}


def binned(values):
    frame = pl.DataFrame({"a b": pl.concat([values, values.clear(1)])})
    schema = TableSchema.of(frame.schema)
    frame = schema.parse(frame)
    return frame, choose_bins(schema["a b"], frame["a b"][:250])


@pytest.mark.parametrize("name", sorted(COLUMNS.keys() - {"binary", "null"}))
def test_the_sql_for_a_bin_picks_the_rows_that_it_counts(name):
    frame, bins = binned(COLUMNS[name])
    codes = bins.codes(frame["a b"])
    for picked in ([0], [1], [2, 3], [len(bins) - 2], [1, len(bins) - 1]):
        picked = [min(code, len(bins) - 1) for code in picked]
        where = Expression.parse(in_bins(bins, picked, frame.schema), frame.schema)
        assert passing(where, frame).tolist() == np.isin(codes, picked).tolist(), where.label


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=60))
def test_any_numbers_get_a_few_rising_edges(numbers):
    frame, bins = binned(pl.Series(numbers, dtype=pl.Float64))
    assert len(bins) == len(bins.labels) < 70
    assert bins.codes(frame["a b"]).max() == len(bins) - 1
    if isinstance(bins, Ranges):
        assert (bins.edges[1:] > bins.edges[:-1]).all()


@pytest.mark.parametrize("name", ["heavy", "tenths", "cents", "days"])
def test_no_bin_hides_the_shape_and_none_is_a_gap(name):
    frame, bins = binned(COLUMNS[name])
    counts = np.bincount(bins.codes(frame["a b"]), minlength=len(bins))[1:-2]
    assert counts.max() < 0.25 * frame.height
    assert (counts[1:-1] > 0).mean() > 0.85


def test_a_selection_has_one_condition_for_each_column(ds):
    schema, [items] = ds.blocks.schema.parsed, Explorer(ds.blocks).bins(["items"])
    typed = "items > 2 and (paid or noise > 0) and items < 7 and region = 'a or b'"
    selection = Selection.parse(typed, schema)
    assert [own.column for own in selection.conditions] == ["items", None, "region"]
    assert Selection.parse(selection.sql, schema) == selection
    picked = selection.picking(items, [1], schema).without(selection.conditions[2])
    counts = [ds.filter(w).n_rows for w in (picked.sql, "items = 1 and (paid or noise > 0)")]
    assert counts[0] == counts[1] > 0


def test_it_opens_on_the_time_and_the_columns_that_tell_something(ds, flights):
    assert set(Explorer(ds.blocks).telling) == set(ds.columns) - {"order_id"}
    time, *others = Explorer(flights.blocks).telling
    assert (time, len(others)) == ("time_hour", 8)
    assert {"dep_delay", "distance", "carrier", "origin"} < set(others)
    assert not {"year", "tailnum", "air_time"} & set(others)


@pytest.mark.parametrize("statistic", ["count", "sum", "mean", "median", "std", "max"])
@pytest.mark.parametrize("where", ["noise > 0", "order_id < 400"])
def test_linked_charts_hold_duckdbs_values(ds, truth, statistic, where):
    explorer, amount = Explorer(ds.blocks), Expression.parse("amount", ds.blocks.schema.parsed)
    measure = COUNT if statistic == "count" else Measure(statistic, (amount,))
    last(explorer.looks(["region", "items"], "paid", measure))  # It fills the cache.
    found = last(explorer.looks(["region", "items"], where, measure))
    call = {"count": "count(*)", "std": "stddev(amount)"}.get(statistic, f"{statistic}(amount)")
    expected = truth(f"select {call} from data where {where} group by items order by items")
    value, low, high = (part[1:9] for part in found.cells[1].parts)
    assert found.reading.exact == (where == "order_id < 400")
    if found.reading.exact:
        np.testing.assert_allclose(value, expected.to_series())
    else:
        values = expected.to_series().to_numpy()
        assert ((low <= values) & (values <= high)).sum() >= 7
        assert np.isfinite(high - low).all()


def test_a_column_that_a_rule_computed_gets_its_range_and_its_intervals(ds, truth):
    rules = aq.Rules([{"do": "derive", "column": "size", "sql": "length(repeat('x', items))"}])
    blocks = ds.clean(rules).blocks
    measure = Measure("mean", (Expression.parse("size", blocks.schema.parsed),))
    found = last(Explorer(blocks).looks(["size"], "paid", measure))
    assert (
        found.total.low < truth("select avg(items) from data where paid").item() < found.total.high
    )
    assert found.total.high - found.total.low < 0.2
