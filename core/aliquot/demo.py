"""Tables to try Aliquot on: two real ones that ship with it, and synthetic ones of any size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import pyarrow as pa

from aliquot.bundled import app_folder
from aliquot.engine.columns import Floats, Integers
from aliquot.engine.executor import Progress, silent
from aliquot.engine.options import Count, Seed, validated
from aliquot.io.checksums import write_parquet
from aliquot.io.matrices import Array
from aliquot.io.storage import check_disk
from aliquot.io.transaction import new_file
from aliquot.sampling.packing import to_arrow

_BATCH_CELLS = 2 * 10**6
_START = np.datetime64(datetime(2025, 1, 1), "us")
_YEAR = 365 * 24 * 3600 * 10**6
CUSTOMERS = 76_020
"""The rows of the table that the generator `customers` imitates."""
_USAGE = 0.85 * (np.arange(368) * 0.618034 % 1) ** 8
"""How common each of its products is, which leaves about 90.6% of all cells zero."""


def flights() -> Path:
    """The path of all 336,776 flights from New York City in 2013 (nycflights13, CC0).

    >>> demo.flights().name
    'flights.csv.zip'
    """
    return app_folder() / "data" / "flights.csv.zip"


def weather() -> Path:
    """The path of the hourly weather at that city's three airports in 2013 (nycflights13, CC0).

    >>> aq.scan(demo.weather()).collect().shape
    (26115, 15)
    """
    return app_folder() / "data" / "weather.csv.gz"


REAL = {"flights": flights, "weather": weather}


def _orders(rng: np.random.Generator, ids: Integers, time: Floats) -> pl.DataFrame:
    count = len(ids)
    regions = pl.Series(["North", "South", "East", "West", "Central", "Islands"])
    region = rng.choice(len(regions), count, p=[0.32, 0.27, 0.2, 0.15, 0.058, 0.002])
    items = rng.geometric(0.45, count)
    amount = items * rng.lognormal(2.8 + 0.6 * time + 0.1 * region, 0.8)
    rating = np.clip(np.round(rng.normal(4.2 - 0.5 * time, 1)), 1, 5)
    is_app = rng.random(count) < 0.2 + 0.5 * time
    return pl.DataFrame(
        {
            "order_id": ids + 1,
            "ordered_at": (_START + (time * _YEAR).astype("timedelta64[us]")).astype("M8[ms]"),
            "customer_id": (rng.power(0.4, count) * 500_000).astype(np.int64),
            "region": regions.gather(region),
            "channel": pl.Series(["web", "app"]).gather(is_app.astype(np.uint32)),
            "items": items,
            "amount": amount.round(2),
            "discount": np.where(rng.random(count) < 0.12, (0.15 * amount).round(2), 0),
            "rating": pl.Series(np.where(rng.random(count) < 0.6, np.nan, rating)).cast(
                pl.Int64, strict=False
            ),
            "returned": rng.random(count) < 0.02 + 0.03 * (5 - rating),
        }
    )


def _numeric(rng: np.random.Generator, ids: Integers, time: Floats) -> pl.DataFrame:
    return pl.DataFrame({f"x{i}": rng.normal(time * i / 50, 1) for i in range(100)})


def _customers(rng: np.random.Generator, ids: Integers, time: Floats) -> pl.DataFrame:
    """Shaped like Santander's customer satisfaction table: a few full columns, many near empty."""
    count, kinds = len(ids), ("holds", "operations", "balance")
    activity = rng.gamma(4, 0.25, count)
    age = np.clip(rng.gamma(2.2, 6, count) + 21, 21, 95).astype(np.int64)
    columns: dict[str, Array] = {"age": age}
    for number, rate in enumerate(_USAGE):
        kind, users = kinds[number % 3], np.flatnonzero(rng.random(count) < rate * activity)
        values = np.zeros(count, np.float64 if kind == "balance" else np.int64)
        if kind == "balance":
            values[users] = rng.lognormal(6, 1.5, len(users)).round(2)
        else:
            values[users] = 1 if kind == "holds" else 3 * rng.geometric(0.4, len(users))
        columns[f"{kind}_{number // 3 + 1}"] = values
    ties = sum(columns[f"holds_{product}"] for product in range(1, 124, 4))
    risk = -3.35 + 0.04 * (age - 33) - 0.45 * ties + 1.2 * (columns["balance_1"] == 0)
    return pl.DataFrame({**columns, "unsatisfied": rng.random(count) < 1 / (1 + np.exp(-risk))})


@dataclass(frozen=True)
class Generator:
    about: str
    make: Callable[[np.random.Generator, Integers, Floats], pl.DataFrame]
    """Makes the rows with these numbers, which lie at these shares of the way through the table."""


GENERATORS = {
    "orders": Generator("a shop's orders in time order, with rising prices", _orders),
    "numeric": Generator("100 normal columns whose means drift down the file", _numeric),
    "customers": Generator("370 columns on a bank's customers, nine tenths zeros", _customers),
}


@validated
def generate(
    kind: Annotated[str, lambda kind: kind in [*GENERATORS], f"one of {', '.join(GENERATORS)}"],
    target: str | Path,
    *,
    rows: Count,
    seed: Seed = 0,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Path:
    """Write a synthetic table as Parquet, in bounded memory. Its metadata says that it is one.

    >>> aq.scan(demo.generate("numeric", "numeric.parquet", rows=1000)).collect().shape
    (1000, 100)
    """
    path, make = Path(target).expanduser(), GENERATORS[kind].make

    def batch(start: int, count: int) -> pl.DataFrame:
        ids = np.arange(start, min(start + count, rows))
        return make(np.random.default_rng((seed, start)), ids, ids / rows)

    first = batch(0, 1)
    check_disk(8 * first.width * rows, path)
    schema = to_arrow(first).schema.with_metadata({"synthetic": f"{kind}, seed {seed}"})
    step, words = _BATCH_CELLS // first.width, first.select(pl.col(pl.String)).columns

    def tables() -> Iterator[pa.Table]:
        for start in range(0, rows, step):
            progress("Generating", start / rows)
            yield to_arrow(batch(start, step))

    with new_file(path, overwrite=overwrite) as draft:
        write_parquet(draft, schema, tables(), use_dictionary=words)
    return path
