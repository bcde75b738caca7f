"""The rows that a query has matched so far, as arrays, with the tail index set apart."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from aliquot.engine import limits
from aliquot.engine.columns import ROW, Floats, Integers, floats
from aliquot.engine.executor import Executor
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.packing import join, to_array, to_arrow
from aliquot.sampling.sketches import BLOCK, Range
from aliquot.sql import expression_stats, sandbox
from aliquot.sql.query import Expression, Query, evaluate
from aliquot.sql.ranges import UNKNOWN, Ranges, range_of
from aliquot.stats.delta_method import Rows

_PASSES = "passes"

_NANOSECONDS = pl.Duration("ns")


def find_groups(
    schema: pl.Schema, keys: list[pa.ChunkedArray], kept: Integers | slice
) -> tuple[pl.DataFrame, Integers]:
    """The groups among the kept rows, and the place of each row's group among them."""
    codes, count = _codes(keys[0], kept)
    for key in keys[1:]:
        more, levels = _codes(key, kept)
        codes, count = _codes(pa.chunked_array([to_array(codes * levels + more)]), slice(None))
    # Any one row stands for its group.
    examples = np.full(count, -1)
    examples[codes] = np.arange(len(keys[0]))[kept]
    present = np.flatnonzero(examples >= 0)
    limits.check_groups(len(present))
    rows = to_array(examples[present])
    seen = pl.DataFrame(
        {name: pl.Series(key.take(rows)) for name, key in zip(schema, keys, strict=True)}
    )
    places = np.cumsum(examples >= 0) - 1
    return seen.cast({pl.Categorical: pl.String, pl.Enum: pl.String}).cast(schema), places[codes]


