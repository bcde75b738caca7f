"""Four seeded tables, as files and as datasets, and the fixture that compares with a snapshot."""

import os
import warnings
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from tests.snapshots.pinning import Snapshot

import aliquot as aq

RULES = """version = 1

[[rule]]
do = "mark_missing"
column = "temp"
values = [-999]

[[rule]]
do = "trim"
column = "city"

[[rule]]
do = "cast"
column = "weight"
to = "number"

[[rule]]
do = "fill"
column = "weight"
strategy = "median"

[[rule]]
do = "check"
where = "price < 150"
on_fail = "drop"
"""


def dirty_csv(count=600):
    """With a title, placeholders, errors, a sentinel, an outlier, duplicates and a ragged line."""
    rng, lines = np.random.default_rng(1), []
    for row in range(count):
        day = date(2024, 1, 1) + timedelta(days=row // 3)
        cells = [
            row,
            "" if row % 97 == 5 else f"{day:%d/%m/%Y}",
            rng.choice(
                ["Oslo", "Lima", "Pune", "oslo", " Lima", "N/A"],
                p=[0.4, 0.3, 0.2, 0.04, 0.04, 0.02],
            ),
            f"{rng.integers(40):05d}",
            {3: "12kg", 4: "NA", 5: "?"}.get(row % 50, f"{rng.normal(70, 9):.1f}"),
            -999 if row % 40 == 7 else f"{rng.normal(15, 6):.1f}",
            '"91,234.50"' if row == 300 else f"{rng.lognormal(3, 0.9):.2f}",
            rng.choice(["true", "FALSE", ""], p=[0.3, 0.65, 0.05]),
            "EUR",
        ]
        lines.append(",".join(map(str, cells)))
    head = ["Parcels of 2024", "", "parcel,day,city,zip,weight,temp,price,paid,currency"]
    return "\n".join([*head, *lines[:200], "9,too,few", *lines[200:], *lines[10:14], ""])


def typed_frame(count=20_000):
    """With a heavy tail, a rare group, decimals, times and nulls."""
    rng = np.random.default_rng(2)
    size, wait = rng.normal(50, 10, count), rng.exponential(4, count)
    region = rng.choice(["north", "south", "east", "isle"], count, p=[0.5, 0.3, 0.198, 0.002])
    start = datetime(2024, 1, 1)
    return pl.DataFrame(
        {
            "at": [start + timedelta(minutes=7 * row) for row in range(count)],
            "user": rng.integers(900, size=count, dtype=np.int32),
            "region": region,
            "loss": (10 * rng.pareto(1.3, count)).round(2),
            "size": size.round(2),
            "wait": np.where(rng.random(count) < 0.15, np.nan, wait.round(1)),
            "fee": rng.integers(100, 5000, count),
            "spend": (
                2 * size - 3 * wait + 9 * (region == "south") + rng.normal(0, 8, count)
            ).round(2),
            "churned": size / 10 - wait / 3 + rng.logistic(size=count) > 4.5,
        }
    ).with_columns(
        pl.col("at").dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Oslo"),
        pl.col("wait").fill_nan(None),
        (pl.col("fee").cast(pl.Decimal(9, 2)) / 100).cast(pl.Decimal(9, 2)),
    )


def wide_frame(count=400, width=40):
    """Mostly zeros."""
    rng = np.random.default_rng(3)
    cells = rng.integers(1, 9, (count, width)) * (
        rng.random((count, width)) < np.linspace(0.3, 0, width)
    )
    return pl.DataFrame(cells, schema=[f"x{n}" for n in range(width)], orient="row").with_columns(
        share=pl.Series(rng.choice([0, 0.25, np.nan], count, p=[0.85, 0.1, 0.05])),
        shop=pl.Series(rng.choice(list("abcde"), count)).replace("e", None),
        label=pl.Series(cells[:, :3].sum(axis=1) + rng.normal(0, 2, count) > 4).cast(pl.Int64),
    )


def odd_frame(count=120):
    """With names that mean something to SQL, Polars or HTML, and nested values."""
    rng = np.random.default_rng(4)
    names = ["a", "A", "two words", 'q"uote', "^x.*$", "*", "größe"]
    return pl.DataFrame(
        {name: rng.integers(100, size=count) for name in names}
        | {
            "select": rng.choice(["<b>", "=1+1", "it's", "日本"], count),
            "list": [[row, row % 3] for row in range(count)],
            "struct": [{"k": row % 4} for row in range(count)],
        }
    )


@pytest.fixture(scope="session")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    (folder / "dirty.csv").write_text(dirty_csv())
    (folder / "rules.toml").write_text(RULES)
    typed_frame().write_parquet(folder / "typed.parquet")
    odd_frame().write_parquet(folder / "odd.parquet")
    return {path.stem: path for path in folder.iterdir()} | {"wide": wide_frame()}


@pytest.fixture(scope="session")
def datasets(tables, tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return {
            name: aq.partition(tables[name], folder / f"{name}.aq", block_rows=rows, seed=7)
            for name, rows in {"dirty": 100, "typed": 500, "wide": 100, "odd": 40}.items()
        }


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    """The warning of the dirty table's ragged line has a test of its own."""
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


@pytest.fixture
def pin(request):
    return Snapshot(request.node, update=os.environ.get("UPDATE_SNAPSHOTS") == "1")
