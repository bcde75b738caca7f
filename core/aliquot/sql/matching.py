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

from aliquot.engine import limits
from aliquot.engine.columns import ROW, Floats, Integers, floats
from aliquot.sampling.aggregate import Aggregate, Batch, Sample
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.packing import join, to_array, to_arrow
from aliquot.sampling.sketches import BLOCK, Range
from aliquot.sql import expression_stats, sandbox
from aliquot.sql.expression import UNKNOWN, Ranges
from aliquot.sql.query import Expression, Measure, Query
from aliquot.sql.small_groups import ByColumn, KnownGroups, by_columns
from aliquot.stats.delta_method import Design, Rows

PLACE = "__aliquot_place__"
"""Among the values of matching rows: each one's place in its batch, or the bucket dealt to it."""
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
            keys, numbers = _number_groups(keys, [part.keys for part in others])
            rows = [Rows(n[own.groups], own.values) for n, own in zip(numbers, rows, strict=True)]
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
        values[PLACE] = np.empty(0, np.int64)
        keys = self.types.to_frame().select(query.key_names)
        self._nothing = Matched(keys, Rows(np.empty(0, np.int64), values), np.empty(0, bool))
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
        keys = self.tail.keys
        if self.query.keys and self.all_keys is not None:
            keys = pl.concat([keys, self.all_keys]).unique(maintain_order=True)
        return replace(self._nothing, keys=keys, is_finite=self.tail.is_finite)

    def partial(self, batch: Batch) -> Matched:
        parsed = batch.arrow(None if self.tail_places.height else self.columns)
        return self.match(parsed, batch.in_tail(parsed))

    def fold(self, states: Iterator[Matched]) -> Matched:
        return Matched.joined(*states)

    def result(self, state: Matched, sample: Sample) -> Matches:
        return Matches(self, state, sample)

    def match(self, parsed: pa.Table, in_tail: npt.NDArray[np.bool_] | None = None) -> Matched:
        query, computed = self.query, self._compute(parsed)
        places = computed[PLACE].to_numpy() if PLACE in computed else np.arange(parsed.num_rows)
        kept = places if PLACE in computed else slice(None)

        def column(name: str, expression: Expression) -> tuple[pa.ChunkedArray, Integers | slice]:
            """Values, and those among them that belong to the matching rows."""
            if name in computed:
                return pa.chunked_array([to_array(computed[name])]), slice(None)
            return parsed[expression.column], kept

        keys, groups = pl.DataFrame(), np.zeros(len(places), np.int64)
        if query.keys:
            schema = pl.Schema({name: self.types[name] for name in query.key_names})
            keys, groups = _find_groups(schema, list(map(column, schema, query.keys)))
        cells = {query.name_of(a): column(query.name_of(a), a) for a in query.arguments}
        values = {name: _floats(own)[rows] for name, (own, rows) in cells.items()}
        is_finite = all(math.isfinite(computed[name].sum()) for name in values if name in computed)
        is_tail = np.zeros(len(groups), bool) if in_tail is None else in_tail[kept]
        is_repeated = bool(query.joins and (places[1:] == places[:-1]).any())
        return Matched(
            keys, Rows(groups, values | {PLACE: places}), is_tail, is_finite, is_repeated
        )

    def _compute(self, parsed: pa.Table) -> pl.DataFrame:
        """Whatever is more than a plain column, for the matching rows, with their `PLACE`."""
        query = self.query
        keys = zip(query.key_names, query.keys, strict=True)
        wanted = {name: key.sql for name, key in keys if not key.column}
        wanted |= {
            query.name_of(a): self._as_number(a)
            for a in query.arguments
            if not (a.column and self.is_numeric(a))
        }
        select = [f"{sql} as {name}" for name, sql in wanted.items()]
        if not query.where and not query.joins:
            return query.select(select, parsed) if select else pl.DataFrame()
        numbered = parsed.append_column(PLACE, pa.arange(0, parsed.num_rows))
        rows = query.select([PLACE, *select], numbered)
        return rows.sort(PLACE) if query.joins else rows

    def _as_number(self, argument: Expression) -> str:
        if self.is_numeric(argument):
            return f"{argument.sql}::double"
        # Other values are only ever counted, for which a hash stands in.
        return f"case when {argument.sql} is not null then (hash({argument.sql}) >> 11)::double end"


def _types(query: Query, no_rows: pl.DataFrame, names: list[str]) -> pl.Schema:
    select = [f"{expression.sql} as {name}" for name, expression in query.working.items()]
    # The row number keeps an aggregate from passing for a row's own value.
    with sandbox.naming_columns(names):
        types = query.select([ROW, *select], no_rows).schema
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


def _find_groups(
    schema: pl.Schema, keys: list[tuple[pa.ChunkedArray, Integers | slice]]
) -> tuple[pl.DataFrame, Integers]:
    """The groups among the kept rows of each key, and the place of each row's group among them."""
    codes, count = _codes(*keys[0])
    for key in keys[1:]:
        more, levels = _codes(*key)
        codes, count = _codes(pa.chunked_array([to_array(codes * levels + more)]), slice(None))
    # Any one row stands for its group.
    examples = np.full(count, -1)
    examples[codes] = np.arange(len(codes))
    rows = examples[examples >= 0]
    limits.check_groups(len(rows))
    seen = pl.DataFrame(
        {
            name: pl.Series(key.take(to_array(rows if isinstance(kept, slice) else kept[rows])))
            for name, (key, kept) in zip(schema, keys, strict=True)
        }
    )
    places = np.cumsum(examples >= 0) - 1
    return seen.cast({pl.Categorical: pl.String, pl.Enum: pl.String}).cast(schema), places[codes]


def _number_groups(
    known: pl.DataFrame, found: list[pl.DataFrame]
) -> tuple[pl.DataFrame, list[Integers]]:
    """The known groups followed by any new ones, and the numbers of those in each frame."""
    seen = pl.concat([known.clear(), *found])
    known = pl.concat([known, seen]).unique(maintain_order=True)
    limits.check_groups(known.height)
    numbered = seen.join(
        known.with_row_index("group"), known.columns, nulls_equal=True, maintain_order="left"
    )
    numbers = numbered["group"].to_numpy().astype(np.int64)
    return known, np.split(numbers, np.cumsum([frame.height for frame in found])[:-1])


def _codes(key: pa.ChunkedArray, kept: Integers | slice) -> tuple[Integers, int]:
    """Numbers below the count given back, equal where the values are."""
    if pa.types.is_nested(key.type) or pa.types.is_decimal(key.type) or pa.types.is_null(key.type):
        key = pa.chunked_array([to_array(pl.Series(key).hash())])
    if pa.types.is_floating(key.type):
        key = pc.add(key.cast(pa.float64()), 0.0)  # Adding 0 turns -0 into 0.
    coded = join(key if pa.types.is_dictionary(key.type) else pc.dictionary_encode(key))
    indices, count = pl.Series(coded.indices), len(coded.dictionary)
    codes = (indices.fill_null(count) if coded.null_count else indices).to_numpy()
    return codes[kept].astype(np.int64), count + 1
