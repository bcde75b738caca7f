"""Awkward tables that every feature must cope with."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl

from aliquot.engine.columns import ROW

ODD_NAMES = ["*", "^a$", "a", "A", "a.b", 'say "x"', "it's", "[0]", "<b>x</b>", "=1+1", "![i](x)"]


def odd_names(rows=600):
    """Numbers and text, in turn, under names that query languages and pages might interpret."""
    rng = np.random.default_rng(0)
    numbers = lambda: pl.Series(rng.lognormal(size=rows)).scatter(rng.integers(rows, size=9), None)  # noqa: E731
    words = lambda: rng.choice(["=1+1", "<script>alert(1)</script>", "**b**", "NA"], rows)  # noqa: E731
    first = pl.DataFrame(
        {n: numbers() if i < 3 or i % 2 else words() for i, n in enumerate(ODD_NAMES)}
    )
    return first.with_columns(
        pl.Series("^.*$", words()), pl.Series("^n$", rng.integers(5, size=rows))
    )


def every_type(repeats=100):
    moment = datetime(2024, 3, 1, 12, tzinfo=UTC)
    frame = pl.DataFrame(
        {
            "i8": pl.Series([-128, 127, None], dtype=pl.Int8),
            "i64": [-(2**63), 2**63 - 1, None],
            "u64": pl.Series([0, 2**64 - 1, None], dtype=pl.UInt64),
            "u8": pl.Series([0, 255, 3], dtype=pl.UInt8),
            "f16": pl.Series([0.5, float("nan"), None], dtype=pl.Float16),
            "f32": pl.Series([0.1, float("inf"), None], dtype=pl.Float32),
            "f64": [-0.0, 1e308, -1e308],
            "short": pl.Series(
                [Decimal("1.25"), Decimal("-9999.01"), None], dtype=pl.Decimal(9, 2)
            ),
            "long": pl.Series(
                [Decimal(10**25), Decimal(10**25 + 1), None], dtype=pl.Decimal(38, 4)
            ),
            "bool": [True, False, None],
            "text": ["é", "", None],
            "category": pl.Series(["b", "a", None], dtype=pl.Categorical),
            "enum": pl.Series(["low", "high", None], dtype=pl.Enum(["low", "high", "unused"])),
            "binary": [b"\x00\xff", b"", None],
            "date": [date(1, 1, 1), date(9999, 12, 31), None],
            "zoned": pl.Series([moment, moment + timedelta(days=99), None]).dt.convert_time_zone(
                "Asia/Tokyo"
            ),
            "nanos": pl.Series([1_700_000_000_000_000_001, 5, None]).cast(pl.Datetime("ns")),
            "time": [time(1, 2, 3), time(23, 59), None],
            "duration": [timedelta(days=-1), timedelta(seconds=1.5), None],
            "list": [[1, None], [], None],
            "array": pl.Series([[1, 2], [3, 4], None], dtype=pl.Array(pl.Int8, 2)),
            "struct": [{"x": 1, "y": "a"}, {"x": None, "y": None}, None],
            "null": [None, None, None],
        }
    )
    return pl.concat([frame] * repeats, rechunk=True)


def in_source_order(dataset):
    blocks = dataset.blocks
    return blocks.collect(range(len(blocks)), [*dataset.columns, ROW]).sort(ROW).drop(ROW)
