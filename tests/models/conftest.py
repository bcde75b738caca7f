import numpy as np
import polars as pl
import pytest

import aliquot as aq


@pytest.fixture(scope="session")
def shop():
    """Text, dates and missing cells, each of which bears on both targets."""
    rng, rows = np.random.default_rng(0), 4000
    frame = pl.DataFrame(
        {
            "id": [f"order {number}" for number in range(rows)],
            "price": pl.Series(rng.normal(size=rows)).scatter(rng.integers(rows, size=400), None),
            "zip": rng.choice(["007", "120", "450"], rows),
            "day": pl.Series(rng.integers(19_000, 19_700, rows)).cast(pl.Date),
            "noise": rng.normal(size=rows),
        }
    )
    effects = pl.col("price").fill_null(2) + (pl.col("zip") == "007") * 1.5
    effects += (pl.col("day").dt.weekday() > 5) * 1.5
    amount = effects + pl.Series(rng.normal(0, 0.5, rows))
    return frame.with_columns(amount=amount, large=amount > 1)


@pytest.fixture(scope="session")
def orders(shop, tmp_path_factory):
    return aq.partition(shop, tmp_path_factory.mktemp("orders"), block_rows=400)


@pytest.fixture(scope="session")
def classifier(orders):
    return orders.train("large", drop="amount", member_rows=1200, params={"max_iter": 30})
