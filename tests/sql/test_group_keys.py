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
