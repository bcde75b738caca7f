"""The core operations on generated tables: each table's ratio, their geometric mean, and the worst.

The code was tuned on the seeds below 100. BENCH_SEED is the first of those that are reported.
"""

import os
from statistics import geometric_mean

import duckdb
import numpy as np
import polars as pl

from benchmarks import opening, shuffle, sparse, split, store
from benchmarks.harness import Line, faster, no_slower, race, scratch, warm
from benchmarks.tables import Shape

FIRST = int(os.environ.get("BENCH_SEED", 100))
SEEDS = range(FIRST, FIRST + int(os.environ.get("BENCH_TABLES", 8)))


def _summary(lines, mean_aim, worst_aim):
    """A table of runs as `lines`, and after them how all compare with the peer."""
    ratios = []
    for line in lines:
        ratios.append(line.ratio)
        yield line
    is_time = worst_aim > mean_aim
    for work, value, aim in (
        ("**geometric mean**", geometric_mean(ratios), mean_aim),
        ("**worst table**", max(ratios) if is_time else min(ratios), worst_aim),
    ):
        if is_time:
            yield Line(work, "", "", f"{value:.3g}x the time", f"at most {aim:g}x", value <= aim)
        else:
            yield Line(work, "", "", f"{value:.3g}x as fast", f"{aim:g}x", value >= aim)


def _raced(shapes, ours, peer, theirs, *options):
    for shape in shapes:
        source = shape.parquet()
        slow, fast = race((theirs, source), (ours, source, *options))
        yield faster(f"{shape.seed}: {shape}", fast, peer, slow)


def opens():
    runs = _raced(
        map(Shape.draw, SEEDS), opening.first_profile, "`SUMMARIZE`", shuffle.duckdb_summarize
    )
    return _summary(runs, 4, 2.5)


def shuffles():
    ours, theirs = shuffle.aliquot_shuffle, shuffle.duckdb_shuffle
    return _summary(_raced(map(Shape.draw, SEEDS), ours, "DuckDB", theirs, "2GB"), 2, 1.5)


def splits():
    runs = _raced(map(Shape.draw, SEEDS), split.aliquot_split, "DuckDB", split.duckdb_split, {})
    return _summary(runs, 1.7, 1.3)


def duckdb_copy(folder, source):
    with duckdb.connect() as database:
        database.execute("set enable_progress_bar = false")
        database.execute(f"copy (from '{source}') to '{folder}/out.parquet'")


def polars_copy(folder, source):
    pl.scan_parquet(source).sink_parquet(folder / "out.parquet", compression="snappy")


def copies():
    """The floor under a shuffle or a split, which read and write the same cells."""
    for shape in map(Shape.draw, SEEDS):
        by_duckdb, by_polars = race((duckdb_copy, shape.parquet()), (polars_copy, shape.parquet()))
        yield Line(f"{shape.seed}: a plain copy", "", f"DuckDB: {by_duckdb}; Polars: {by_polars}")


def conversions():
    shares = 1 - np.geomspace(0.5, 0.001, len(SEEDS))
    shapes = map(Shape.sparse, SEEDS, shares.tolist())
    return _summary(_raced(shapes, sparse.streamed, "pandas", sparse.through_pandas), 3, 2)


def _merged_read(shape):
    """The commits are those of `store.reads`, with the table's columns as the features."""
    data = store.streams(pl.concat(shape.frames()))
    with scratch() as folder:
        samples = store.filled(folder, 1, data)
        samples.scan().collect().write_parquet(folder / "plain", compression="uncompressed")
        os.sync()
        plain = warm(lambda: pl.read_parquet(folder / "plain"), 3)
        ours = warm(lambda: samples.scan().collect(), 3)
    return no_slower(f"{shape.seed}: {shape}", ours, "plain Parquet", plain)


def merged_reads():
    return _summary((_merged_read(Shape.draw(seed, 2 * 10**8)) for seed in SEEDS), 6, 10)


BENCHMARKS = [opens, shuffles, splits, copies, conversions, merged_reads]
