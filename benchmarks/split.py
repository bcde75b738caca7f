"""Splitting lineitem from file to files, beside pandas with scikit-learn and DuckDB."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.model_selection import GroupShuffleSplit, train_test_split

from aliquot import demo, scan, split
from benchmarks.harness import (
    Line,
    cold,
    disk_bytes,
    faster,
    no_slower,
    race,
    scratch,
)
from benchmarks.inputs import blocks, lineitem

BOTH = "stratified and grouped"
KINDS = {
    "stratified": {"stratify": "l_returnflag"},
    "grouped by order": {"group": "l_orderkey"},
    BOTH: {"stratify": "l_returnflag", "group": "l_orderkey"},
    "by time": {"time": "l_shipdate"},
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
    ours, coin, pandas = race(
        (aliquot_split, source, {}), (duckdb_split, source), (pandas_split, source)
    )
    yield faster(
        "exact 80/20 split of lineitem", ours, "DuckDB, a random number a row", coin, aim=1.5
    )
    yield faster("the same", ours, "pandas and `train_test_split`", pandas, aim=4)


def kinds():
    """Each kind of split of lineitem, which has 4.5 million orders."""
    source = lineitem()
    plain, *runs = race(*((aliquot_split, source, options) for options in ({}, *KINDS.values())))
    for kind, run in zip(KINDS, runs, strict=True):
        yield no_slower(kind, run, "plain", plain, aim=1.5)
    yield Line("by blocks", cold(aliquot_split, blocks(source).path, {"blocks": True}).seconds)


def scaling():
    """Stratified and grouped, with the default budget of 1 GB. One run each."""
    for scale in (3, 30):
        with scratch() as folder:
            run = cold(kept_split, lineitem(scale), folder / "out")
            report = cold(aliquot_report, run.result)
        for work, own in ((f"{BOTH}, {6 * scale}M rows", run), ("its report", report)):
            yield Line(work, own, aim="1 GB", is_met=own.peak_bytes <= 1e9)


def kept_split(folder, source, target):
    return split(source, target, **KINDS[BOTH])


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
        yield Line(
            f"20% of flights by `{name}`, over {SEEDS} seeds",
            _range(np.array(ours) / flights.height),
            f"`GroupShuffleSplit`: {_range(np.array(theirs) / flights.height)}",
        )


def _range(shares):
    return f"{shares.min():.3%} to {shares.max():.3%}"


BENCHMARKS = [speed, kinds, scaling, group_sizes]
