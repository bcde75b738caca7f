"""The shuffle on a Dask cluster and on S3, beside threads and Spark."""

import os
import time

import aliquot as aq
from aliquot.io import storage
from benchmarks import servers
from benchmarks.harness import (
    REPEATS,
    cold,
    faster,
    no_slower,
    scratch,
)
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
    yield no_slower(
        "shuffle lineitem on two Dask workers", workers, "two cores' threads", threads, 1.3
    )
    yield faster("the same", workers, "Spark's `repartition`", spark, aim=3)
    yield no_slower("the same from S3 to S3, the server on these cores", on_s3, "disk", workers)


BENCHMARKS = [speed]
