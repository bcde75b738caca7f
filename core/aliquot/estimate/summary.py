"""The profile of one column: exact facts from the shuffle, and its shape from a sample."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from aliquot.blocks.facts import Facts
from aliquot.columns import cells, floats, present
from aliquot.estimate import intervals, ranks
from aliquot.estimate.histogram import Bin, choose_edges
from aliquot.estimate.ranks import Ordered
from aliquot.results import Figure
from aliquot.sources.layout import Column, Kind

QUANTILES = {
    "p01": 0.01,
    "p05": 0.05,
    "p25": 0.25,
    "median": 0.5,
    "p75": 0.75,
    "p95": 0.95,
    "p99": 0.99,
}
_LEVELS = np.array(list(QUANTILES.values()))
TOP_VALUES = 10
_FEWEST_SIGHTINGS = 3
"""A value sampled fewer times than this is among the commonest by luck alone."""


@dataclass(frozen=True)
class TopValue:
    value: str
    rows: Figure


@dataclass(frozen=True)
class ColumnProfile:
    """Plain numbers are exact. A `Figure` says whether it is."""

    name: str
    type: str
    kind: Kind
    count: int
    missing: int
    errors: int
    distinct: Figure
    min: Any
    max: Any
    zeros: int | None = None
    mean: float | None = None
    std: float | None = None
    skew: float | None = None
    kurtosis: float | None = None
    mad: Figure | None = None
    quantiles: dict[str, Figure] = field(default_factory=dict)
    """For dates and times, the figures hold values of the column's type."""
    histogram: list[Bin] = field(default_factory=list)
    top_values: list[TopValue] = field(default_factory=list)


def summarise(
    column: Column, parsed: pl.Series, facts: Facts, distinct: Figure | None, confidence: float
) -> ColumnProfile:
    """Profile a column from a sample of its parsed view. All of it gives `distinct` as well."""
    known, valid = facts[column.name], present(parsed)
    if distinct is None or (len(valid) == known.count and not distinct.exact):
        distinct = Figure.exactly(valid.n_unique())
    profile = ColumnProfile(
        column.name,
        column.type_name,
        column.kind,
        known.count,
        known.missing,
        known.errors,
        distinct,
        known.min,
        known.max,
    )
    if not known.count or column.kind == "other":
        return profile
    if column.kind == "text":
        return replace(profile, top_values=_top_values(valid, profile, confidence))
    if column.kind == "boolean":
        rows = {"false": known.zeros, "true": known.count - known.zeros}
        ranked = sorted(rows.items(), key=lambda item: -item[1])
        top = [TopValue(value, Figure.exactly(count)) for value, count in ranked if count]
        return replace(profile, mean=known.moments.mean, top_values=top)

    ordered, bounds = Ordered.of(floats(valid)), facts.bounds(column.name)
    unread = 1 - len(valid) / known.count
    if known.min == known.max:
        quantiles, mad = dict.fromkeys(QUANTILES, Figure.exactly(bounds[0])), Figure.exactly(0.0)
    else:
        levels = ranks.quantiles(ordered, _LEVELS, unread, bounds, confidence)
        quantiles = dict(zip(QUANTILES, levels.figures(exact=not unread), strict=True))
        [mad] = ranks.mad(ordered, unread, bounds, confidence).figures(exact=not unread)
    histogram = _histogram(column, ordered, facts, confidence)
    if column.kind == "time":
        extremes = cells(facts.extremes, column.name)
        quantiles = {
            name: Figure(*as_times([f.value, f.low, f.high], extremes), f.exact)  # type: ignore[call-arg]
            for name, f in quantiles.items()
        }
        return replace(profile, quantiles=quantiles, histogram=histogram)
    moments = known.moments
    return replace(
        profile,
        zeros=known.zeros,
        mean=moments.mean,
        std=_defined(moments.std),
        skew=_defined(moments.skew),
        kurtosis=_defined(moments.kurtosis),
        mad=mad,
        quantiles=quantiles,
        histogram=histogram,
    )


def _defined(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _top_values(valid: pl.Series, profile: ColumnProfile, confidence: float) -> list[TopValue]:
    seen = valid.rename("value").value_counts(name="rows")
    if len(valid) < profile.count:
        seen = seen.filter(pl.col("rows") >= _FEWEST_SIGHTINGS)
    order = [pl.col("rows"), pl.col("value").cast(pl.String)]
    top = seen.top_k(TOP_VALUES, by=order, reverse=[False, True]).sort(
        order, descending=[True, False]
    )
    # The commonest were picked from many, and luck had as many chances to flatter them.
    chances = max(1, profile.distinct.value / TOP_VALUES)
    rows = intervals.counts(
        top["rows"].to_numpy(), len(valid), profile.count, 1 - (1 - confidence) / chances
    )
    return list(map(TopValue, top["value"], rows))


def _histogram(column: Column, ordered: Ordered, facts: Facts, confidence: float) -> list[Bin]:
    bounds, total = facts.bounds(column.name), facts[column.name].count
    is_time = column.kind == "time"
    is_whole = column.parsed_dtype.is_integer() or column.parsed_dtype == pl.Date
    edges = choose_edges(ordered, bounds, is_whole=is_whole, is_round=not is_time)
    rows = intervals.counts(edges.count(ordered.values), len(ordered.values), total, confidence)
    marks = edges.values.tolist()
    if is_time:
        marks = as_times(marks, cells(facts.extremes, column.name))
    return [
        Bin(marks[i], marks[i + 1], count, edges.is_overflow(i)) for i, count in enumerate(rows)
    ]


def as_times(values: list[float], extremes: pl.Series) -> list[Any]:
    """Undo `floats`, staying within a column's extremes: a day after 9999-12-31 is no date."""
    ends = extremes.to_physical().drop_nulls().sort()
    whole = pl.Series(values, dtype=pl.Float64).round().cast(pl.Int128, strict=False)
    return whole.clip(ends[0], ends[-1]).cast(pl.Int64).cast(extremes.dtype).to_list()
