"""Estimates from blocks, beside DuckDB's exact answer from the Parquet file."""

import duckdb

from benchmarks.harness import duration, faster, warm, within
from benchmarks.inputs import lineitem, sampled
from benchmarks.sql import retyped

GROUPED = """
    select l_shipmode, avg(l_extendedprice), median(l_extendedprice)
    from data where l_shipdate >= '1993-01-01' group by l_shipmode
"""
HARD = {
    "a mean to 0.001%": ("select avg(l_extendedprice) from data where l_quantity > 10", 1e-5),
    "a rare filter": ("select sum(l_extendedprice) from data where l_suppkey = 7", 0.01),
    "2,500 groups": ("select l_shipdate, avg(l_quantity) from data group by 1", 0.01),
    "mean and median of 7 groups to 0.2%": (GROUPED, 0.002),
    "a filtered distinct count": (
        "select count(distinct l_partkey) from data where l_tax = 0",
        0.01,
    ),
    "the first 5 of 30,000 groups": (
        "select l_suppkey, sum(l_quantity) s from data group by 1 order by s desc limit 5",
        0.01,
    ),
}


def exact(source, query, repeats):
    with duckdb.connect() as database:
        database.execute(f"set enable_progress_bar = false; create view data as from '{source}'")
        return warm(lambda: database.execute(query).fetchall(), repeats)


def speed():
    """A filtered mean and median for each group, to 1%, warm. No query text is asked twice."""
    days = (f"1993-{month:02}-{day:02}" for month in range(1, 13) for day in range(1, 29))
    for scale, aim in ((3, 15), (30, 100)):
        dataset = sampled(lineitem(scale))
        for key, groups in (("l_returnflag", 3), ("l_shipmode", 7)):
            first, ours, theirs = _race(dataset, lineitem(scale), key, days)
            work = f"mean and median of {groups} groups to 1%, {6 * scale}M rows"
            yield faster(work, ours, "DuckDB, exact", theirs, aim)
        yield within(f"first answer, {6 * scale}M rows", first, 0.1)


def _race(dataset, source, key, days):
    def first_answer():
        return next(
            dataset.estimate_steps(
                "mean", "l_extendedprice", where=f"l_shipdate >= '{next(days)}'", by=key
            )
        )

    def to_one_percent():
        return dataset.sql(
            GROUPED.replace("l_shipmode", key).replace("1993-01-01", next(days)), rel_error=0.01
        )

    theirs, ours = exact(source, GROUPED.replace("l_shipmode", key), 3), warm(to_one_percent)
    return warm(first_answer), ours, theirs


def worst_cases():
    """Requests that sampling cannot serve, on 18M rows. The allowance is 1.3x plus 50 ms."""
    dataset = sampled(lineitem())
    for name, (query, error) in HARD.items():
        theirs = exact(lineitem(), query, 3)
        ours = warm(
            lambda query=query, error=error: dataset.sql(retyped(query), rel_error=error), 3
        )
        yield within(name, ours, 1.3 * theirs + 0.05, f"DuckDB, exact: {duration(theirs)}")


BENCHMARKS = [speed, worst_cases]
