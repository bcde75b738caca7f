"""The shuffle, the profile and random rows, beside DuckDB."""

from dataclasses import replace

import duckdb
import polars as pl
import pyarrow.parquet as pq

from aliquot import partition
from aliquot.engine.formatting import format_bytes
from benchmarks.harness import (
    Line,
    cold,
    disk_bytes,
    duration,
    faster,
    race,
    ratio,
    warm,
)
from benchmarks.inputs import blocks, lineitem, synthetic


def duckdb_shuffle(folder, source):
    settings = {"memory_limit": "2GB", "temp_directory": str(folder / "spill")}
    with duckdb.connect(config=settings) as database:
        database.execute("set enable_progress_bar = false")
        database.execute(f"copy (from '{source}' order by random()) to '{folder}/out.parquet'")
    return disk_bytes(folder)


def aliquot_shuffle(folder, source, memory):
    partition(source, folder / "out", memory=memory)
    return disk_bytes(folder)


def duckdb_summarize(folder, source):
    with duckdb.connect() as database:
        database.execute("set enable_progress_bar = false")
        database.execute(f"summarize from '{source}'").fetchall()


def speed():
    """Both have a limit of 2 GB."""
    for name, source in {
        "lineitem from Parquet": lineitem(),
        "lineitem from CSV": lineitem(kind="csv"),
        "2M × 100 floats": synthetic("numeric", 2_000_000),
    }.items():
        theirs, ours = race((duckdb_shuffle, source), (aliquot_shuffle, source, "2GB"))
        line = faster(f"shuffle {name}", ours, "DuckDB `ORDER BY random()`", theirs, aim=2)
        yield replace(line, outcome=f"{line.outcome}, {ratio(ours.result, theirs.result)} the disk")


def beyond_memory():
    """lineitem at ten times its size, which in Arrow is above 24 GB. The budget is 1 GB."""
    head = pl.read_parquet(lineitem(), n_rows=10**6).to_arrow(compat_level=pl.CompatLevel.oldest())
    for scale in (3, 30):
        size = pq.read_metadata(lineitem(scale)).num_rows * head.nbytes / head.num_rows
        run = cold(aliquot_shuffle, lineitem(scale), "1GB")
        work = f"shuffle {6 * scale}M rows, {format_bytes(size)} in Arrow"
        pace = f"{duration(run.seconds / size * 1e9)} a GB"
        yield Line(work, run, "", pace, "1.5 GB", run.peak_bytes <= 1.5e9)


def profile():
    source = lineitem()
    dataset, peer = blocks(source), "DuckDB `SUMMARIZE`"
    summarize = cold(duckdb_summarize, source)
    yield faster("profile from blocks", warm(dataset.profile), peer, summarize.seconds, aim=30)
    yield Line("the same on 180M rows", warm(blocks(lineitem(30)).profile))
    reservoir = f"from '{source}' using sample reservoir(100000 rows)"
    theirs = warm(lambda: duckdb.sql(reservoir).pl(), 3)
    yield faster("100,000 random rows", warm(dataset.sample), "DuckDB's reservoir", theirs, aim=2)


BENCHMARKS = [speed, beyond_memory, profile]
