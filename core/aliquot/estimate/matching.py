"""One task of an estimate: from some blocks to the few numbers that a query needs of each row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa

from aliquot.blocks.packing import to_array
from aliquot.blocks.stored import Blocks
from aliquot.columns import ROW, Floats, Integers, floats
from aliquot.estimate.groups import find_groups
from aliquot.estimate.query import Query
from aliquot.expressions import Expression, evaluate

_PASSES = "passes"


@dataclass(frozen=True)
class Rows:
    """Matching rows: each one's group, and each argument's value, with NaN for null."""

    groups: Integers
    values: dict[str, Floats]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "Rows":
        filled = [part for part in parts if len(part.groups)] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        values = {n: np.concatenate([part.values[n] for part in filled]) for n in filled[0].values}
        return Rows(np.concatenate([part.groups for part in filled]), values)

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
