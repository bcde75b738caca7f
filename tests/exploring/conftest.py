"""A table of orders, of which a dataset keeps a fifth, and DuckDB's answers about all of it."""

import duckdb
import numpy as np
import polars as pl
import pytest

import aliquot as aq

ROWS = 60_000


@pytest.fixture(scope="package")
def orders():
    rng = np.random.default_rng(0)
    region = rng.choice(["north", "south", "it's"], ROWS, p=[0.6, 0.3, 0.1])
    seconds = rng.integers(0, 180 * 86_400, ROWS)
    amount = rng.lognormal(3, 1, ROWS) * np.where(region == "south", 2, 1)
    return pl.DataFrame(
        {
            "order_id": np.arange(ROWS),
            "at": pl.Series((1_704_067_200 + seconds) * 10**6).cast(pl.Datetime("us")),
            "region": region,
            "amount": pl.Series(amount.round(2)).scatter(rng.integers(ROWS, size=900), None),
            "items": rng.integers(1, 9, ROWS),
            "paid": rng.random(ROWS) < np.where(region == "south", 0.6, 0.9),
            "noise": rng.normal(size=ROWS),
        }
    )


@pytest.fixture(scope="package")
def keep_a_fifth(orders):
    def keep_a_fifth(folder):
        orders.write_parquet(folder / "orders.parquet")
        source, target = folder / "orders.parquet", folder / "orders.aq"
        return aq.partition(source, target, keep=ROWS // 5, block_rows=1000)

    return keep_a_fifth


@pytest.fixture(scope="package")
def ds(keep_a_fifth, tmp_path_factory):
    return keep_a_fifth(tmp_path_factory.mktemp("orders"))


@pytest.fixture(scope="package")
def truth(orders):
    with duckdb.connect() as database:
        database.register("data", orders.to_arrow())
        yield lambda query: database.sql(query).pl()
