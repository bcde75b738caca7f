"""The one pass and its refresh, beside DuckDB and the full shuffle. The budget is 1 GB."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import binom

import aliquot as aq
from aliquot.api import tables
from aliquot.engine.formatting import format_bytes
from benchmarks.harness import (
    WORK,
    Line,
    cold,
    disk_bytes,
    duration,
    faster,
    no_slower,
    race,
    scratch,
    within,
)
from benchmarks.inputs import lineitem, synthetic
from benchmarks.shuffle import aliquot_shuffle, duckdb_summarize

RUNS = int(os.environ.get("COVERAGE_RUNS", 200))


def opened(folder, source):
    os.environ["ALIQUOT_HOME"] = str(folder)
    return tables.open(source)


def first_profile(folder, source):
    opened(folder, source).profile()


def reviews(rows=7_500_000):
    """A narrow table that is mostly text: free text, 5,000 names, and an identifier."""
    path = WORK / f"reviews-{rows}.parquet"
    if not path.exists():
        rng = np.random.default_rng(0)
        letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
        words = pl.Series(
            ["".join(rng.choice(letters, rng.integers(3, 10))) for _ in range(20_000)]
        )

        def some(count, among):
            drawn = (pl.lit(words[rng.zipf(1.3, rows) % among]) for _ in range(count))
            return pl.concat_str(drawn, separator=" ")

        pl.select(
            id=pl.Series(rng.integers(10**15, size=rows)).cast(pl.String) + "r",
            shop=some(1, 5000),
            title=some(3, 20_000),
            text=some(10, 20_000),
            stars=pl.Series(rng.integers(1, 6, rows)),
            price=pl.Series(rng.lognormal(3, 1, rows).round(2)),
        ).write_parquet(path)
    return path


def speed():
    for name, (source, aim) in {
        "lineitem as Parquet": (lineitem(), 4),
        "lineitem as CSV": (lineitem(kind="csv"), 3),
        "7.5M × 6, mostly text": (reviews(), 3),
        "2M × 100 floats": (synthetic("numeric", 2_000_000), 3),
    }.items():
        theirs, ours = race((duckdb_summarize, source), (first_profile, source))
        yield faster(f"open and first profile, {name}", ours, "DuckDB `SUMMARIZE`", theirs, aim)


def most_disk(folder, source):
    """Of the pass, looked at ten times a second."""
    most, done = [0], threading.Event()

    def watch():
        while not done.wait(0.1):
            with suppress(OSError):
                most.append(disk_bytes(folder))

    threading.Thread(target=watch).start()
    opened(folder, source)
    done.set()
    return max(*most, disk_bytes(folder))


def scale():
    small, large = (cold(most_disk, lineitem(scale)) for scale in (3, 30))
    shuffled = cold(aliquot_shuffle, lineitem(30), "1GB")
    yield faster("the pass over 180M rows", large, "the full shuffle", shuffled, aim=3)
    yield no_slower("the same", large.seconds, "18M rows", small, aim=10)
    yield Line(
        "its disk, spill included", format_bytes(large.result), "", "", "1 GB", large.result < 1e9
    )


def in_files(scale, count):
    folder = WORK / f"lineitem-{scale}-in-{count}"
    if not folder.exists():
        with scratch() as made:
            tool = Path(sys.executable).with_name("tpchgen-cli")
            options = [
                f"-s{scale}",
                "--tables=lineitem",
                f"--parts={count}",
                f"--output-dir={made}",
            ]
            subprocess.run([tool, "parquet", *options], check=True)
            (made / "lineitem").rename(folder)
    return sorted(folder.iterdir())


def first_and_again(folder, files, added):
    """The seconds of the first pass, and of opening the table again with some files added."""
    (table := folder / "table").mkdir()
    times = []
    for some in (files[: len(files) - added], files[len(files) - added :]):
        for file in some:
            (table / file.name).symlink_to(file)
        start = time.perf_counter()
        opened(folder, table)
        times.append(time.perf_counter() - start)
    return times


def refresh():
    first, again = cold(first_and_again, in_files(3, 1000), 0).result
    yield within("open again, 1,000 files", again, 0.3, f"the first pass: {duration(first)}")
    for scale in (3, 30):
        first, again = cold(first_and_again, in_files(scale, 101), 1).result
        work = f"one file added to 100, {6 * scale}M rows"
        yield no_slower(work, again, "the first pass", first, aim=0.1)


def _month(rng, rows=20_000):
    fare, kind = rng.lognormal(3, 1, rows).round(2), rng.choice(["bus", "cab", "tram"], rows)
    return pl.DataFrame({"fare": fare, "kind": kind, "zone": rng.integers(0, 5000, rows)})


CHANGES = {
    "shifted values": lambda rows: rows.with_columns(pl.col("fare") * 5 + 100),
    "a new category": lambda rows: rows.with_columns(kind=pl.lit("ferry"), fare=pl.col("fare") * 2),
    "a new column": lambda rows: rows.with_columns(tip=pl.col("fare") / 5),
    "a new extreme": lambda rows: rows.with_columns(pl.col("fare").shift(3, fill_value=1e7)),
    "a cell that changes a type": lambda rows: rows.with_columns(
        pl.col("zone").shift(fill_value=0.5)
    ),
}


def _hits_after_refresh(folder, seed, change):
    rng, table = np.random.default_rng(seed), folder / str(seed)
    table.mkdir()
    months = [_month(rng), _month(rng), _month(rng), change(_month(rng))]
    for number, rows in enumerate(months[:3]):
        rows.write_parquet(table / f"{number}.parquet")
    dataset = aq.partition(table, folder / f"{seed}.aq", keep=6000, block_rows=1000, seed=seed)
    (table / "0.parquet").unlink()
    months[3].write_parquet(table / "3.parquet")
    dataset = dataset.refresh()
    rows = pl.concat(months[1:], how="diagonal_relaxed").filter(pl.col("zone") < 2500)
    name = "tip" if "tip" in rows.columns else "fare"
    for statistic in ("mean", "sum", "median", "count"):
        found = dataset.estimate(statistic, name, where="zone < 2500", fraction=0.05)
        yield found.low <= getattr(rows[name], statistic)() <= found.high
    found = dataset.estimate("mean", name, where="zone < 2500", by="kind", fraction=0.05)
    truths = dict(rows.group_by("kind").agg(pl.col(name).mean()).rows())
    yield from (low <= truths[kind] <= high for kind, _, low, high in found.to_frame().rows())


def coverage():
    """One of three files is replaced. Each run has a new table and a new sample."""
    for name, change in CHANGES.items():
        with scratch() as folder:
            hits = np.array([list(_hits_after_refresh(folder, s, change)) for s in range(RUNS)])
        worst = hits.sum(axis=0).min()
        outcome, is_met = f"worst {worst / RUNS:.1%}", binom.cdf(worst, RUNS, 0.94) > 0.005
        yield Line(f"after a refresh with {name}", f"{hits.mean():.1%}", "", outcome, "94%", is_met)


def small_groups():
    """A mean by 100 groups of 10,000 rows, of which the first is at a tenth of the others' scale."""
    rng, rows = np.random.default_rng(0), 10**6
    g = np.arange(rows) % 100
    shapes = {
        "normal": rng.normal(50, 10, rows),
        "lognormal": rng.lognormal(3, 1, rows),
        "exponential": rng.exponential(20, rows),
    }
    table = pl.DataFrame({name: x * np.where(g, 1, 0.1) for name, x in shapes.items()} | {"g": g})
    with scratch() as folder:
        dataset = aq.partition(table, folder / "x.aq")
        for name in shapes:
            truth = table.group_by("g").agg(mean=pl.mean(name), std=pl.std(name)).sort("g")
            mean = truth["mean"].to_numpy()
            for fraction in (0.01, 0.05):
                runs = (
                    dataset.estimate("mean", name, by="g", fraction=fraction, seed=s)
                    for s in range(RUNS)
                )
                low, high = np.array([run.to_frame()["low", "high"] for run in runs]).transpose(
                    2, 0, 1
                )
                textbook = 2 * 1.96 * truth["std"].to_numpy() * np.sqrt((1 / fraction - 1) / 10**4)
                times, covered = (
                    (high - low).mean(axis=0) / textbook,
                    (low <= mean) & (mean <= high),
                )
                work = f"a group's mean, {name}, {fraction * 10**4:.0f} rows read of each"
                outcome = f"the small group {times[0]:.2f}x; covers {covered.mean():.1%}"
                width = f"{np.median(times):.2f}x the textbook's width"
                yield Line(work, width, "", outcome, "1.5x", max(times[0], np.median(times)) <= 1.5)


BENCHMARKS = [speed, scale, refresh, coverage, small_groups]
