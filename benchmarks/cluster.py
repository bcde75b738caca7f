"""The shuffle on a Dask cluster and on S3, beside threads and Spark, and beyond memory."""

import os
import time

import polars as pl
import pyarrow.parquet as pq

import aliquot as aq
from aliquot import storage
from aliquot.units import format_bytes
from benchmarks import servers
from benchmarks.harness import REPEATS, cold, disk_bytes, duration, ratio, scratch
from benchmarks.inputs import lineitem


def shuffle(folder, source, scheduler=None, target=None):
    with aq.cluster(scheduler):  # Connecting is left out, as Spark's start is.
        start = time.perf_counter()
        dataset = aq.partition(source, target or folder / "out", memory="2GB", overwrite=True)
        return time.perf_counter() - start, dataset.n_blocks


def spark_repartition(folder, source, files):
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = servers.HOST
    settings = {
        "spark.driver.memory": "4g",
        "spark.local.dir": str(folder / "spill"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
        start = time.perf_counter()
        spark.read.parquet(str(source)).repartition(files).write.parquet(str(folder / "out"))
        return time.perf_counter() - start, files


def _median(*contenders):
    """The median of the times that the contenders report. They take turns."""
    rounds = [[cold(*contender).result[0] for contender in contenders] for _ in range(REPEATS)]
    return [sorted(times)[REPEATS // 2] for times in zip(*rounds, strict=True)]


def speed():
    """Shuffling lineitem on the same two cores. The workers and Spark are started beforehand."""
    source = lineitem()
    with scratch() as folder, servers.s3_server(folder), servers.dask_cluster(folder) as dask:
        _, files = cold(shuffle, source, dask.address).result
        storage.copy([(source, remote := storage.locate(f"s3://{servers.BUCKET}/in.parquet"))])
        threads, workers, spark, on_s3 = _median(
            (shuffle, source),
            (shuffle, source, dask.address),
            (spark_repartition, source, files),
            (shuffle, remote, dask.address, f"s3://{servers.BUCKET}/out.aq"),
        )
    for name, seconds in {
        "Local threads": threads,
        "Two Dask workers of one thread": workers,
        "The same, from S3 to S3, with the server on these cores": on_s3,
        "Spark's `repartition`": spark,
    }.items():
        yield {
            "Shuffled by": name,
            "Time": duration(seconds),
            "Of the threads' time": ratio(seconds, threads),
            "Of the workers' time": ratio(seconds, workers),
        }


def with_default_budget(folder, source):
    aq.partition(source, folder / "out")
    return disk_bytes(folder)


def beyond_memory():
    """lineitem at a size in Arrow above the machine's memory, and at a tenth. Budget: 1 GB."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    head = pl.read_parquet(lineitem(), n_rows=10**6).to_arrow(compat_level=pl.CompatLevel.oldest())
    row_bytes = head.nbytes / head.num_rows
    tenth = int(memory / (60e6 * row_bytes)) + 1
    for scale in (tenth, 10 * tenth):
        source = lineitem(scale)
        rows = pq.read_metadata(source).num_rows
        run = cold(with_default_budget, source)
        yield {
            "Rows": f"{rows:,}",
            "In Arrow": format_bytes(rows * row_bytes),
            "Of the memory": ratio(rows * row_bytes, memory),
            "Time, peak memory": run,
            "For a GB": duration(run.seconds / (rows * row_bytes / 1e9)),
            "Blocks on disk": format_bytes(run.result),
        }


TABLES = [speed, beyond_memory]