def number_groups(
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
    coded = join(key if pa.types.is_dictionary(key.type) else pc.dictionary_encode(key))
    indices, count = pl.Series(coded.indices), len(coded.dictionary)
    codes = (indices.fill_null(count) if coded.null_count else indices).to_numpy()
    return codes[kept].astype(np.int64), count + 1


@dataclass(frozen=True)
class Matched:
    keys: pl.DataFrame
    """The groups among these rows, which `rows` numbers by their places here."""
    rows: Rows
    is_tail: npt.NDArray[np.bool_]
    is_finite: bool


@dataclass(frozen=True)
class Matcher:
    blocks: Blocks
    query: Query
    types: pl.Schema
    """Of the keys and the arguments, under their working names."""
    tail_index: pl.DataFrame
    """`ROW` and `BLOCK` of the index, matching or not. Empty if the query has no use for it."""

    def is_numeric(self, argument: Expression) -> bool:
        dtype = self.types[self.query.name_of(argument)]
        return dtype.is_numeric() or dtype == pl.Boolean

    def read(self, indices: Integers) -> Matched:
        names = list(self.query.columns)
        numbered = [ROW] * bool(self.tail_index.height or not names)
        return self.match(self.blocks.read_parsed(indices, names + numbered))

    def match(self, parsed: pa.Table) -> Matched:
        """The rows that pass the filter."""
        query, computed = self.query, self._compute(parsed)
        kept = np.flatnonzero(computed[_PASSES].to_numpy()) if query.where else slice(None)

        def column(name: str, expression: Expression) -> pa.ChunkedArray:
            if name in computed:
                return pa.chunked_array([to_array(computed[name])])
            return parsed[expression.column]

        keys, groups = pl.DataFrame(), np.zeros(parsed.num_rows, np.int64)[kept]
        if query.keys:
            schema = pl.Schema({name: self.types[name] for name in query.key_names})
            keys, groups = find_groups(schema, list(map(column, schema, query.keys)), kept)
        arguments = {query.name_of(argument): argument for argument in query.arguments}
        values = {name: _floats(column(name, own))[kept] for name, own in arguments.items()}
        is_finite = all(math.isfinite(computed[name].sum()) for name in values if name in computed)
        is_tail = np.zeros(len(groups), bool)
        if self.tail_index.height:
            is_tail = pl.Series(parsed[ROW]).is_in(self.tail_index[ROW].implode()).to_numpy()[kept]
        return Matched(keys, Rows(groups, values), is_tail, is_finite)

    def _compute(self, parsed: pa.Table) -> pl.DataFrame:
        """Whatever is more than a plain column, for every row."""
        query = self.query
        wanted = {
            name: key.sql
            for name, key in zip(query.key_names, query.keys, strict=True)
            if not key.column
        }
        wanted |= {
            query.name_of(a): self._as_number(a)
            for a in query.arguments
            if not (a.column and self.is_numeric(a))
        }
        if query.where:
            # The filter may be there to keep a row from failing in an expression.
            wanted = {
                name: f"case when {query.where.sql} then {sql} end" for name, sql in wanted.items()
            }
            wanted[_PASSES] = f"coalesce({query.where.sql}::boolean, false)"
        select = [f"{sql} as {name}" for name, sql in wanted.items()]
        return evaluate(select, query.expressions, parsed) if select else pl.DataFrame()

    def _as_number(self, argument: Expression) -> str:
        if self.is_numeric(argument):
            return f"{argument.sql}::double"
        # Other values are only ever counted, for which a hash stands in.
        return f"case when {argument.sql} is not null then (hash({argument.sql}) >> 11)::double end"


def _floats(column: pa.ChunkedArray) -> Floats:
    if pa.types.is_decimal64(column.type):
        unscaled = pa.chunked_array([chunk.view(pa.int64()) for chunk in column.chunks], pa.int64())
        return floats(pl.Series(unscaled)) / float(10**column.type.scale)
    return floats(pl.Series(column))


@dataclass(frozen=True)
class Matches:
    matcher: Matcher
    executor: Executor
    """Where it was started, and so where it grows."""
    order: Integers
    keys: pl.DataFrame
    """One row for each group seen, or no columns for a query without groups."""
    drawn: Rows
    """From the blocks read: a simple random sample."""
    is_tail: npt.NDArray[np.bool_]
    tail: Rows
    """All of the tail index, which is known for certain."""
    records: dict[str, expression_stats.Record]
    """By their SQL, for the arguments that an earlier pass has measured."""
    blocks_read: int = 0
    is_finite: bool = True

    @classmethod
    def start(cls, blocks: Blocks, query: Query, seed: int) -> Self:
        names = list(query.columns)
        found = {a.sql: expression_stats.find(blocks, a, query.where) for a in query.arguments}
        records = {sql: record for sql, record in found.items() if record}
        tails = [record.tail_rows for record in records.values()]
        tail = blocks.schema.parse(
            expression_stats.joined_tails(blocks.tail_rows_for(names), tails)
        )
        select = [
            f"{key.sql} as {name}" for key, name in zip(query.keys, query.key_names, strict=True)
        ]
        select += [f"{argument.sql} as {query.name_of(argument)}" for argument in query.arguments]
        # The row number keeps an aggregate from passing for a row's own value.
        with sandbox.naming_columns(blocks.schema.names):
            typed = evaluate([ROW, *select], query.expressions, tail.clear(), query.where)
        # DuckDB has no durations in nanoseconds, so those never pass through it.
        plain = [*zip(query.key_names, query.keys, strict=True)]
        plain += [(query.name_of(argument), argument) for argument in query.arguments]
        typed = typed.cast(
            {
                name: _NANOSECONDS
                for name, e in plain
                if e.column and tail.schema[e.column] == _NANOSECONDS
            }
        )
        nothing = Rows(
            np.empty(0, np.int64), {query.name_of(a): np.empty(0) for a in query.arguments}
        )
        index = blocks.tail_places if blocks.has_tail(names) else tail.select(ROW, BLOCK)
        index = expression_stats.joined_tails(index, tails)
        matcher, keys = Matcher(blocks, query, typed.schema, index), typed.select(query.key_names)
        order, none = blocks.order(seed), np.empty(0, bool)
        sample = cls(matcher, Executor.anywhere(), order, keys, nothing, none, nothing, records)
        if tail.is_empty():
            return sample
        sample, [rows] = sample._taking([matcher.match(to_arrow(tail))])
        return replace(sample, tail=rows)

    @property
    def blocks(self) -> Blocks:
        return self.matcher.blocks

    @property
    def query(self) -> Query:
        return self.matcher.query

    @property
    def n_groups(self) -> int:
        return self.keys.height if self.query.keys else 1

    @property
    def total(self) -> int:
        return self.blocks.table_rows

    @property
    def read(self) -> int:
        """The rows of the blocks read, matching or not."""
        return int(self.blocks.sizes[self.order[: self.blocks_read]].sum())

    @property
    def unread_share(self) -> float:
        return 1 - self.read / self.total

    @property
    def rest_total(self) -> int:
        """The rows outside the tail index."""
        return self.total - self.matcher.tail_index.height

    @cached_property
    def rest_read(self) -> int:
        is_read = np.isin(self.matcher.tail_index[BLOCK].to_numpy(), self.order[: self.blocks_read])
        return self.read - int(is_read.sum())

    @cached_property
    def rest(self) -> Rows:
        return self.drawn[~self.is_tail]

    @property
    def rows_read(self) -> int:
        return self.rest_read + self.matcher.tail_index.height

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
        if self.matcher.types[self.query.name_of(argument)] == pl.Boolean:
            known = 0, 1
        low, high = range_of(argument, columns, self.query.where)
        return max(low, known[0]), min(high, known[1])

    def grown(self, blocks_read: int) -> Self:
        runs = self.blocks.in_runs(self.order[self.blocks_read : blocks_read])
        matches = list(self.executor.map(self.matcher.read, runs))
        sample, rows = self._taking(matches)
        return replace(
            sample,
            drawn=Rows.joined([self.drawn, *rows]),
            is_tail=np.concatenate([self.is_tail, *(match.is_tail for match in matches)]),
            blocks_read=blocks_read,
        )

    def _taking(self, matches: list[Matched]) -> tuple[Self, list[Rows]]:
        """This sample with any new groups, and the matches' rows with its numbers for them."""
        keys, rows = self.keys, [match.rows for match in matches]
        if self.query.keys and matches:
            keys, numbers = number_groups(keys, [match.keys for match in matches])
            rows = [Rows(n[own.groups], own.values) for n, own in zip(numbers, rows, strict=True)]
        is_finite = self.is_finite and all(match.is_finite for match in matches)
        return replace(self, keys=keys, is_finite=is_finite), rows
