"""Keeping the digits that floats and DuckDB drop: of long integers, decimals and nanoseconds."""

from collections.abc import Iterable, Iterator
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

import polars as pl
import pyarrow as pa

from aliquot.engine.columns import EXACT_FLOATS, Floats, floats
from aliquot.engine.results import has_nanoseconds
from aliquot.sampling.column_stats import ColumnStats

_LONG = 10**13
"""A float holds 15 digits, and a quantile may need two more than the values have."""
_MOST_DIGITS = 38
_EXTRA_PLACES = 6


def is_long(dtype: pl.DataType, reach: float) -> bool:
    """Whether a float may drop digits of values up to `reach`, on the scale of `floats`."""
    return not dtype.is_float() and reach * 10 ** getattr(dtype, "scale", 0) >= _LONG


def is_narrow(reach: Any, spread: Any) -> Any:
    """Whether values vary so little beside their size that rounding shows in their moments."""
    return reach > 1e9 * spread


def total(stats: ColumnStats, dtype: pl.DataType) -> Fraction | None:
    """The sum of integers or decimals, if their recorded mean still holds its last digit."""
    places = getattr(dtype, "scale", 0)
    if dtype.is_float() or stats.count * float(max(-stats.min, stats.max)) * 10**places >= 2**47:
        return None
    return round(Fraction(stats.moments.mean) * stats.count, places)


def mean(stats: ColumnStats, dtype: pl.DataType) -> float:
    exact = total(stats, dtype)
    return stats.moments.mean if exact is None else float(exact / stats.count)


def offsets(values: pl.Series, origin: Any) -> Floats:
    """The values minus a number near them, taken off before they become floats."""
    if values.dtype.is_float():
        return floats(values) - float(origin)
    unit = 10 ** getattr(values.dtype, "scale", 0)
    ticks = values.to_physical().cast(pl.Int128)
    return floats(ticks - pl.Series([int(Fraction(origin) * unit)], dtype=pl.Int128)) / float(unit)


def interpolate(below: Any, above: Any, count: int, q: float) -> Any:
    """A quantile of `count` values, given the two that enclose it."""
    share = (count - 1) * Fraction(repr(q)) % 1
    if not share or below == above:
        return below
    if isinstance(below, float):
        return below + (above - below) * float(share)
    return Fraction(below) + (Fraction(above) - Fraction(below)) * share


def typed(values: list[Any], dtype: pl.DataType) -> pl.Series:
    """Exact means or quantiles of a column of this type. Times are given in their ticks."""
    if dtype.is_float():
        return pl.Series(values, dtype=pl.Float64)
    if dtype.is_temporal():
        return pl.Series([v if v is None else round(v) for v in values], dtype=pl.Int64).cast(dtype)
    scale, whole = getattr(dtype, "scale", 0), max((abs(int(v)) for v in values if v), default=0)
    most = min(scale + _EXTRA_PLACES, _MOST_DIGITS - len(str(whole)) * bool(whole))
    exact = [Fraction(value) for value in values if value]
    places = next(
        (p for p in range(min(scale, most), most) if all(not v * 10**p % 1 for v in exact)), most
    )
    context = Context(_MOST_DIGITS)
    decimals = [
        v if v is None else Decimal(round(Fraction(v) * 10**places)).scaleb(-places, context)
        for v in values
    ]
    return plainest(pl.Series(decimals, dtype=pl.Decimal(_MOST_DIGITS, places)))


def plainest(values: pl.Series) -> pl.Series:
    """Numbers as floats if those show every digit, and else as integers or decimals."""
    if not values.dtype.is_numeric():
        return values
    if values.dtype.is_float():
        return values.cast(pl.Float64).fill_nan(None)
    numbers = values.drop_nulls().to_list()
    if all(abs(v) < EXACT_FLOATS and Decimal(repr(float(v))) == v for v in numbers):
        return pl.Series([v if v is None else float(v) for v in values], dtype=pl.Float64)
    is_whole = values.dtype.is_decimal() and all(v == int(v) and abs(v) < 2**63 for v in numbers)
    return values.cast(pl.Int64) if is_whole else values


def watch_nanoseconds(
    parts: Iterable[pa.Table], names: list[str], found: set[str]
) -> Iterator[pa.Table]:
    """Pass the parts on, adding to `found` those columns that are not in whole microseconds."""
    for part in parts:
        found.update(n for n in names if (pl.Series(part[n]).to_physical() % 1000 != 0).any())
        yield part


def may_lose_nanoseconds(schema: pl.Schema, results: Iterable[pl.DataType]) -> list[str]:
    """DuckDB's durations, and so its differences of times, are in microseconds."""
    gives_duration = pl.Duration("us") in results
    return [
        name
        for name, dtype in schema.items()
        if has_nanoseconds(dtype) and (dtype == pl.Duration or gives_duration)
    ]


def rounding_notes(names: Iterable[str]) -> list[str]:
    return [f"Not exact: DuckDB drops the nanoseconds of {name!r} here." for name in sorted(names)]
