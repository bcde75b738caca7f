"""The profile of a column whose statistics no pass recorded, as rules change it or drop rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import ROW, cells, floats, present
from aliquot.engine.results import Figure, Intervals
from aliquot.io.schema import Column, TableSchema
from aliquot.sampling.aggregate import Sample
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.column_stats import BlockStats, ColumnStats
from aliquot.sampling.packing import pack
from aliquot.sampling.sketches import BLOCK, Range
from aliquot.stats import delta_method, digits, intervals
from aliquot.stats.column_profile import ColumnProfile, Draw, counts_only, with_shape

_COUNTS = ("count", "missing", "errors", "zeros")
_MOMENTS = ("mean", "std", "skew", "kurtosis")


@dataclass(frozen=True)
class Tail:
    """The extreme rows, which are evaluated exactly, and where the other rows' values lie."""

    blocks: Blocks
    recorded: Mapping[str, tuple[pl.DataFrame, Range]]
    """The same of columns whose range a rule left unknown, where a pass has since found it."""

    @cached_property
    def rows(self) -> pl.DataFrame:
        return self._with_recorded(self.blocks.tail_rows)

    @cached_property
    def places(self) -> pl.DataFrame:
        """They include the rows that rules drop."""
        return self._with_recorded(self.blocks.tail_places[ROW, BLOCK])

    def rest_range(self, name: str) -> Range:
        """An unknown end is infinite."""
        ranges = [self.blocks.bounds(name), self.blocks.rest_range(name)]
        lows, highs = zip(*ranges, *self.recorded.get(name, ())[1:], strict=True)
        return max(lows), min(highs)

    def _with_recorded(self, rows: pl.DataFrame) -> pl.DataFrame:
        more = [own[rows.columns] for own, _ in self.recorded.values()]
        return pl.concat([rows, *more]).unique(ROW, maintain_order=True) if more else rows


def measured(column: Column, stored: pl.Series) -> BlockStats:
    return BlockStats.of(TableSchema((column,)), pack(stored.to_frame(column.name)), [len(stored)])


def estimate_column(
    column: Column, drawn: pl.Series, in_tail: pl.Series, tail: Tail, sample: Sample
) -> ColumnProfile:
    """From the stored cells of the rows `drawn`, of which those `in_tail` are in the tail too."""
    name, blocks = column.name, tail.blocks
    rest, certain = drawn.filter(~in_tail), cells(tail.rows, name)
    parts = [measured(column, own) for own in (rest, certain)]
    seen, valid = BlockStats.join(parts[0].schema, parts), present(column.parse(drawn))
    origin = blocks.compiled.lineage(name).origin if blocks.is_stored(name) else None
    outer = None if origin is None else blocks.base.stats[origin]

    hits, known = ([getattr(part[name], count) for count in _COUNTS] for part in parts)
    scaled = intervals.counts(hits, sample.rest_rows, sample.rest_table_rows, sample.confidence)
    estimates = {
        count: _count(figure, more, getattr(outer, count, math.inf))
        for count, figure, more in zip(_COUNTS, scaled, known, strict=True)
    }
    most = math.inf if origin is None else blocks.base.distinct[origin].high
    distinct = _distinct(valid, column.parse(certain), estimates["count"], most, sample)
    profile = counts_only(column, seen[name], distinct)
    if seen[name].count and column.kind != "other":
        bounds, extremes = blocks.bounds(name), seen.extremes.get_column(name)
        if column.kind == "time" and origin is not None:
            stats = blocks.base.stats
            bounds, extremes = stats.bounds(origin), stats.extremes.get_column(origin)
        draw = Draw(sample.rows, sample.table_rows, sample.confidence, bounds, extremes)
        profile = with_shape(profile, column, valid, seen, draw)
        estimates |= _extremes(column, seen[name], outer, tail)
        if column.kind in ("number", "boolean"):
            estimates |= _moments(column, rest, certain, tail, sample)
    if column.kind != "number":
        del estimates["zeros"]
    values: dict[str, Any] = {key: figure.value for key, figure in estimates.items()}
    return replace(profile, **values, estimates={k: f for k, f in estimates.items() if not f.exact})


def _count(rest: Figure, in_tail: int, most: float) -> Figure:
    """A column that no rule changed has at most as many such cells as before rows were dropped."""
    value, low, high = (min(end + in_tail, most) for end in (rest.value, rest.low, rest.high))
    return Figure(value, low, high, low == high)


def _distinct(
    valid: pl.Series, certain: pl.Series, count: Figure, most: float, sample: Sample
) -> Figure:
    """Hard bounds around the first-order jackknife of Haas and Stokes, which only guesses."""
    low = pl.concat([valid, present(certain)]).n_unique()
    high = max(low, min(most, low + sample.table_rows - sample.rows_read, count.high))
    singles = int(valid.is_unique().sum()) / max(len(valid), 1)
    guess = round(low / (1 - sample.unread_share * singles))
    return Figure(max(low, min(guess, high, count.value)), low, high, low == high)


def _extremes(
    column: Column, seen: ColumnStats, outer: ColumnStats | None, tail: Tail
) -> dict[str, Figure]:
    """What was seen is a bound, and the table's own if no unread row can lie beyond it.

    The other end of its interval is None if nothing bounds it.
    """
    low: Any
    high: Any
    low, high = (outer.min, outer.max) if outer else (None, None)
    if column.kind == "number":
        least, most = tail.rest_range(column.name)
        is_rounded = digits.is_long(column.parsed_dtype, float(max(-seen.min, seen.max)))
        if not is_rounded:
            low, high = min(seen.min, least, key=float), max(seen.max, most, key=float)
    return {
        "min": Figure(seen.min, low, seen.min, low == seen.min),
        "max": Figure(seen.max, seen.max, high, high == seen.max),
    }


def _moments(
    column: Column, rest: pl.Series, certain: pl.Series, tail: Tail, sample: Sample
) -> dict[str, Figure]:
    parts, name = [present(column.parse(own)) for own in (rest, certain)], column.name
    first = pl.concat(parts)[0]
    is_long = column.kind == "number" and digits.is_long(column.parsed_dtype, abs(float(first)))
    origin = float(first) if is_long else 0
    values = [digits.offsets(own, first) if is_long else floats(own) for own in parts]
    sampled, known = (delta_method.Rows(np.zeros(len(v), np.int64), {name: v}) for v in values)
    low, high = tail.rest_range(name)
    design = delta_method.Design(sample.rest_rows, sample.rest_table_rows, 1, sample.confidence)
    slack, found = np.spacing(abs(origin)) * is_long, {}
    ranges = [(low - origin - slack, high - origin + slack)]
    for statistic in _MOMENTS if column.kind == "number" else ("mean",):
        bands = delta_method.PowerSums.of(statistic, [name], sampled, known, design).intervals(
            ranges
        )
        if statistic == "mean":
            value, least, most = (part + origin for part in bands.parts)
            bands = Intervals(value, least - slack, most + slack).within(tail.blocks.bounds(name))
        [figure] = (bands.within((0, math.inf)) if statistic == "std" else bands).figures(
            exact=False
        )
        if math.isfinite(figure.value):
            found[statistic] = figure
    return found
