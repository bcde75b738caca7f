"""What the other processes of the concurrency tests do."""

import itertools
import os
import signal
import sys

import polars as pl

import aliquot as aq

KEYS = 40


def batch(column, value, keys=range(KEYS)):
    return pl.DataFrame({"id": keys, "hour": [key % 2 for key in keys], column: value})


def race(path, catalog, writer, commits, start):
    """Every commit adds a column of its own, and every fifth is routed by key."""
    start.wait()
    store = aq.SampleStore.create(
        path, key="id", partition_by="hour", buckets=2, catalog=catalog, exist_ok=True
    )
    for i in range(commits):
        rows = batch(f"c{writer}_{i}", i).with_columns(last=writer * 1000 + i)
        store.upsert(rows.drop("hour") if i % 5 == 4 else rows, batch_id=str(writer * 1000 + i))


def maintain(path, stop):
    store = aq.SampleStore.open(path)
    while not stop.wait(0.05):
        store.compact()
        store.vacuum(grace="0")


def work(path, value, acknowledged, calls=None, seconds=None):
    """Commit two files at a time, compact and vacuum, until killed after some calls or some time."""
    store, counter = aq.SampleStore.open(path), itertools.count()

    def watch(frame, event, _):
        if "aliquot/store" in frame.f_code.co_filename and next(counter) == calls:
            os.kill(os.getpid(), signal.SIGKILL)

    store.at()
    if seconds is not None:
        signal.setitimer(signal.ITIMER_REAL, seconds)  # Unhandled, it ends the process at once.
    else:
        sys.setprofile(watch)
    while True:
        store.upsert([batch("a", value), batch("b", value)])
        acknowledged.value = value = value + 1
        if seconds is None:
            store.compact()
            store.vacuum(grace="0")
