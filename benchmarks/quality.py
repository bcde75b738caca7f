"""Quality and cleaning on a synthetic table of meter readings, with planted dirt."""

import os
import time

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq

import aliquot as aq
from aliquot.cleaning import fitting
from aliquot.cleaning.quality import CLASSES
from benchmarks.harness import WORK, Line, faster, no_slower, race, warm, within
from benchmarks.inputs import blocks

ROWS, BLOCK_ROWS, FRACTION = 10_000_000, 7000, 0.015
RUNS = int(os.environ.get("QUALITY_RUNS", 60))
READINGS = [f"q{quarter:02}" for quarter in range(96)]
RULES = [
    {"do": "mark_missing", "columns": READINGS, "values": [-999]},
    {"do": "check", "columns": READINGS, "min": 0, "max": 20, "on_fail": "blank"},
    {"do": "filter", "where": "meter >= 0"},
]


def meters():
    """A row for each meter and day, with a reading for each quarter of an hour.

    Of the readings 2% are missing, 1% are -999, 0.5% are negative and 0.1% are a thousand times too
    large. 0.2% of the rows have no valid meter.
    """
    path = WORK / f"meters-{ROWS}.parquet"
    if not path.exists():
        with pq.ParquetWriter(
            draft := path.with_suffix(".part"), _days(0).schema, use_dictionary=False
        ) as writer:
            for day in range(100):
                writer.write_table(_days(day))
        draft.rename(path)
    return path


def _days(day):
    rng, count = np.random.default_rng(day), ROWS // 100
    level = np.random.default_rng(0).lognormal(0, 0.35, count).astype(np.float32) * (1 + day / 200)
    columns = {
        "meter": np.where(rng.random(count) < 0.002, -1, np.arange(count)),
        "day": np.full(count, day),
    }
    for quarter, name in enumerate(READINGS):
        usage = (
            level
            * rng.standard_gamma(4, count, np.float32)
            * np.float32(0.2 + 0.1 * np.sin(quarter / 15))
        )
        fate = rng.random(count, np.float32)
        dirty = np.select(
            [fate < 0.02, fate < 0.03, fate < 0.035, fate < 0.036],
            [np.nan, -999, -usage, 1000 * usage],
            usage,
        )
        columns[name] = pl.Series(dirty.astype(np.float32), nan_to_null=True)
    return pl.DataFrame(columns).to_arrow()


def dataset():
    return blocks(meters(), block_rows=BLOCK_ROWS)


def coverage():
    """From 1.5% of the blocks. The width is beside 3.92 standard deviations of the estimates."""
    dirty = dataset()
    checks = aq.Rules([{"do": "check", "columns": READINGS, "min": 0}])
    truth = dirty.quality(checks, fraction=1).shares.value
    runs = [dirty.quality(checks, fraction=FRACTION, seed=seed).shares for seed in range(RUNS)]
    for position, kind in enumerate(CLASSES):
        bands = np.array([[part[2:, position] for part in run.parts] for run in runs])
        yield _line(f"share {kind}, 96 columns", bands, truth[2:, position])

    cleaned = dirty.clean(aq.Rules(RULES))
    for function in ("avg({0})", "stddev({0})", "median({0})", "corr({0}, q95)"):
        query = f"select {', '.join(function.format(name) for name in READINGS[::16])} from data"
        truth = np.array(cleaned.sql(query, fraction=1).to_frame().row(0)[::3])
        rows = [
            cleaned.sql(query, fraction=FRACTION, seed=seed).to_frame().row(0)
            for seed in range(RUNS)
        ]
        bands = np.array(rows).reshape(RUNS, -1, 3).transpose(0, 2, 1)
        yield _line(f"cleaned {function.partition('(')[0]}, 6 columns", bands, truth)


def _line(name, bands, truth):
    value, low, high = bands.transpose(1, 0, 2)
    is_exact = (low == high).all()
    widths = np.median(high - low, axis=0) / (3.92 * np.maximum(value.std(axis=0), 1e-300))
    covered, width = ((low <= truth + 1e-12) & (truth - 1e-12 <= high)).mean(), np.median(widths)
    outcome = "exact" if is_exact else f"{width:.2f}x as wide as a random sample's"
    is_met = covered >= 0.93 and (is_exact or width <= 2)
    return Line(
        f"{name}, from 1.5%", f"{covered:.1%} covered", "", outcome, "93%, at most 2x", is_met
    )


def speed():
    """The quality estimate beside the same counts in DuckDB, and the wait after editing a rule."""
    dirty = dataset()
    fitting._remembered.clear()
    start = time.perf_counter()
    fences = dirty.quality(fraction=FRACTION).fences
    first = time.perf_counter() - start
    outlying = {
        name: " or ".join(
            [
                f"{name} not between {max(f.low, -1e30)} and {min(f.high, 1e30)}",
                *(f"{name} = {s}" for s in f.spikes),
            ]
        )
        for name, f in fences.items()
    }
    counts = [f"count({n}), count_if(isinf({n})), count_if({test})" for n, test in outlying.items()]
    valid = " and ".join(f"not ({test})" for test in outlying.values())
    query = f"select {', '.join(counts)}, count_if({valid}) from '{meters()}'"
    duckdb.execute("set enable_progress_bar = false")
    theirs = warm(lambda: duckdb.execute(query).fetchall(), 1)
    ours = warm(lambda: dirty.quality(fraction=FRACTION).to_frame())
    yield faster("quality of 10M × 98 from 1.5%", ours, "DuckDB, exact", theirs, aim=20)
    yield faster("the same with fitting the outlier bounds", first, "DuckDB, exact", theirs, aim=20)
    limits = iter(range(21, 99))

    def edit():
        effect = dirty.clean(
            aq.Rules([RULES[0], {**RULES[1], "max": next(limits)}, RULES[2]])
        ).effect()
        return effect.statistics("q00"), effect.distribution("q00")

    yield within("editing a rule on 96 columns, to its effect", warm(edit), 0.5)


def by_hand(folder):
    readings = pl.col(READINGS)
    rows = pl.scan_parquet(meters()).with_columns(pl.when(readings != -999).then(readings))
    rows = rows.with_columns(pl.when(readings.is_between(0, 20)).then(readings)).filter(
        pl.col("meter") >= 0
    )
    rows.sink_parquet(folder / "out.parquet")


def by_rules(folder):
    dataset().clean(aq.Rules(RULES)).write(folder / "out.parquet")


def applying():
    """Writing the whole cleaned table. Only Aliquot counts per rule and keeps the dropped rows."""
    dataset()
    theirs, ours = race((by_hand,), (by_rules,))
    yield no_slower("writing the whole cleaned table", ours, "streaming Polars", theirs, aim=1.2)


BENCHMARKS = [coverage, speed, applying]
