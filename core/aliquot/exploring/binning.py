"""One measure of the selected rows in every bin of several charts, as one Aggregate."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import ROW, Floats, Integers, cells, floats
from aliquot.engine.results import Figure, Intervals
from aliquot.engine.stopping import StoppingRule
from aliquot.exploring.looks import Reading
from aliquot.exploring.selection import passing
from aliquot.sampling.aggregate import NO_TAIL, Aggregate, Batch, Sample
from aliquot.sampling.blocks import Blocks
from aliquot.sql import answer, expression_stats
from aliquot.sql.matching import Matched, Matcher, Matches
from aliquot.sql.query import Expression, Measure, Query
from aliquot.sql.sandbox import Part
from aliquot.stats.bins import Bins, Codes
from aliquot.stats.delta_method import Rows
from aliquot.stats.intervals import scaled_counts

T = TypeVar("T")

Grid = tuple[Bins, ...]
"""A chart's axes. With none, all rows are in one cell."""
COUNT = Measure("count", ())


@dataclass(frozen=True)
class Binned:
    rows: Figure
    """How many rows are selected."""
    total: Figure
    """The measure of them all."""
    cells: list[Intervals]
    """For each grid, with a dimension for each of its axes."""
    counts: list[Floats]
    """Likewise, how many rows each cell has."""
    reading: Reading

    @property
    def is_too_few(self) -> bool:
        """Whether so few selected rows were read that their charts would be mostly gaps."""
        reading = self.reading
        return not reading.exact and self.rows.value * reading.rows_read < 30 * reading.table_rows


class CodeCache:
    """The bins of the sampled rows, a byte each, so that a new selection only has to count."""

    def __init__(self, blocks: Iterable[int] = ()) -> None:
        self._blocks, self._kept = set(blocks), dict[Hashable, Any]()

    def __reduce__(self) -> tuple[Any, ...]:
        return CodeCache, ()

    def covers(self, blocks: Integers | None) -> bool:
        return blocks is not None and len(blocks) > 0 and self._blocks.issuperset(blocks.tolist())

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept


@dataclass(frozen=True)
class _Tally:
    """Some selected rows. Counts need only `counts`; any other measure keeps the rows."""

    counts: list[Integers]
    """For each grid, without the rows that are counted with the tail index."""
    cells: list[Codes] = field(default_factory=list)
    values: Floats = field(default_factory=lambda: np.empty(0))
    is_tail: npt.NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, bool))


@dataclass(frozen=True)
class _State:
    drawn: _Tally
    tail: _Tally


