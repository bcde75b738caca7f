"""The shuffle, the profile and random rows, beside DuckDB."""

import duckdb

from aliquot import partition
from aliquot.units import format_bytes
from benchmarks.harness import cold, disk_bytes, duration, race, ratio, warm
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


def aliquot_first_profile(folder, source):
    partition(source, folder / "out").profile()


def speed():
    """Shuffling with a 2 GB limit: time and peak memory."""
    for name, source in {
        "lineitem, Parquet": lineitem(),
        "lineitem, CSV": lineitem(kind="csv"),
        "2M x 100 floats": synthetic("numeric", 2_000_000),
    }.items():
        theirs, ours = race((duckdb_shuffle, source), (aliquot_shuffle, source, "2GB"))
        yield {
            "Table": name,
            "DuckDB": theirs,
            "Aliquot": ours,
            "Faster by": ratio(theirs.seconds, ours.seconds),
            "Disk, of DuckDB's": ratio(ours.result, theirs.result),
        }


def scaling():
    """Shuffling lineitem with the default budget of 1 GB, one run each."""
    for scale in (3, 30):
        run = cold(aliquot_shuffle, lineitem(scale), "1GB")
        yield {
            "Rows": f"{6 * scale}M",
            "Time, peak memory": run,
            "For a million rows": duration(run.seconds / (6 * scale)),
            "Blocks on disk": format_bytes(run.result),
        }


def profile():
    """Profiling lineitem and drawing 100,000 random rows from it."""
    source = lineitem()
    dataset = blocks(source)
    summarize, first = race((duckdb_summarize, source), (aliquot_first_profile, source))
    reservoir = f"from '{source}' using sample reservoir(100000 rows)"
    for work, theirs, ours in [
        ("Shuffle and first profile; `SUMMARIZE`", summarize.seconds, first.seconds),
        ("Profile from blocks; `SUMMARIZE`", summarize.seconds, warm(dataset.profile)),
        (
            "100,000 random rows; reservoir sample",
            warm(lambda: duckdb.sql(reservoir).pl(), 3),
            warm(dataset.sample),
        ),
    ]:
        yield {
            "Work": work,
            "DuckDB": duration(theirs),
            "Aliquot": duration(ours),
            "Faster by": ratio(theirs, ours),
        }


def profile_scaling():
    """A warm profile of lineitem from its blocks."""
    for scale in (3, 30):
        yield {"Rows": f"{6 * scale}M", "Time": duration(warm(blocks(lineitem(scale)).profile))}


TABLES = [speed, scaling, profile, profile_scaling]
