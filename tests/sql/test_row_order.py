"""DuckDB runs a long IN list as a join, whose threads may hand the rows back in any order."""

import numpy as np
import polars as pl
import pytest

import aliquot as aq
from aliquot.sql import sandbox

LISTED = "word in ('a', 'b', 'c', 'd', 'e', 'f')"


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    return pl.DataFrame({"word": rng.choice([*"abcdefghijkl"], 20_000)}).with_columns(
        is_listed=pl.col("word") <= "f", x=(pl.col("word") <= "f") * 100 + pl.int_range(20_000) % 3
    )


@pytest.fixture(autouse=True)
def reversing(monkeypatch):
    select = sandbox.select

    def reversed_select(*arguments):
        table = select(*arguments)
        return table.take(np.arange(table.num_rows)[::-1])

    monkeypatch.setattr(sandbox, "select", reversed_select)


def test_a_derived_cell_stays_in_its_row(rows, tmp_path):
    rules = aq.Rules().add(do="derive", column="found", sql=LISTED)
    cleaned = aq.partition(rows, tmp_path).clean(rules).scan().collect()
    assert cleaned["found"].to_list() == cleaned["is_listed"].to_list()


def test_a_filter_keeps_the_rows_that_pass(rows, tmp_path):
    kept = aq.partition(rows, tmp_path).filter(LISTED).scan().collect()
    assert kept.sort("word", "x").equals(rows.filter("is_listed").sort("word", "x"))


@pytest.mark.parametrize("where", ["", f"where {LISTED} or x >= 0"])
def test_a_computed_key_stays_with_its_values(rows, tmp_path, where):
    ds = aq.partition(rows, tmp_path, block_rows=500)
    query = f"select {LISTED} as found, avg(x) as x from data {where} group by 1 order by 1"
    means = ds.sql(query, fraction=0.2, seed=0).to_frame()["x"]
    assert means.to_list() == pytest.approx([1, 101], abs=0.2)


def test_an_aggregate_is_no_selection(rows, tmp_path):
    with pytest.raises(aq.AliquotError, match="An aggregate cannot stand"):
        aq.partition(rows, tmp_path).contrast("sum(x) > 1")
