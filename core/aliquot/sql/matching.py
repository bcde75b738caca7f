"""The rows that a query matches, as arrays, with those of the tail index set apart."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from propcache.api import cached_property

from aliquot.engine.columns import ROW, Floats, Integers, floats
from aliquot.sampling.aggregate import Aggregate, Batch, Sample
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.packing import to_array, to_arrow
from aliquot.sampling.sketches import BLOCK, Range
from aliquot.sql import expression_stats, group_keys, sandbox
from aliquot.sql.expression import UNKNOWN, Ranges
from aliquot.sql.group_keys import ALL, Cells
from aliquot.sql.query import Expression, Measure, Query
from aliquot.sql.sandbox import PLACE
from aliquot.sql.small_groups import ByColumn, KnownGroups, by_columns
from aliquot.stats.delta_method import Design, PowerSums, Rows

NANOSECONDS = pl.Duration("ns")


@dataclass(frozen=True)
class Matched:
    """Some rows that pass a query's filter."""

    keys: pl.DataFrame
    """One row for each group, which `rows` numbers by its place here. No columns if ungrouped."""
    rows: Rows
    is_tail: npt.NDArray[np.bool_]
    is_finite: bool = True
    is_repeated: bool = False
    """Whether a join gave some row twice, as it does if `01` and `1` are cast to one number."""

    @classmethod
    def joined(cls, first: Self, *others: Self) -> "Matched":
        """The first one's groups keep their numbers."""
        keys, rows, parts = first.keys, [part.rows for part in others], [first, *others]
        if keys.width and others:
            keys, [_, *numbers] = group_keys.united([part.keys for part in parts])
            pairs = zip(numbers, rows, strict=True)
            rows = [replace(own, groups=new.take(own.groups)) for new, own in pairs]
        is_tail = np.concatenate([part.is_tail for part in parts])
        is_finite = all(part.is_finite for part in parts)
        is_repeated = any(part.is_repeated for part in parts)
        return Matched(keys, Rows.joined([first.rows, *rows]), is_tail, is_finite, is_repeated)


@dataclass(frozen=True)
class Matches:
    """All that an interval is made from: the matching rows of a sample, and those of the tail."""

    matcher: "Matcher"
    matched: Matched
    sample: Sample

    @property
    def n_groups(self) -> int:
        return self.matched.keys.height if self.matcher.query.keys else 1

    @property
    def drawn(self) -> Rows:
        return self.matched.rows

    @property
    def tail(self) -> Rows:
        return self.matcher.tail.rows

    @property
    def design(self) -> Design:
        sample = self.sample
        return Design(sample.rest_rows, sample.rest_table_rows, self.n_groups, sample.confidence)

    @cached_property
    def known(self) -> KnownGroups:
        columns = () if self.sample.exact else self.matcher.by_columns
        return KnownGroups.of(columns, self.matched.keys, self.n_groups)

    @cached_property
    def rest(self) -> Rows:
        """Those drawn outside the tail."""
        return self.drawn[~self.matched.is_tail]

    def sums(self, measure: Measure) -> PowerSums:
        """For a smooth statistic."""
        key = measure.statistic, *(names := self.matcher.query.names_of(measure))
        if key not in self._sums:
            self._sums[key] = PowerSums.of(
                measure.statistic, names, self.rest, self.tail, self.design
            )
        return self._sums[key]

    @cached_property
    def _sums(self) -> dict[tuple[str, ...], PowerSums]:
        return {}


