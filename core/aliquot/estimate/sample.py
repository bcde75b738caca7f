"""The rows that a query has matched so far, as arrays, with the tail index set apart."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot import sandbox
from aliquot.blocks.packing import to_arrow
from aliquot.blocks.stored import Blocks
from aliquot.blocks.tails import BLOCK, Range
from aliquot.columns import ROW, Integers
from aliquot.estimate import recorded
from aliquot.estimate.groups import number_groups
from aliquot.estimate.matching import Matched, Matcher, Rows
from aliquot.estimate.query import Query
from aliquot.estimate.ranges import UNKNOWN, Ranges, range_of
from aliquot.expressions import Expression, evaluate
from aliquot.tasks import Runner

_NANOSECONDS = pl.Duration("ns")


@dataclass(frozen=True)
class Sample:
    matcher: Matcher
    runner: Runner
    """Where it was started, and so where it grows."""
    order: Integers
    keys: pl.DataFrame
    """One row for each group seen, or no columns for a query without groups."""
    drawn: Rows
    """From the blocks read: a simple random sample."""
    is_tail: npt.NDArray[np.bool_]
    tail: Rows
    """All of the tail index, which is known for certain."""
    records: dict[str, recorded.Record]
    """By their SQL, for the arguments that an earlier pass has measured."""
    blocks_read: int = 0
    is_finite: bool = True

    @classmethod
    def start(cls, blocks: Blocks, query: Query, seed: int) -> Self:
        names = list(query.columns)
        found = {a.sql: recorded.find(blocks, a, query.where) for a in query.arguments}
        records = {sql: record for sql, record in found.items() if record}
        tails = [record.tail_rows for record in records.values()]
        tail = blocks.layout.parse(recorded.joined_tails(blocks.tail_rows_for(names), tails))
        select = [
            f"{key.sql} as {name}" for key, name in zip(query.keys, query.key_names, strict=True)
        ]
        select += [f"{argument.sql} as {query.name_of(argument)}" for argument in query.arguments]
        # The row number keeps an aggregate from passing for a row's own value.
        with sandbox.naming_columns(blocks.layout.names):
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
        index = recorded.joined_tails(index, tails)
        matcher, keys = Matcher(blocks, query, typed.schema, index), typed.select(query.key_names)
        order, none = blocks.order(seed), np.empty(0, bool)
        sample = cls(matcher, Runner.anywhere(), order, keys, nothing, none, nothing, records)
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
        return int(self.blocks.sizes.sum())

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
        matches = list(self.runner.map(self.matcher.read, runs))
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
