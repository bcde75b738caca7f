"""Groups are told apart as DuckDB's GROUP BY does."""

import duckdb
import numpy as np
import polars as pl
import pytest

from aliquot.sql import group_keys

VALUES = {
    "floats": [0.0, -0.0, np.nan, -np.nan, None, 1.5],
    "text": ["", "a", None, "a", "b", ""],
    "lists": [[], None, [None], [1], [1], [1, 2]],
    "booleans": [True, False, None, True, False, None],
}


@pytest.mark.parametrize("kind", VALUES)
def test_frames_share_their_numbers(kind):
    rng = np.random.default_rng(0)
    keys = pl.DataFrame({"a": VALUES[kind]})[rng.integers(6, size=60)]
    keys = keys.with_columns(b=rng.integers(3, size=60))
    distinct, numbers = group_keys.united([keys.clear(), keys[:7], keys[7:]])
    assert distinct.height == len(duckdb.from_arrow(keys.to_arrow()).distinct())
    assert distinct[np.concatenate(numbers)].equals(keys)
    expected = np.maximum(np.concatenate(numbers) - 2, -1)
    assert (group_keys.places(keys, distinct[2:]) == expected).all()


@pytest.mark.parametrize("key", ["date_part('day', stop - start)", "hour(wait)", "day(to_days(n))"])
def test_an_interval_has_more_days_than_a_month(shuffled, key):
    days = np.append(np.arange(199_999) % 31, 500)
    rows = pl.DataFrame({"n": days, "x": np.random.default_rng(0).normal(100, 2, len(days))})
    rows = rows.with_columns(start=pl.datetime(2020, 1, 1), wait=pl.duration(hours="n"))
    ds = shuffled(rows.with_columns(stop=pl.col("start") + pl.duration(days="n")))
    query = f"select {key} k, avg(x) from data group by 1 order by k desc limit 1"
    assert ds.sql(query).to_frame()["k"].item() == 500
    hours = ds.sql("select hour(start + interval (n) hour), avg(x) from data group by 1")
    assert (hours.exact, hours.unseen_rows) == (False, 0)
