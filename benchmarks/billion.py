"""A billion narrow rows: the pass, Explore and SQL, each with its peak memory, beside DuckDB."""

import os

import duckdb
import numpy as np
import polars as pl

from aliquot.engine.formatting import format_bytes
from aliquot.exploring.explorer import Explorer
from benchmarks.explore import duckdb_charts, key_in_sql
from benchmarks.harness import WORK, Line, Timing, cold, disk_bytes, faster, scratch, warm
from benchmarks.opening import first_profile, opened
from benchmarks.shuffle import duckdb_summarize

FILES, FILE_ROWS = int(os.environ.get("BENCH_FILES", 100)), 10**7
DUCKDB_MEMORY = "16 GB"
QUERIES = {
    "a grouped mean and median": "select payment, avg(fare), median(fare) from data group by 1",
    "a filtered sum by month": """select date_trunc('month', day) as month, sum(fare)
        from data where zone < 50 group by 1""",
}


def rides():
    """A file for each week, with a date, a zone, a way to pay and a fare."""
    path = WORK / f"rides-{FILES}"
    if not path.exists():
        with scratch() as folder:
            for week in range(FILES):
                rng = np.random.default_rng(week)
                pl.select(
                    day=(19_000 + 7 * week + pl.int_range(FILE_ROWS) * 7 // FILE_ROWS).cast(
                        pl.Date
                    ),
                    zone=pl.Series(265 ** rng.random(FILE_ROWS)).cast(pl.Int16),
                    payment=pl.Series(["card", "cash", "app"])[rng.binomial(2, 0.25, FILE_ROWS)],
                    fare=pl.Series(rng.lognormal(2.5 + week / 500, 0.6, FILE_ROWS).round(1)),
                ).write_parquet(folder / "rides" / f"{week:03}.parquet", mkdir=True)
            (folder / "rides").rename(path)
    return path


def _brushes():
    return (f"zone between {n} and {n + 40}" for n in range(1, 100))


def _explore(_, home):
    """The seconds of a new selection's first look and of its sharpest, and the charts' bins."""
    explorer, brushes = Explorer(opened(home, rides()).blocks), _brushes()
    names = explorer.blocks.schema.names
    first = warm(lambda: next(explorer.looks(names, next(brushes))))
    sharpest = warm(lambda: list(explorer.looks(names, next(brushes))))
    return first, sharpest, list(map(key_in_sql, explorer.bins(names)))


def _sql(_, home, text):
    dataset = opened(home, rides())
    return warm(lambda: dataset.sql(text, rel_error=0.01), 3)


def _duckdb_sql(_, text):
    with duckdb.connect(config={"memory_limit": DUCKDB_MEMORY}) as database:
        database.execute("set enable_progress_bar = false")
        database.execute(f"create view data as from '{rides()}/*.parquet'")
        database.sql(text).fetchall()


def _open(_, home):
    first_profile(home, rides())


def _queries(home):
    for name, text in QUERIES.items():
        run = cold(_sql, home, text)
        work, ours = f"{name}, within 1%", Timing(run.result, run.peak_bytes, None)
        try:
            yield faster(work, ours, "DuckDB, exact", cold(_duckdb_sql, text))
        except duckdb.OutOfMemoryException:
            yield Line(work, ours, f"DuckDB, exact: does not fit in {DUCKDB_MEMORY}")


def speed():
    files, rows = f"{rides()}/*.parquet", f"{FILES * FILE_ROWS:,} rows"
    with scratch() as home:
        ours, theirs = cold(_open, home), cold(duckdb_summarize, files)
        yield faster(f"open and first profile, {rows}", ours, "DuckDB `SUMMARIZE`", theirs)
        sizes = format_bytes(disk_bytes(home)), f"the table: {format_bytes(disk_bytes(rides()))}"
        yield Line("its sample on the disk", *sizes)

        run = cold(_explore, home)
        first, sharpest, keys = run.result
        exact = duckdb_charts(files, keys, "count(*)", _brushes(), repeats=1)
        for look, seconds in {"first look": first, "sharpest": sharpest}.items():
            ours = Timing(seconds, run.peak_bytes, None)
            yield faster(f"4 charts of a new selection: {look}", ours, "DuckDB, exact", exact)

        yield from _queries(home)


BENCHMARKS = [speed]
