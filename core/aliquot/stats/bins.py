"""A column's values sorted into a few numbered bins that make a readable axis.

Bins are chosen from a sample, so they always end in catch-alls: no value lacks one.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import Floats, floats, present
from aliquot.engine.formatting import format_in_full
from aliquot.errors import AliquotError
from aliquot.io.schema import Column
from aliquot.stats.column_profile import BINS, choose_edges
from aliquot.stats.intervals import Ordered

Codes = npt.NDArray[np.unsignedinteger[Any]]

MISSING, OTHER = "(missing)", "(other)"
TOP_VALUES = 8
UNITS = {
    "s": "second",
    "m": "minute",
    "h": "hour",
    "d": "day",
    "w": "week",
    "mo": "month",
    "q": "quarter",
    "y": "year",
}
PERIODS = {
    "1s": 1,
    "10s": 10,
    "1m": 60,
    "10m": 600,
    "1h": 3600,
    "6h": 21_600,
    "1d": 86_400,
    "1w": 604_800,
    "1mo": 2_629_800,
    "1q": 7_889_400,
    "1y": 31_557_600,
    "10y": 315_576_000,
    "100y": 3_155_760_000,
}
"""With their seconds."""
PLAUSIBLE_YEARS = (1000, 3000)
"""Beyond them, a date stands for "never" or "always"."""
_FACTORS = ((1, 1.6, 2.5, 4, 6.3), (1, 2, 5))
_CROWDED = 0.45
"""With this share of the values in the first of equal bins, the others say too little."""
_DAY, _HUGE = 86_400 * 10**9, 1e290


@dataclass(frozen=True, eq=False)
class Categories:
    """A bin for each of `values`, one for all others, and one for missing cells."""

    column: Column
    values: pl.Series

    @classmethod
    def commonest(cls, column: Column, sample: pl.Series, count: int = TOP_VALUES) -> Self:
        seen = _plain(present(sample)).alias("value").value_counts(name="rows")
        # A last bin for all others that held one value would only hide its name.
        count += seen.height == count + 1
        top = seen.sort("rows", "value", descending=[True, False])["value"].head(count)
        return cls(column, top if column.kind == "text" else top.sort())

    def __len__(self) -> int:
        return len(self.values) + 2

    @cached_property
    def labels(self) -> list[str]:
        return [*self.values.cast(pl.String), OTHER, MISSING]

    def codes(self, values: pl.Series) -> Codes:
        count = len(self.values)
        known = pl.Enum(self.values.cast(pl.String))
        words = (_plain(values) if count else values.is_null()).cast(pl.String)
        places = words.cast(known, strict=False).to_physical().cast(pl.UInt32)
        return _with_missing(places.fill_null(count).to_numpy(), values, len(self))


@dataclass(frozen=True, eq=False)
class Ranges:
    """A bin below the `edges`, one from each up to the next, one above, and one for missing cells."""

    column: Column
    edges: pl.Series
    period: str = ""
    """How long each bin is, if the edges are dates."""
    is_logarithmic: bool = False

    @classmethod
    def at(cls, column: Column, edges: list[Any]) -> Self:
        """With a user's own edges."""
        dtype = pl.Float64 if column.kind == "number" else column.parsed_dtype
        try:
            typed = pl.Series(edges, strict=False).cast(dtype, strict=False)
        except pl.exceptions.PolarsError:
            typed = pl.Series(dtype=dtype)
        if len(typed) < 2 or typed.has_nulls() or not (np.diff(floats(typed)) > 0).all():
            raise AliquotError(
                f"The edges of the bins of {column.name!r} must be two or more rising values of "
                f"its type, {column.type_name}, not {edges!r}."
            )
        return cls(column, typed)

    def __len__(self) -> int:
        return len(self.edges) + 2

    @cached_property
    def marks(self) -> list[str]:
        """The edges as text."""
        if self.period:
            length = PERIODS[self.period]
            shown = 4 if length >= PERIODS["1y"] else 10 if length >= PERIODS["1d"] else 16
            return [str(edge)[: shown if length >= 60 else 19] for edge in self.edges]
        if self.column.kind == "time":
            return [str(edge).partition(".")[0] for edge in self.edges]
        return list(map(format_in_full, self.edges))

    @property
    def is_long(self) -> bool:
        """Whether it has so many periods that it takes a wide chart."""
        return bool(self.period) and len(self.edges) > 2 * BINS + 2

    @property
    def is_of_single_values(self) -> bool:
        return self.edges.dtype.is_integer() and bool((self.edges.diff() == 1).all())

    @cached_property
    def labels(self) -> list[str]:
        marks = self.marks
        if self.is_of_single_values or self.period == "1d":
            inner = marks[:-1]
        else:
            inner = [f"{start} up to {end}" for start, end in pairwise(marks)]
        return [f"below {marks[0]}", *inner, f"{marks[-1]} and above", MISSING]

    def codes(self, values: pl.Series) -> Codes:
        edges = self.edges
        if values.dtype == pl.Float32:  # Its 0.1 is not the wider type's.
            edges = edges.cast(pl.Float32)
        if edges.dtype.is_temporal() or (edges.dtype.is_integer() and values.dtype == pl.Int64):
            ends, numbers = (own.to_physical().fill_null(0).to_numpy() for own in (edges, values))
        else:
            ends, numbers = floats(edges), floats(values)
        return _with_missing(np.searchsorted(ends, numbers, "right"), values, len(self))


Bins = Categories | Ranges


