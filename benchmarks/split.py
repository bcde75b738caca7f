"""Splitting lineitem from file to files, beside pandas with scikit-learn and DuckDB."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.model_selection import GroupShuffleSplit, train_test_split

from aliquot import demo, scan, split
from aliquot.units import format_bytes
from benchmarks.harness import cold, disk_bytes, duration, race, ratio, scratch
from benchmarks.inputs import blocks, lineitem

KINDS = {
    "Plain": {},
    "Stratified by `l_returnflag`": {"stratify": "l_returnflag"},
    "Grouped by `l_orderkey`": {"group": "l_orderkey"},
    "Both": {"stratify": "l_returnflag", "group": "l_orderkey"},
    "By `l_shipdate`": {"time": "l_shipdate"},
}
SEEDS = 20


def pandas_split(folder, source):
    # By default pandas makes a Python object of every decimal, and takes minutes. Arrow's types
    # avoid that, but it cannot take rows from string views.
    schema = pa.schema(
        field.with_type(pa.large_string()) if field.type == pa.string_view() else field
        for field in pq.read_schema(source)
    )
    table = pd.read_parquet(source, dtype_backend="pyarrow", schema=schema)
    train, test = train_test_split(table, test_size=0.2, random_state=0)
    train.to_parquet(folder / "train.parquet", index=False)
    test.to_parquet(folder / "test.parquet", index=False)
    return disk_bytes(folder)


def duckdb_split(folder, source):
    coin = "case when random() < 0.8 then 'train' else 'test' end as part"
    with duckdb.connect() as database:
        database.execute("set enable_progress_bar = false")
        database.execute(
            f"copy (select *, {coin} from '{source}') to '{folder}/out' "
            "(format parquet, partition_by part)"
        )
    return disk_bytes(folder)


def aliquot_split(folder, source, options):
    split(source, folder / "out", **options)
    return disk_bytes(folder)


def aliquot_report(folder, parts):
    parts.check()


def speed():
    """An 80/20 split of lineitem, Parquet to Parquet: time and peak memory."""
    source = lineitem()
    runs = race((aliquot_split, source, {}), (duckdb_split, source), (pandas_split, source))
    tools = ("Aliquot, exact", "DuckDB, a coin for each row", "pandas and `train_test_split`")
    for tool, run in zip(tools, runs, strict=True):
        yield {
            "Tool": tool,
            "Time, peak memory": run,
            "Of Aliquot's time": ratio(run.seconds, runs[0].seconds),
            "Output": format_bytes(run.result),
        }


def kinds():
    """Each kind of split of lineitem, which has 4.5 million orders."""
    source = lineitem()
    runs = race(*((aliquot_split, source, options) for options in KINDS.values()))
    for kind, run in zip(KINDS, runs, strict=True):
        yield {
            "Kind": kind,
            "Time, peak memory": run,
            "Of the plain one's time": ratio(run.seconds, runs[0].seconds),
        }


def by_blocks():
    """Splitting lineitem's dataset by whole blocks."""
    (run,) = race((aliquot_split, blocks(lineitem()).path, {"blocks": True}))
    yield {"Time": duration(run.seconds)}


def report():
    """The report on a stratified and grouped split of lineitem."""
    with scratch() as folder:
        (run,) = race((aliquot_report, split(lineitem(), folder / "out", **KINDS["Both"])))
    yield {"Time, peak memory": run}


def scaling():
    """Ten times lineitem, with 45 million orders and the default budget of 1 GB. One run each."""
    source = lineitem(30)
    with scratch() as folder:
        run = cold(kept_split, source, folder / "out")
        yield {"Work": "Stratified and grouped", "Time, peak memory": run}
        yield {"Work": "Its report", "Time, peak memory": cold(aliquot_report, run.result)}


def kept_split(folder, source, target):
    return split(source, target, **KINDS["Both"])


def group_sizes():
    """The test part's share of flights when 20% is asked for, over 20 seeds."""
    flights = scan(demo.flights()).select("tailnum", "dest", "carrier").collect()
    for name in flights.columns:
        groups, _ = pd.factorize(flights[name].to_pandas(), use_na_sentinel=False)
        splitter = GroupShuffleSplit(SEEDS, test_size=0.2, random_state=0)
        theirs = [len(test) for _, test in splitter.split(groups, groups=groups)]
        with scratch() as folder:
            ours = [
                split(flights, folder / str(seed), group=name, seed=seed).sizes["test"]
                for seed in range(SEEDS)
            ]
        yield {
            "Grouped by": f"`{name}`",
            "`GroupShuffleSplit`": _range(np.array(theirs) / flights.height),
            "Aliquot": _range(np.array(ours) / flights.height),
        }


def _range(shares):
    return f"{shares.min():.3%} to {shares.max():.3%}"


TABLES = [speed, kinds, by_blocks, report, scaling, group_sizes]
