"""The profile of one column: exact statistics from the shuffle, and its shape from a sample."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from aliquot.engine.columns import Floats, Integers, cells, floats, present
from aliquot.engine.results import Figure, has_nanoseconds, scalars
from aliquot.io.schema import Column, Kind, TableSchema
from aliquot.sampling.column_stats import BlockStats, Moments
from aliquot.sampling.packing import to_array
from aliquot.stats import digits, intervals
from aliquot.stats.intervals import Ordered

BINS = 30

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
class Bin:
    start: Any
    end: Any
    """The bin holds values up to this one, and the last bin this one too."""
    rows: Figure
    is_overflow: bool
    """Whether it gathers a long tail, and so is not to scale."""


@dataclass(frozen=True)
class Edges:
    values: Floats
    overflows: tuple[bool, bool]

    def count(self, ordered: Floats) -> Integers:
        return np.diff([0, *np.searchsorted(ordered, self.values[1:-1]), len(ordered)])

    def is_overflow(self, index: int) -> bool:
        low, high = self.overflows
        return (low and index == 0) or (high and index == len(self.values) - 2)


def choose_edges(
    ordered: Ordered,
    bounds: tuple[float, float],
    *,
    is_whole: bool,
    is_round: bool = True,
    count: int = BINS,
) -> Edges:
    """Equal bins over the bulk of the values, and one more for a tail that would squash them."""
    low, high = bounds
    if len(ordered.values):
        near, far = ordered.quantile([0.005, 0.995]).tolist()
        reach = (far - near) / 2
        if reach > 0:
            low, high = near if near - low > reach else low, far if high - far > reach else high
    step = high / count - low / count
    if step < np.spacing(max(abs(low), abs(high))) * 4 or step > 1e300:
        return Edges(np.array(bounds), (False, False))
    if is_round:
        power = 10.0 ** math.floor(math.log10(step))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= step)
    step = max(1, math.ceil(step)) if is_whole else step
    start = math.floor(low / step) * step if is_round else low
    bins = (high - start) // step + 1 if is_whole else math.ceil((high - start) / step - 1e-9)
    inner = start + step * np.arange(bins + 1)
    if is_round and not is_whole:
        inner = inner.round(-math.floor(math.log10(step)))
    slack = step * 1e-6
    before = [bounds[0]] if bounds[0] < inner[0] - slack else []
    after = [bounds[1]] if bounds[1] > inner[-1] + (-0.5 if is_whole else slack) else []
    return Edges(np.array([*before, *inner, *after]), (bool(before), bool(after)))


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
    mean: Any = None
    """A float, or where that would drop digits an integer or a `Decimal`. So are the quantiles."""
    std: float | None = None
    skew: float | None = None
    kurtosis: float | None = None
    mad: Figure | None = None
    quantiles: dict[str, Figure] = field(default_factory=dict)
    """For dates and times, the figures hold values of the column's type."""
    histogram: list[Bin] = field(default_factory=list)
    top_values: list[TopValue] = field(default_factory=list)


