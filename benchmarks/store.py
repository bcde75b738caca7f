"""The sample store: upserts beside deltalake, small commits, and reads beside plain Parquet."""

import os
import statistics
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from aliquot import SampleStore
from aliquot.engine.formatting import counted
from benchmarks import servers
from benchmarks.harness import Line, cold, duration, no_slower, race, scratch, warm, within

KEYS, HOURS, BATCHES, FEATURES = 2_000_000, 24, 20, 20
ROUTED = "labels routed by key"
DELTA_BATCHES = 4
"""Each of deltalake's merges rewrites the whole table, so a few give its rate."""


def requests(count=KEYS):
    """Random ids of 20 characters, in the order of their hours."""
    numbers = np.random.default_rng(0).integers(2**63, size=count)
    hours = (np.arange(count) * HOURS // count).astype(np.int32)
    return pl.DataFrame({"id": ids(numbers), "hour": hours})


def ids(numbers):
    cells = pa.py_buffer(numbers.astype(">u8").tobytes())
    return "req-" + pl.Series(
        pa.Array.from_buffers(pa.binary(8), len(numbers), [None, cells])
    ).bin.encode("hex")


def streams(features=None):
    """Features in the order of the requests, labels in random order, and one more feature."""
    rng = np.random.default_rng(1)
    if features is None:
        features = pl.DataFrame({f"f{i}": rng.random(KEYS, np.float32) for i in range(FEATURES)})
    keys = requests(count := features.height)
    labels = keys.sample(fraction=1, shuffle=True, seed=1).with_columns(
        label=rng.integers(2, size=count),
        labelled_at=pl.lit(datetime(2024, 1, 1)) + pl.duration(milliseconds=pl.int_range(count)),
    )
    backfill = keys.with_columns(extra=rng.random(count, np.float32))
    whole = {"features": keys.hstack(features), "labels": labels, "backfill": backfill}
    return {
        # Through Arrow, so that each batch has buffers of its own, as one from a stream would.
        name: [pl.DataFrame(part.to_arrow()) for part in frame.iter_slices(-(-count // BATCHES))]
        for name, frame in whole.items()
    }


def create(folder, buckets, name="store", catalog=None):
    settings = {"key": "id", "partition_by": "hour", "buckets": buckets, "catalog": catalog}
    return SampleStore.create(f"{folder}/{name}", **settings)


def one_core():
    """Threads that libraries started on import are pinned too, and later ones inherit it."""
    core = {min(os.sched_getaffinity(0))}
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), core)


def rate(write, batches):
    """Megabytes of Arrow a second, by the clock, waits for the disk included."""
    size = sum(batch.to_arrow().nbytes for batch in batches)
    start = time.perf_counter()
    for batch in batches:
        write(batch)
    return size / 1e6 / (time.perf_counter() - start)


def aliquot_upserts(folder, buckets, url=None):
    one_core()

    def empty(name):
        return create(url or folder, buckets, name, url and folder / f"{name}.sqlite")

    store, other, data = empty("placed"), empty("routed"), streams()
    rates = {name: rate(store.upsert, batches) for name, batches in data.items()}
    rate(other.upsert, data["features"])
    routed = [batch.drop("hour") for batch in data["labels"]]
    return rates | {ROUTED: rate(other.upsert, routed)}


def deltalake_labels(folder):
    from deltalake import DeltaTable, write_deltalake

    one_core()
    data = streams()
    empty = data["labels"][0].drop("id", "hour").clear(KEYS)
    write_deltalake(folder, pl.concat(data["features"]).hstack(empty), partition_by="hour")
    table = DeltaTable(folder)

    def merge(batch):
        merger = table.merge(batch.to_arrow(), "t.hour = s.hour and t.id = s.id", "s", "t")
        merger.when_matched_update({name: f"s.{name}" for name in empty.columns}).execute()

    return rate(merge, data["labels"][:DELTA_BATCHES])


def upserts():
    """Durable upserts on one core, in MB of Arrow a second."""
    delta = cold(deltalake_labels).result
    runs = race((aliquot_upserts, 1), (aliquot_upserts, 16))
    one, sixteen = (run.result for run in runs)
    for name, aim in (("features", 250), ("labels", 150), ("backfill", 0), (ROUTED, 0)):
        line = _rate(f"upsert {name}", one[name], aim)
        yield replace(line, outcome=f"{sixteen[name]:.0f} MB/s with 16 buckets")
    times, peer = one["labels"] / delta, f"deltalake MERGE: {delta:.2f} MB/s"
    yield Line(
        "the labels", f"{one['labels']:.0f} MB/s", peer, f"{times:.0f}x as fast", "30x", times >= 30
    )


def _rate(work, speed, aim):
    return Line(work, f"{speed:.0f} MB/s", aim=f"{aim} MB/s" if aim else "", is_met=speed >= aim)


def s3_upserts():
    """The same to SeaweedFS on loopback, with a SQLite catalog. Only the writer is pinned."""
    with scratch() as folder, servers.s3_server(folder):
        url = f"s3://{servers.BUCKET}"
        rates = cold(aliquot_upserts, 1, url).result
    for name in ("features", "labels"):
        yield _rate(f"upsert {name} to S3", rates[name], 60)


def small_commits(folder, buckets):
    store, data = create(folder, buckets), streams()
    for batch in data["features"]:
        store.upsert(batch)
    times = []
    for batch in pl.concat(data["labels"]).head(1_200_000).iter_slices(1000):
        start = time.perf_counter()
        store.upsert(batch)
        times.append(time.perf_counter() - start)
    return times[1000:]


def commits():
    """Commits 1,001 to 1,200 of 1,000 labels each, over all partitions, compaction included."""
    for buckets in (1, 16):
        times = cold(small_commits, buckets).result
        line = within(
            f"commit of 1,000 rows, {counted(buckets, 'bucket')}", statistics.median(times), 0.01
        )
        outcome = f"mean {duration(statistics.mean(times))}, slowest {duration(max(times))}"
        yield (
            replace(line, outcome=outcome)
            if buckets == 1
            else Line(line.work, line.ours, "", outcome)
        )


def reads():
    """Reading the whole table, beside Polars reading it from one uncompressed Parquet file."""
    data = streams()
    for buckets in (1, 16):
        with scratch() as folder:
            yield from timed_reads(filled(folder, buckets, data), folder / "plain.parquet", buckets)


def filled(folder, buckets, data):
    store = create(folder, buckets)
    for batch in (*data["features"], *data["labels"], pl.concat(data["backfill"])):
        store.upsert(batch)
    return store


def timed_reads(store, path, buckets):
    store.scan().collect().write_parquet(path, compression="uncompressed")

    def beside_plain(work, aim):
        os.sync()
        plain, ours = warm(lambda: pl.read_parquet(path)), warm(lambda: store.scan().collect())
        work = f"{work}, {counted(buckets, 'bucket')}"
        return no_slower(work, ours, "plain Parquet", plain, aim if buckets == 1 else None)

    yield beside_plain("merged read of 41 commits", 10)
    store.compact()
    yield beside_plain("read after compaction", 1.5)


def batch_of(positions, keys):
    """The requests at these positions among `keys`, made without holding the others."""
    numbers = positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return pl.DataFrame({"id": ids(numbers), "hour": (positions * HOURS // keys).astype(np.int32)})


def write_all(store, keys):
    rng, size = np.random.default_rng(0), KEYS // BATCHES
    features = pl.DataFrame({f"f{i}": rng.random(size, np.float32) for i in range(FEATURES)})
    for start in range(0, keys, size):
        store.upsert(batch_of(np.arange(start, start + size), keys).hstack(features))
    for first in range(BATCHES):
        store.upsert(batch_of(np.arange(first, keys, BATCHES), keys).with_columns(label=first))


def route_some(store, keys):
    for first in range(3):
        positions = np.arange(first, keys, keys * BATCHES // KEYS)
        store.upsert(batch_of(positions, keys).select("id", late=first))


def read_all(store, keys):
    assert store.scan().select(pl.all().count()).collect()["label"].item() == keys


def compact_all(store, _):
    store.compact()


def step(_, work, path, keys):
    work(SampleStore.open(path, auto_compact=False), keys)


def memory():
    """Seconds and peak resident memory of each step, in a process of its own, with one bucket."""
    steps = {
        "upserts": write_all,
        "routing": route_some,
        "merged read": read_all,
        "compaction": compact_all,
    }
    for keys in (KEYS, 10 * KEYS):
        with scratch() as folder:
            path = create(folder, 1).path
            runs = {name: cold(step, work, path, keys) for name, work in steps.items()}
        peak = max(run.peak_bytes for run in runs.values())
        times = ", ".join(duration(run.seconds) for run in runs.values())
        yield Line(f"{keys:,} keys: {', '.join(runs)}", f"{times}, {peak / 1e9:.2f} GB")


BENCHMARKS = [upserts, s3_upserts, commits, reads, memory]
