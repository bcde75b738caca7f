"""Months of taxi trips that are alike but for their dates and keys, and one that has gone wrong."""

from datetime import date, timedelta

import numpy as np
import polars as pl


def month(number, rows=2000):
    rng = np.random.default_rng(number)
    days = rng.integers(28, size=rows).tolist()
    return pl.DataFrame(
        {
            "trip_id": np.arange(rows) + number * 10**6,
            "day": [date(2024, number, 1) + timedelta(day) for day in days],
            "city": rng.choice(["Paris", "Lima", "Oslo", "Pune"], rows, p=[0.5, 0.3, 0.17, 0.03]),
            "zone": [f"z{zone}" for zone in rng.zipf(1.3, rows)],
            "fare": rng.lognormal(2, 0.6, rows).round(2),
            "tip": rng.random(rows).round(2),
            "riders": rng.integers(1, 7, rows),
            "email": [f"user{n}@example.org" for n in rng.integers(300, size=rows)],
        }
    )


def bad_month(rows=2000):
    place, tip = pl.int_range(pl.len()), pl.col("tip").cast(pl.String)
    return (
        month(4, rows)
        .drop("riders")
        .with_columns(
            trip_id=pl.col("trip_id") - (place == 9).cast(int),
            city=pl.col("city").replace("Pune", "Kyiv"),
            zone="q" + pl.col("zone"),
            fare=(pl.col("fare") * 1.5).round(2),
            tip=pl.when(place % 50 == 0).then(pl.lit("cash")).when(place % 50 != 1).then(tip),
            toll=1,
        )
    )