class Matcher(Aggregate[Matched, Matches]):
    """Collects the rows that pass a query's filter, and knows where the unread ones can lie."""

    def __init__(self, blocks: Blocks, query: Query) -> None:
        self.blocks, self.query = blocks, query
        self.columns = names = list(query.columns)
        found = {a.sql: expression_stats.find(blocks, a, query.where) for a in query.arguments}
        records = {sql: record for sql, record in found.items() if record}
        tails = [record.tail_rows for record in records.values()]
        self.records = {sql: replace(own, tail_rows=pl.DataFrame()) for sql, own in records.items()}
        """By their SQL, for the arguments that a pass has measured. Workers need no whole rows."""
        stored = blocks.tail_rows_for(names)
        places = blocks.tail_places if blocks.has_tail(names) else stored.select(ROW, BLOCK)
        self.tail_places = expression_stats.joined_tails(places, tails)
        rows = blocks.schema.parse(expression_stats.joined_tails(stored, tails))
        self.no_rows = rows.clear()
        self.types = _types(query, self.no_rows, blocks.schema.names)
        """Of the keys and the arguments, under their working names."""
        values = dict.fromkeys(map(query.name_of, query.arguments), np.empty(0))
        self._key_types = pl.Schema({name: self.types[name] for name in query.key_names})
        keys, none = self._key_types.to_frame(), np.empty(0, np.int64)
        self._nothing = Matched(keys, Rows(none, values, none), np.empty(0, bool))
        self.tail = self.match(to_arrow(rows)) if rows.height else self._nothing

    @cached_property
    def by_columns(self) -> list[ByColumn]:
        return list(by_columns(self.blocks, self.query, self.types))

    @property
    def all_keys(self) -> pl.DataFrame | None:
        """Of every group that there is, if those are known."""
        return next((own.keys for own in self.by_columns if own.is_all), None)

    def type_of(self, argument: Expression) -> pl.DataType:
        return self.types[self.query.name_of(argument)]

    def is_numeric(self, argument: Expression) -> bool:
        return self.type_of(argument).is_numeric() or self.type_of(argument) == pl.Boolean

    def is_of_numbers(self, measure: Measure) -> bool:
        return measure.statistic == "count" or all(map(self.is_numeric, measure.arguments))

    def bounds(self, argument: Expression) -> Range:
        """Where an argument lies in the rows that pass the filter. An unknown end is infinite."""
        record = self.records.get(argument.sql)
        return self._range(argument, self.blocks.bounds, record.bounds if record else UNKNOWN)

    def rest_range(self, argument: Expression) -> Range:
        """Likewise, outside the tail index."""
        record = self.records.get(argument.sql)
        known = record.stats.rest_range if record else UNKNOWN
        return self._range(argument, self.blocks.rest_range, known)

    def _range(self, argument: Expression, columns: Ranges, known: Range) -> Range:
        if self.type_of(argument) == pl.Boolean:
            known = 0, 1
        low, high = argument.range(columns, self.query.where)
        return max(low, known[0]), min(high, known[1])

    def initial(self, no_rows: Batch) -> Matched:
        return self._known_groups

    @cached_property
    def _known_groups(self) -> Matched:
        keys = self.tail.keys
        if self.query.keys and self.all_keys is not None:
            keys, _ = group_keys.united([keys, self.all_keys])
        return replace(self.tail, keys=keys, rows=self._nothing.rows, is_tail=self._nothing.is_tail)

    def partial(self, batch: Batch) -> Matched:
        parsed = batch.arrow(None if self.tail_places.height else self.columns)
        return self.match(parsed, batch.in_tail(parsed))

    def fold(self, states: Iterator[Matched]) -> Matched:
        return Matched.joined(*states)

    def result(self, state: Matched, sample: Sample) -> Matches:
        return Matches(self, state, sample)

    def match(self, parsed: pa.Table, in_tail: npt.NDArray[np.bool_] | None = None) -> Matched:
        query, is_repeated = self.query, False
        computed, places = self._compute(parsed)
        if not (places[1:] > places[:-1]).all():
            order = _rising(places, parsed.num_rows)
            computed = {name: own.take(to_array(order)) for name, own in computed.items()}
            places, is_repeated = places[order], len(order) < len(places)
        own = ALL if len(places) == parsed.num_rows else places

        def column(name: str, expression: Expression) -> Cells:
            return (computed[name], ALL) if name in computed else (parsed[expression.column], own)

        keys, groups = pl.DataFrame(), np.zeros(len(places), np.int64)
        if query.keys:
            columns = list(map(column, query.key_names, query.keys))
            keys, groups = group_keys.find(self._key_types, columns)
        cells = {query.name_of(a): column(query.name_of(a), a) for a in query.arguments}
        values = {name: _floats(found)[rows] for name, (found, rows) in cells.items()}
        totals = (pc.sum(computed[name], min_count=0) for name in values if name in computed)
        is_finite = all(math.isfinite(total.as_py()) for total in totals)
        is_tail = np.zeros(len(groups), bool) if in_tail is None else in_tail[own]
        return Matched(keys, Rows(groups, values, places), is_tail, is_finite, is_repeated)

    def _compute(self, parsed: pa.Table) -> tuple[dict[str, pa.ChunkedArray], Integers]:
        """Whatever is more than a plain column, for the matching rows, and their places."""
        query = self.query
        keys = zip(query.key_names, query.keys, strict=True)
        wanted = {name: key.sql for name, key in keys if not key.column}
        wanted |= {
            query.name_of(a): self._as_number(a)
            for a in query.arguments
            if not (a.column and self.is_numeric(a))
        }
        if not (wanted or query.where or query.joins):
            return {}, np.arange(parsed.num_rows)
        select = query.select_sql([*(f"{sql} as {name}" for name, sql in wanted.items()), PLACE])
        rows = sandbox.select(select, sandbox.numbered(parsed), query.columns, query.tables)
        return {name: rows[name] for name in wanted}, pl.Series(rows[PLACE]).to_numpy()

    def _as_number(self, argument: Expression) -> str:
        if self.is_numeric(argument):
            return f"{argument.sql}::double"
        # Other values are only ever counted, for which a hash stands in.
        return f"case when {argument.sql} is not null then (hash({argument.sql}) >> 11)::double end"


def _types(query: Query, no_rows: pl.DataFrame, names: list[str]) -> pl.Schema:
    select = [f"{expression.sql} as {name}" for name, expression in query.working.items()]
    # The row number keeps an aggregate from passing for a row's own value.
    with sandbox.naming_columns(names):
        sql = query.select_sql([ROW, *select])
        types = sandbox.schema_of(sql, no_rows, query.columns, query.tables)
    # DuckDB has no durations in nanoseconds, so those never pass through it.
    for name, expression in query.working.items():
        if expression.column and no_rows.schema[expression.column] == NANOSECONDS:
            types[name] = NANOSECONDS
    return types


def _floats(column: pa.ChunkedArray) -> Floats:
    if pa.types.is_decimal64(column.type):
        unscaled = pa.chunked_array([chunk.view(pa.int64()) for chunk in column.chunks], pa.int64())
        return floats(pl.Series(unscaled)) / float(10**column.type.scale)
    return floats(pl.Series(column))


def _rising(places: Integers, count: int) -> Integers:
    """The order in which places below `count` rise, with each once."""
    order = np.full(count, -1)
    order[places] = np.arange(len(places))
    return order[np.flatnonzero(order >= 0)]
