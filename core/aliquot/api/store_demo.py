"""Real writers, a process each: features as requests come in, and their labels a while later."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np
import polars as pl

from aliquot.api.sample_store import SampleStore
from aliquot.engine.columns import Integers
from aliquot.engine.executor import Progress
from aliquot.io.storage import AnyPath
from aliquot.store.spec import StoreError

HOURS = 24
_REQUESTS = 2000
"""In one hour, which is one batch of features."""
_HOURS_LATE = 2.5
_EVER_LABELLED = 0.92
_WAIT_SECONDS = 60


def create_demo(folder: AnyPath) -> None:
    SampleStore.create(folder, key="request_id", partition_by="hour", buckets=4)


def run_demo(folder: AnyPath, seconds: float, progress: Progress) -> None:
    """Play a day of requests into a store from `create_demo`, in about this much time."""
    store = SampleStore.open(folder)
    with ExitStack() as stack:
        writers = []
        for name in _STREAMS:
            command = [sys.executable, "-P", "-m", __name__, name, str(folder), str(seconds)]
            writers.append(stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE)))
            stack.callback(writers[-1].kill)
        while any(writer.poll() is None for writer in writers):
            progress("Writing", min(1, store.version / (2 * HOURS + 1)))
            time.sleep(0.1)
        for writer in writers:
            if writer.returncode:
                cause = writer.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
                raise StoreError(f"A writer of the demo stopped: {cause or 'it was killed'}")


def _requests(numbers: Integers) -> pl.DataFrame:
    price = np.random.default_rng(0).lognormal(3, 0.7, HOURS * _REQUESTS).round(2)
    return pl.DataFrame(
        {
            "request_id": [f"req-{number * 2654435761 % 2**32:08x}" for number in numbers.tolist()],
            "hour": numbers // _REQUESTS,
            "price": price[numbers],
        }
    )


def _features(store: SampleStore) -> Iterator[pl.DataFrame]:
    rng = np.random.default_rng(1)
    for numbers in np.arange(HOURS * _REQUESTS).reshape(HOURS, -1):
        yield _requests(numbers).with_columns(
            device=pl.Series(
                rng.choice(["phone", "laptop", "tablet"], _REQUESTS, p=[0.6, 0.3, 0.1])
            ),
            position=rng.integers(1, 11, _REQUESTS),
        )
    # A feature that was thought of later, backfilled over the afternoon and evening.
    old = store.scan(columns=["request_id", "hour", "price"]).filter(pl.col("hour") >= 12)
    yield old.select("request_id", "hour", price_rank=pl.col("price").rank().over("hour")).collect()


def _labels(store: SampleStore) -> Iterator[pl.DataFrame]:
    """They know their request's id, but not its hour."""
    rng, numbers = np.random.default_rng(2), np.arange(HOURS * _REQUESTS)
    arrivals = (numbers / _REQUESTS + rng.exponential(_HOURS_LATE, len(numbers))).astype(int)
    arrivals[rng.random(len(numbers)) > _EVER_LABELLED] = -1
    for hour in range(HOURS):
        deadline = time.monotonic() + _WAIT_SECONDS
        while len(store.at().runs) <= hour and time.monotonic() < deadline:
            time.sleep(0.05)
        late = _requests(np.flatnonzero(arrivals == hour))
        clicked = rng.random(late.height) < 8 / (8 + late["price"].to_numpy())
        yield late.select("request_id", clicked=clicked)


_STREAMS: dict[str, Callable[[SampleStore], Iterator[pl.DataFrame]]] = {
    "features": _features,
    "labels": _labels,
}


def _write(name: str, folder: str, seconds: str) -> None:
    store = SampleStore.open(folder)
    for number, rows in enumerate(_STREAMS[name](store)):
        store.upsert(rows, batch_id=f"{name}-{number}")
        time.sleep(float(seconds) / HOURS)


if __name__ == "__main__":
    _write(*sys.argv[1:])