def choose_bins(
    column: Column, sample: pl.Series, extremes: pl.Series | None = None, count: int | None = None
) -> Bins:
    """About `count` ranges, or as many of the commonest values. `extremes` may be outside the sample."""
    if column.kind == "other":
        raise AliquotError(f"Column {column.name!r} holds {column.type_name}, which has no bins.")
    valid = present(sample)
    seen = valid if extremes is None else pl.concat([valid, present(extremes)])
    if column.parsed_dtype in (pl.Date, pl.Datetime):
        valid, seen = (
            own.filter(own.dt.year().is_between(*PLAUSIBLE_YEARS)) for own in (valid, seen)
        )
    if seen.is_empty():
        return Categories(column, pl.Series(dtype=pl.String))
    if column.kind != "time" and (column.kind != "number" or seen.n_unique() <= 2):
        return Categories.commonest(column, seen, count or TOP_VALUES)
    valid, count = valid if len(valid) else seen, count or BINS
    if column.parsed_dtype in (pl.Date, pl.Datetime):
        return _periods(column, valid, seen, count)
    if column.parsed_dtype == pl.Time:
        hours = np.minimum(np.arange(25) * (_DAY // 24), _DAY - 1)
        return Ranges(column, pl.Series(hours).cast(pl.Time))
    if column.kind == "time":
        valid, seen = (own.dt.total_seconds(fractional=True) for own in (valid, seen))
        edges, is_logarithmic = _round_edges(valid, seen, count)
        spans = pl.Series(edges * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
        typed = spans.cast(column.parsed_dtype).unique(maintain_order=True)
        return Ranges(column, typed, is_logarithmic=is_logarithmic)
    edges, is_logarithmic = _round_edges(valid, seen, count)
    is_whole = valid.dtype.is_integer() and np.abs(edges).max() < 2**63
    typed = pl.Series(edges, dtype=pl.Float64).cast(pl.Int64 if is_whole else pl.Float64)
    return Ranges(column, typed, is_logarithmic=is_logarithmic)


def used_codes(bins: Bins, *amounts: Floats) -> list[int]:
    """The regular bins, and the catch-alls that hold something."""
    is_used = np.count_nonzero(np.nan_to_num(np.array(amounts)), axis=0) > 0
    is_used[int(isinstance(bins, Ranges)) : -2] = True
    return np.flatnonzero(is_used).tolist()


def _period_for(column: Column, seconds: float, most: int) -> str:
    """The shortest of the usual periods that cuts a span into no more than `most`."""
    least = max(seconds / most, PERIODS["1d"] if column.parsed_dtype == pl.Date else 0)
    return next((name for name, length in PERIODS.items() if length >= least), "100y")


def _periods(column: Column, valid: pl.Series, seen: pl.Series, count: int) -> Ranges:
    ordered, first, last = valid.sort(), seen.sort()[:1], seen.sort()[-1:]
    near, far = (ordered[[int(q * (len(valid) - 1))]] for q in (0.005, 0.995))

    def seconds(start: pl.Series, end: pl.Series) -> float:
        return float((end - start).dt.total_seconds(fractional=True).item())

    if reach := seconds(near, far) / 2:
        first = near if seconds(first, near) > reach else first
        last = far if seconds(far, last) > reach else last
    period = _period_for(column, seconds(first, last), 2 * count)
    start, end = first.dt.truncate(period), last.dt.truncate(period).dt.offset_by(period)
    spaced = pl.date_range if column.parsed_dtype == pl.Date else pl.datetime_range
    edges = pl.select(spaced(pl.lit(start).first(), pl.lit(end).first(), period)).to_series()
    return Ranges(column, edges.cast(column.parsed_dtype).alias(""), period)


def _round_edges(valid: pl.Series, seen: pl.Series, count: int) -> tuple[Floats, bool]:
    """Equal steps over the bulk of the values, or growing ones if a tail is that heavy."""
    ordered = Ordered.of(floats(valid).clip(-_HUGE, _HUGE))
    every = np.unique(floats(seen).clip(-_HUGE, _HUGE))
    low, high, is_whole = float(every[0]), float(every[-1]), valid.dtype.is_integer()
    if 1 < len(every) <= count:  # Bins between the values would make a comb.
        count = round(min(count, (high - low) / float(np.diff(every).min())))
    chosen = choose_edges(ordered, (low, high), is_whole=is_whole, count=count)
    edges = np.unique(chosen.values[chosen.overflows[0] : len(chosen.values) - chosen.overflows[1]])
    if edges[-1] == high or len(edges) == 1:
        step = edges[-1] - edges[-2] if len(edges) > 1 else 1
        edges = np.append(edges, max(float(f"{high + step:.15g}"), np.nextafter(high, np.inf)))
    positive = ordered.values[ordered.values > 0]
    is_finest = len(every) <= BINS or (is_whole and edges[1] - edges[0] == 1)
    if low < 0 or is_finest or not len(positive) or np.mean(positive < edges[1]) < _CROWDED:
        return edges, False
    least = float(np.quantile(positive, 0.005, method="lower"))
    powers = range(math.floor(math.log10(least)), math.floor(math.log10(high)) + 2)
    factors = next((own for own in _FACTORS if len(own) * (len(powers) - 1) <= count), (1,))
    steps = np.array([float(f"{factor}e{power}") for power in powers for factor in factors])
    steps = np.unique(np.ceil(steps)) if is_whole else steps
    steps = steps[steps.searchsorted(least, "right") - 1 : steps.searchsorted(high, "right") + 1]
    steps = steps[np.isfinite(steps)][: 2 * count]
    return (np.append(0.0, steps) if low < steps[0] else steps), True


def _plain(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        return values.replace(0, 0)  # As text, -0.0 is not 0.0.
    return values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum) else values


def _with_missing(places: npt.NDArray[Any], values: pl.Series, bins: int) -> Codes:
    codes = places.astype(np.min_scalar_type(bins))
    if values.has_nulls():
        codes[values.is_null().to_numpy()] = bins - 1
    return codes
