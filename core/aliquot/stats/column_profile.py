"""The profile of one column: exact statistics from the first pass, and its shape from a sample."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.engine.columns import Floats, Integers, cells, floats, present
from aliquot.engine.results import Figure, has_nanoseconds, scalars
from aliquot.io.schema import Column, Kind, TableSchema
from aliquot.sampling.column_stats import BlockStats, ColumnStats, Moments
from aliquot.sampling.packing import to_array
from aliquot.sampling.sketches import Range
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
        if reach > 0 and not (is_whole and high - low < count):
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
    """Plain numbers are exact, unless they are in `estimates`. A `Figure` says whether it is."""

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
    estimates: dict[str, Figure] = field(default_factory=dict)
    """The intervals of the plain numbers that are estimates, as they may be under rules."""

    def figure(self, name: str) -> Figure:
        """A plain number such as `mean`, with its interval if it is an estimate."""
        return self.estimates.get(name) or Figure.exactly(getattr(self, name))


@dataclass(frozen=True)
class Draw:
    """How a column's values were drawn: as those of `read` rows, at random from `total`."""

    read: int
    total: int
    confidence: float
    bounds: Range
    """Where all of the column's values lie."""
    extremes: pl.Series
    """Values in the column's own type, with the least and the greatest among them."""

    @property
    def unread(self) -> float:
        return 1 - self.read / self.total

    def counts(self, hits: npt.ArrayLike, chances: float = 1) -> list[Figure]:
        confidence = 1 - (1 - self.confidence) / chances if chances > 1 else self.confidence
        return intervals.counts(hits, self.read, self.total, confidence)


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
    profile = counts_only(column, known, distinct)
    if not known.count or column.kind == "other":
        return profile
    extremes, total = cells(stats.extremes, column.name), known.count
    bounds = stats.bounds(column.name) if column.kind in ("number", "time") else (0, 1)
    draw = Draw(len(valid), total, confidence, bounds, extremes)
    if column.kind == "boolean":
        top = _ranked(map(Figure.exactly, (known.zeros, total - known.zeros)))
        return replace(profile, mean=known.moments.mean, top_values=top)
    profile = with_shape(profile, column, valid, stats, draw)
    if column.kind == "text":
        return profile
    if known.min == known.max:
        ends = _ends(extremes)
        profile = _with_quantiles(profile, column, ends, replace(draw, read=total))
    if column.kind == "time":
        return profile

    moments, mean = known.moments, digits.mean(known, valid.dtype)
    if known.min == known.max:
        mean = profile.quantiles["median"].value
    elif digits.is_narrow(max(map(abs, bounds)), moments.std):
        moments = _moments_about(known.min, scan(column.name) if draw.unread else [valid])
        [mean] = digits.typed([Fraction(known.min) + Fraction(moments.mean)], valid.dtype)
    return replace(
        profile,
        zeros=known.zeros,
        mean=mean,
        std=_defined(moments.std),
        skew=_defined(moments.skew),
        kurtosis=_defined(moments.kurtosis),
    )


def counts_only(column: Column, stats: ColumnStats, distinct: Figure) -> ColumnProfile:
    counts = stats.count, stats.missing, stats.errors, distinct
    return ColumnProfile(column.name, column.type_name, column.kind, *counts, stats.min, stats.max)


def with_shape(
    profile: ColumnProfile, column: Column, valid: pl.Series, stats: BlockStats, draw: Draw
) -> ColumnProfile:
    """With what always comes from a sample: top values, or quantiles and a histogram."""
    if column.kind == "text":
        return replace(profile, top_values=_top_values(valid, profile.distinct.value, draw))
    if column.kind == "boolean":
        return replace(profile, top_values=_ranked(draw.counts(np.bincount(valid, minlength=2))))
    ordered = Ordered.of(floats(valid))
    profile = replace(profile, histogram=_histogram(column, ordered, stats, draw))
    return _with_quantiles(profile, column, valid, draw, ordered)


def _with_quantiles(
    profile: ColumnProfile,
    column: Column,
    valid: pl.Series,
    draw: Draw,
    ordered: Ordered | None = None,
) -> ColumnProfile:
    ordered, extremes = ordered or Ordered.of(floats(valid)), _ends(draw.extremes)
    unread, bounds, confidence = draw.unread, draw.bounds, draw.confidence
    reach = float(np.abs(floats(extremes)).max())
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
    if column.kind == "time":
        return replace(profile, quantiles=quantiles)
    if is_long and len(valid):
        middle = valid.sort()[len(valid) // 2]
        ordered = Ordered.of(digits.offsets(valid, middle))
        bounds = tuple(digits.offsets(extremes, middle))
    [mad] = intervals.mad(ordered, unread, bounds, confidence).figures(exact=not unread)
    return replace(profile, quantiles=quantiles, mad=mad)


def _ends(extremes: pl.Series) -> pl.Series:
    return extremes.alias("").drop_nulls().sort()[[0, -1]]


def _ranked(false_and_true: Iterable[Figure]) -> list[TopValue]:
    both = map(TopValue, ("false", "true"), false_and_true)
    return sorted((top for top in both if top.rows.value), key=lambda top: -top.rows.value)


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


def _top_values(valid: pl.Series, distinct: float, draw: Draw) -> list[TopValue]:
    seen = valid.rename("value").value_counts(name="rows")
    if draw.unread:
        seen = seen.filter(pl.col("rows") >= _FEWEST_SIGHTINGS)
    order = [pl.col("rows"), pl.col("value").cast(pl.String)]
    top = seen.top_k(TOP_VALUES, by=order, reverse=[False, True]).sort(
        order, descending=[True, False]
    )
    # The commonest were picked from many, and luck had as many chances to flatter them.
    rows = draw.counts(top["rows"].to_numpy(), chances=distinct / TOP_VALUES)
    return list(map(TopValue, top["value"], rows))


def _histogram(column: Column, ordered: Ordered, stats: BlockStats, draw: Draw) -> list[Bin]:
    bounds = stats.bounds(column.name)
    is_time = column.kind == "time"
    is_whole = column.parsed_dtype.is_integer() or column.parsed_dtype == pl.Date
    edges = choose_edges(ordered, bounds, is_whole=is_whole, is_round=not is_time)
    rows = draw.counts(edges.count(ordered.values))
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
