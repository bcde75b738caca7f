"""A contrast names the columns that differ, and none for rows picked at random."""

import numpy as np
import polars as pl
import pytest
from scipy import stats


def test_it_names_just_the_columns_that_differ_with_their_distances(ds, orders):
    frame = ds.contrast("region = 'south'").to_frame()
    assert sorted(frame["column"]) == ["amount", "paid"]
    assert frame["distance"].is_sorted(descending=True)
    south, rest = (orders.filter((pl.col("region") == "south") == side) for side in (True, False))
    truths = {
        "amount": stats.ks_2samp(south["amount"].drop_nulls(), rest["amount"].drop_nulls())[0],
        "paid": rest["paid"].mean() - south["paid"].mean(),
    }
    for column, _, low, high, _ in frame.iter_rows():
        assert low < truths[column] < high


def test_it_says_how_they_differ(ds):
    text = repr(ds.contrast("region = 'south'"))
    assert "false: ≈ 4" in text or "false: ≈ 39" in text
    assert "median ≈" in text


@pytest.mark.parametrize("share", [2, 300])
def test_a_random_selection_differs_in_none_of_many_columns(shuffled, share):
    rng = np.random.default_rng(0)
    columns = {f"x{i}": rng.lognormal(size=3000) for i in range(40)}
    columns |= {f"c{i}": rng.zipf(2, 3000).astype(str) for i in range(20)}
    dataset = shuffled(pl.DataFrame(columns | {"id": range(3000)}))
    for seed in range(3):
        assert dataset.contrast(f"hash(id + {seed * 3000}) % {share} = 0").columns == []


def test_a_few_rows_are_found_in_the_source(ds, truth):
    found = ds.contrast("amount > 500")
    assert found.selected_rows.exact
    assert found.selected_rows.value == truth("select count(*) from data where amount > 500").item()
    assert found.columns[0] == "region"


@pytest.mark.parametrize(("where", "words"), [("items > 99", "No row"), ("true", "Every row")])
def test_with_one_side_there_is_nothing_to_compare(ds, where, words):
    found = ds.contrast(where)
    assert found.to_frame().is_empty()
    assert repr(found).startswith(words)