def summarise(
    column: Column,
    parsed: pl.Series,
    stats: BlockStats,
    distinct: Figure | None,
    confidence: float,
    scan: Callable[[str], Iterable[pl.Series]],
) -> ColumnProfile:
    """Profile a column from a sample of its parsed view. All of it gives `distinct` as well.

    `scan` gives a whole column in parts. Only one whose recorded moments are rounded needs it.
    """
    known, valid = stats[column.name], present(parsed)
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

    ordered, bounds = Ordered.of(floats(valid)), stats.bounds(column.name)
    unread = 1 - len(valid) / known.count
    extremes = cells(stats.extremes, column.name).drop_nulls().sort()[[0, -1]]
    histogram = _histogram(column, ordered, stats, confidence)
    if known.min == known.max:
        valid, ordered, unread = extremes, Ordered.of(floats(extremes)), 0
    reach = max(map(abs, bounds))
    is_long = has_nanoseconds(valid.dtype) or digits.is_long(valid.dtype, reach)
    if (is_long or valid.dtype.is_decimal()) and not unread:
        quantiles = _exact_quantiles(valid)
    else:
        levels = intervals.quantiles(ordered, _LEVELS, unread, bounds, confidence)
        if is_long:
            low, high = np.nextafter(levels.low, -np.inf), np.nextafter(levels.high, np.inf)
            levels = replace(levels, low=low, high=high)
        parts = [
            scalars(_as_times(part.tolist(), extremes)) if column.kind == "time" else part.tolist()
            for part in levels.parts
        ]
        quantiles = dict(
            zip(QUANTILES, map(partial(Figure, exact=not unread), *parts), strict=True)
        )
    profile = replace(profile, quantiles=quantiles, histogram=histogram)
    if column.kind == "time":
        return profile

    if is_long and len(valid):
        middle = valid.sort()[len(valid) // 2]
        ordered = Ordered.of(digits.offsets(valid, middle))
        bounds = tuple(digits.offsets(extremes, middle))
    [mad] = intervals.mad(ordered, unread, bounds, confidence).figures(exact=not unread)
    moments, mean = known.moments, digits.mean(known, valid.dtype)
    if known.min == known.max:
        mean = quantiles["median"].value
    elif digits.is_narrow(reach, moments.std):
        moments = _moments_about(known.min, scan(column.name) if unread else [valid])
        [mean] = digits.typed([Fraction(known.min) + Fraction(moments.mean)], valid.dtype)
    return replace(
        profile,
        zeros=known.zeros,
        mean=mean,
        std=_defined(moments.std),
        skew=_defined(moments.skew),
        kurtosis=_defined(moments.kurtosis),
        mad=mad,
    )


def as_approximate(profile: ColumnProfile) -> ColumnProfile:
    """For a column whose values lose digits as they are parsed."""
    return replace(
        profile,
        distinct=replace(profile.distinct, high=profile.count, exact=False),
        mad=profile.mad and replace(profile.mad, exact=False),
        quantiles={name: replace(q, exact=False) for name, q in profile.quantiles.items()},
    )


def _exact_quantiles(valid: pl.Series) -> dict[str, Figure]:
    ordered, count = valid.sort(), len(valid)
    ordered = ordered.to_physical() if valid.dtype.is_temporal() else ordered
    values = []
    for q in QUANTILES.values():
        below = int((count - 1) * Fraction(repr(q)))
        above = min(below + 1, count - 1)
        values.append(digits.interpolate(ordered[below], ordered[above], count, q))
    typed = scalars(digits.typed(values, valid.dtype))
    return dict(zip(QUANTILES, map(Figure.exactly, typed), strict=True))


def _moments_about(origin: Any, parts: Iterable[pl.Series]) -> Moments:
    schema = TableSchema((Column("offset", pl.Float64()),))
    offsets = (pl.Series(digits.offsets(part, origin)) for part in parts if len(part))
    measured = (BlockStats.of(schema, [to_array(part)], [len(part)]) for part in offsets)
    return BlockStats.join(schema, measured)["offset"].moments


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


def _histogram(column: Column, ordered: Ordered, stats: BlockStats, confidence: float) -> list[Bin]:
    bounds, total = stats.bounds(column.name), stats[column.name].count
    is_time = column.kind == "time"
    is_whole = column.parsed_dtype.is_integer() or column.parsed_dtype == pl.Date
    edges = choose_edges(ordered, bounds, is_whole=is_whole, is_round=not is_time)
    rows = intervals.counts(edges.count(ordered.values), len(ordered.values), total, confidence)
    marks = edges.values.tolist()
    if is_time:
        marks = _as_times(marks, cells(stats.extremes, column.name)).to_list()
    return [
        Bin(marks[i], marks[i + 1], count, edges.is_overflow(i)) for i, count in enumerate(rows)
    ]


def _as_times(values: list[float], extremes: pl.Series) -> pl.Series:
    """Undo `floats`, staying within a column's extremes: a day after 9999-12-31 is no date."""
    ends = extremes.to_physical().drop_nulls().sort()
    whole = pl.Series(values, dtype=pl.Float64).round().cast(pl.Int128, strict=False)
    return whole.clip(ends[0], ends[-1]).cast(pl.Int64).cast(extremes.dtype)
