"""The rows that a query has matched so far, as arrays, with the tail index set apart."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa

from aliquot import sandbox
from aliquot.blocks.packing import to_array, to_arrow
from aliquot.blocks.stored import Blocks
from aliquot.blocks.tails import BLOCK
from aliquot.columns import ROW, Floats, Integers, floats
from aliquot.estimate.groups import number_groups
from aliquot.estimate.query import Query
from aliquot.expressions import Expression, evaluate

_BATCH_ROWS = 2 * 10**6
_PASSES = "passes"


@dataclass(frozen=True)
class Rows:
    """Matching rows: each one's group, and each argument's value, with NaN for null."""

    groups: Integers
    values: dict[str, Floats]

    def __add__(self, other: Self) -> "Rows":
        if not len(self.groups):
            return other
        values = {name: np.concatenate([v, other.values[name]]) for name, v in self.values.items()}
        return Rows(np.concatenate([self.groups, other.groups]), values)

    def __getitem__(self, keep: npt.NDArray[np.bool_]) -> "Rows":
        if keep.all():
            return self
        return Rows(self.groups[keep], {name: values[keep] for name, values in self.values.items()})

    def having(self, names: list[str]) -> "Rows":
        """The rows that have a value for all of these arguments."""
        chosen = Rows(self.groups, {name: self.values[name] for name in names})
        for name in names:
            chosen = chosen[~np.isnan(chosen.values[name])]
        return chosen


@dataclass(frozen=True)
class Sample:
    blocks: Blocks
    query: Query
    order: Integers
    types: pl.Schema
    """Of the keys and the arguments, under their names in `keys` and `values`."""
    keys: pl.DataFrame
    """One row for each group seen, or no columns for a query without groups."""
    drawn: Rows
    """From the blocks read: a simple random sample."""
    is_tail: npt.NDArray[np.bool_]
    tail: Rows
    """All of the tail index, which is known for certain."""
    tail_index: pl.DataFrame
    """`ROW` and `BLOCK` of the index, matching or not. Empty if the query has no use for it."""
    blocks_read: int = 0
    is_finite: bool = True

    @classmethod
    def start(cls, blocks: Blocks, query: Query, seed: int) -> Self:
        names = list(query.columns)
        tail = blocks.layout.parse(blocks.tail_rows_for(names))
        select = [
            f"{key.sql} as {name}" for key, name in zip(query.keys, query.key_names, strict=True)
        ]
        select += [f"{argument.sql} as {query.name_of(argument)}" for argument in query.arguments]
        # The row number keeps an aggregate from passing for a row's own value.
        with sandbox.naming_columns(blocks.layout.names):
            typed = evaluate([ROW, *select], query.expressions, tail.clear(), query.where)
        nothing = Rows(
            np.empty(0, np.int64), {query.name_of(a): np.empty(0) for a in query.arguments}
        )
        sample = cls(
            blocks,
            query,
            blocks.order(seed),
            typed.schema,
            typed.select(query.key_names),
            nothing,
            np.empty(0, bool),
            nothing,
            blocks.tail_places if blocks.has_tail(names) else tail.select(ROW, BLOCK),
        )
        if tail.is_empty():
            return sample
        sample, rows, _ = sample._match(to_arrow(tail))
        return replace(sample, tail=rows)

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
        return self.total - self.tail_index.height

    @cached_property
    def rest_read(self) -> int:
        is_read = np.isin(self.tail_index[BLOCK].to_numpy(), self.order[: self.blocks_read])
        return self.read - int(is_read.sum())

    @cached_property
    def rest(self) -> Rows:
        return self.drawn[~self.is_tail]

    @property
    def rows_read(self) -> int:
        return self.rest_read + self.tail_index.height

    def grown(self, blocks_read: int) -> Self:
        sample = self
        for frame in self._batches(self.order[self.blocks_read : blocks_read]):
            sample, rows, is_tail = sample._match(frame)
            sample = replace(
                sample, drawn=sample.drawn + rows, is_tail=np.concatenate([sample.is_tail, is_tail])
            )
        return replace(sample, blocks_read=blocks_read)

    def _batches(self, indices: Integers) -> Iterator[pa.Table]:
        names = list(self.query.columns)
        tables = self.blocks.stream_parsed(
            indices, names + [ROW] * bool(self.tail_index.height or not names)
        )
        while batch := list(islice(tables, _BATCH_ROWS // int(self.blocks.sizes[0]) + 1)):
            yield pa.concat_tables(batch)

    def _match(self, parsed: pa.Table) -> tuple[Self, Rows, npt.NDArray[np.bool_]]:
        """The rows that pass the filter, and this sample with any new groups among them."""
        query, computed = self.query, self._compute(parsed)
        kept = np.flatnonzero(computed[_PASSES].to_numpy()) if query.where else slice(None)

        def column(name: str, expression: Expression) -> pa.ChunkedArray:
            return (
                pa.chunked_array([to_array(computed[name])])
                if name in computed
                else parsed[expression.column]
            )

        keys, groups = self.keys, np.zeros(parsed.num_rows, np.int64)[kept]
        if query.keys:
            keys, groups = number_groups(keys, list(map(column, query.key_names, query.keys)), kept)
        columns = list(map(column, self.drawn.values, query.arguments))
        values = {
            name: _floats(array)[kept]
            for name, array in zip(self.drawn.values, columns, strict=True)
        }
        is_finite = all(math.isfinite(computed[name].sum()) for name in values if name in computed)
        is_tail = np.zeros(len(groups), bool)
        if self.tail_index.height:
            is_tail = pl.Series(parsed[ROW]).is_in(self.tail_index[ROW].implode()).to_numpy()[kept]
        return (
            replace(self, keys=keys, is_finite=self.is_finite and is_finite),
            Rows(groups, values),
            is_tail,
        )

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

    def is_numeric(self, argument: Expression) -> bool:
        dtype = self.types[self.query.name_of(argument)]
        return dtype.is_numeric() or dtype == pl.Boolean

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