class Binning(Aggregate[_State, Binned]):
    """The intervals are those of a query grouped by the bins, without a query for each chart.

    A measure other than the count is of one column of numbers, and keeps the rows that it reads.
    """

    columns: list[str]
    batch_rows = 500_000

    def __init__(
        self,
        blocks: Blocks,
        grids: Sequence[Grid],
        where: Expression | None = None,
        measure: Measure = COUNT,
        codes: CodeCache | None = None,
    ) -> None:
        self.blocks, self.grids, self.where, self.measure = blocks, [(), *grids], where, measure
        self._codes, query = codes or CodeCache(), Query((measure,), where, ())
        self._asked = list(query.columns)
        drawn = (bins.column.name for grid in grids for bins in grid)
        self.columns = sorted({*self._asked, *drawn})
        self._matcher = Matcher(blocks, query) if measure.arguments else None
        records = [expression_stats.find(blocks, a, where) for a in measure.arguments]
        self._recorded = [record.tail_rows for record in records if record]
        places = blocks.tail_places if blocks.has_tail(self.columns) else NO_TAIL.to_frame()
        self.tail_places = expression_stats.joined_tails(places, self._recorded)

    def initial(self, no_rows: Batch) -> _State:
        def read() -> pl.DataFrame:
            stored = self.blocks.tail_rows_for(self.columns)
            return self.blocks.schema.parse(expression_stats.joined_tails(stored, self._recorded))

        rows = self._codes.get((*self.columns, self.tail_places.height), read)
        tail = self._tally(rows, np.zeros(rows.height, bool), partial(_codes_at, rows))
        return _State(self._nothing, tail)

    def partial(self, batch: Batch) -> _State:
        parsed = cache(batch.parsed)
        if batch.blocks is None or not self._codes.covers(batch.blocks):
            codes = partial(_codes_at, parsed())
            return _State(self._tally(parsed(), batch.in_tail(parsed()), codes), self._nothing)
        run, asked = batch.blocks.tobytes(), batch.arrow([*self._asked, ROW])

        def cached(bins: Bins, places: Integers) -> Codes:
            name = bins.column.name
            return self._codes.get((run, bins), lambda: bins.codes(cells(parsed(), name)))[places]

        in_tail = self._codes.get((run, self.tail_places.height), lambda: batch.in_tail(asked))
        return _State(self._tally(asked, in_tail, cached), self._nothing)

    def fold(self, states: Iterator[_State]) -> _State:
        every = list(states)
        return _State(_joined([own.drawn for own in every]), every[0].tail)

    def result(self, state: _State, sample: Sample) -> Binned:
        numbers = range(len(self.grids))
        counts = [self._known[number] or _count(state, number, sample) for number in numbers]
        is_exact = sample.exact or (all(self._known) and not self._matcher)
        measured = counts
        if self._matcher and (sample.rows or sample.exact):  # Else no look has been taken yet.
            measured = [self._measured(state, number, sample) for number in numbers]
        [rows] = counts[0].figures(exact=sample.exact or bool(self._known[0]))
        [total] = measured[0].figures(exact=is_exact) if self._matcher else [rows]
        shapes = [list(map(len, grid)) for grid in self.grids[1:]]
        shaped, sizes = (list(map(_reshaped, own[1:], shapes)) for own in (measured, counts))
        reading = Reading(is_exact, sample.rows_read, sample.table_rows, sample.confidence)
        return Binned(rows, total, shaped, [own.value for own in sizes], reading)

    def is_certain(self, result: Binned) -> bool:
        return result.reading.exact

    def shortfall(self, result: Binned, rule: StoppingRule) -> float:
        """A relative error is of each chart's tallest bar, which is how it looks."""

        def of_tallest(bands: Intervals) -> Intervals:
            tallest = np.nanmax(np.abs(bands.value))
            return Intervals(*((part - bands.value + tallest).ravel() for part in bands.parts))

        return max(rule.shortfall(of_tallest(bands)) for bands in result.cells)

    @cached_property
    def _known(self) -> list[Intervals | None]:
        """The counts of each grid, if the table's one pass has recorded them."""
        blocks = self.blocks

        def known(grid: Grid) -> Intervals | None:
            if self.where or not blocks.keeps_every_row or len(grid) > 1:
                return None
            if not grid:
                return Intervals.exactly(blocks.table_rows)
            [bins] = grid
            if blocks.is_cleaned or not (groups := blocks.groups.get(bins.column.name)):
                return None
            codes = bins.codes(groups.series(bins.column).alias(""))
            return Intervals.exactly(np.bincount(codes, groups.counts, len(bins)))

        return list(map(known, self.grids))

    @cached_property
    def _nothing(self) -> _Tally:
        cells = [np.empty(0, np.uint8)] * len(self.grids) if self._matcher else []
        return _Tally([np.zeros(_size(grid), np.int64) for grid in self.grids], cells)

    def _tally(
        self,
        rows: Part,
        in_tail: npt.NDArray[np.bool_],
        codes: Callable[[Bins, Integers], Codes],
    ) -> _Tally:
        if not len(rows):
            return self._nothing
        is_selected = passing(self.where, rows)
        # A count leaves the tail's rows out at once. A quantile needs all that were drawn.
        places = np.flatnonzero(is_selected if self._matcher else is_selected & ~in_tail)
        is_tail, counts, found = in_tail[places], [], []
        for grid in self.grids:
            found.append(own := _cells(grid, [codes(bins, places) for bins in grid], len(places)))
            counts.append(np.bincount(own[~is_tail] if is_tail.any() else own, None, _size(grid)))
        if not self._matcher:
            return _Tally(counts)
        [name] = self.measure.arguments[0].columns
        return _Tally(counts, found, floats(pl.Series(rows[name]).alias("")[places]), is_tail)

    def _measured(self, state: _State, number: int, sample: Sample) -> Intervals:
        assert self._matcher
        [name] = self._matcher.query.names_of(self.measure)
        drawn, tail = (
            Rows(own.cells[number].astype(np.int64), {name: own.values})
            for own in (state.drawn, state.tail)
        )
        matched = Matched(pl.DataFrame(), drawn, state.drawn.is_tail)
        matches = _InBins(self._matcher, matched, sample, _size(self.grids[number]), tail)
        bands = answer.from_sample(self.measure, matches)
        return Intervals.exactly(bands.value) if sample.exact else bands


@dataclass(frozen=True)
class _InBins(Matches):
    """Matching rows whose groups are bins."""

    bins: int
    tail_rows: Rows

    @property
    def n_groups(self) -> int:
        return self.bins

    @property
    def tail(self) -> Rows:
        return self.tail_rows


def _count(state: _State, number: int, sample: Sample) -> Intervals:
    hits, certain = state.drawn.counts[number], state.tail.counts[number]
    if sample.exact:
        return Intervals.exactly(hits + certain)
    rest = scaled_counts(hits, sample.rest_rows, sample.rest_table_rows, sample.confidence)
    return Intervals(*(part + certain for part in rest.parts))


def _reshaped(bands: Intervals, shape: list[int]) -> Intervals:
    return Intervals(*(part.reshape(shape) for part in bands.parts))


def _size(grid: Grid) -> int:
    return math.prod(map(len, grid))


def _cells(grid: Grid, codes: list[Codes], rows: int) -> Codes:
    if len(grid) < 2:
        return codes[0] if grid else np.zeros(rows, np.uint8)
    return np.ravel_multi_index(codes, list(map(len, grid))).astype(np.uint32)


def _codes_at(rows: pl.DataFrame, bins: Bins, places: Integers) -> Codes:
    return bins.codes(cells(rows, bins.column.name)[places])


def _joined(parts: list[_Tally]) -> _Tally:
    return _Tally(
        [np.sum(own, axis=0) for own in zip(*(part.counts for part in parts), strict=True)],
        [np.concatenate(own) for own in zip(*(part.cells for part in parts), strict=True)],
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.is_tail for part in parts]),
    )
