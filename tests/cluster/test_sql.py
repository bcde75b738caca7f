"""Exact answers whose statistics merge are spread over a cluster's workers."""

import polars as pl
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.engine.executor import Executor
from aliquot.sql import exact


def test_an_exact_answer_is_merged_from_the_workers_parts(table, dask, tmp_path, monkeypatch):
    dataset = aq.partition(table, tmp_path / "t.aq")
    monkeypatch.setattr(exact, "_TASK_ROWS", 50_000)
    monkeypatch.delattr(Executor, "call")
    query = """select city, count(x) n, sum(id) total, avg(x) mean, stddev(x) std, corr(x, y) r
        from data group by 1"""
    found = dataset.sql(query, fraction=1, scheduler=dask.address).to_frame()
    truth = table.group_by("city").agg(
        n=pl.count("x"), total=pl.sum("id"), mean=pl.mean("x"), std=pl.std("x"), r=pl.corr("x", "y")
    )
    assert_frame_equal(found[truth.columns], truth.sort("city"), check_dtypes=False, rel_tol=1e-9)


def test_a_join_is_estimated_and_run_exactly_on_the_workers(table, dask, tmp_path):
    dataset = aq.partition(table, tmp_path / "t.aq")
    cities = (
        table.select("city").unique().with_columns(size=pl.col("city").cast(str).str.len_chars())
    )
    query = "select size, round(avg(y), 3) as y from data join cities using (city) group by 1"
    for fraction in (0.1, 1):
        here, there = (
            dataset.sql(query, tables={"cities": cities}, fraction=fraction, scheduler=scheduler)
            for scheduler in (None, dask.address)
        )
        assert there.exact == (fraction == 1)
        assert_frame_equal(here.to_frame(), there.to_frame())
