"""The tables that benchmarks share, generated on first use."""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl

import aliquot as aq
from aliquot.demo import generate
from benchmarks.harness import WORK, scratch


def lineitem(scale=3, kind="parquet"):
    """TPC-H's largest table: six million rows for each unit of scale."""
    return tpch("lineitem", scale, kind)


def tpch(table, scale, kind="parquet"):
    path = WORK / f"{table}-{scale}.{kind}"
    if not path.exists():
        with scratch() as folder:
            tool = Path(sys.executable).with_name("tpchgen-cli")
            subprocess.run(
                [tool, kind, f"-s{scale}", f"--tables={table}", f"--output-dir={folder}"],
                check=True,
            )
            (folder / f"{table}.{kind}").rename(path)
    return path


def synthetic(kind, rows):
    path = WORK / f"{kind}-{rows}.parquet"
    WORK.mkdir(parents=True, exist_ok=True)
    return path if path.exists() else generate(kind, path, rows=rows)


def wide():
    """Customers side by side: 1,500 columns, mostly zeros."""
    path, rows = WORK / "customers-wide.parquet", 20_000
    if not path.exists():
        slices = pl.read_parquet(synthetic("customers", 5 * rows)).iter_slices(rows)
        renamed = [own.select(pl.all().name.suffix(f"_{i}")) for i, own in enumerate(slices)]
        pl.concat(renamed, how="horizontal")[:, :1500].write_parquet(path)
    return path


def sampled(path):
    """As `aq.open` gives it, with its cache among the benchmarks' files."""
    os.environ["ALIQUOT_HOME"] = str(WORK / "home")
    return aq.open(path)


def blocks(path, **options):
    target = WORK / f"{path.name}.aq"
    try:
        return aq.open(target)
    except aq.AliquotError:
        return aq.partition(path, target, overwrite=True, **options)
