"""What the exact records of few-valued columns say about a query's groups, however small.

A key or a condition that depends on one such column alone is evaluated on the column's values.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Self

import numpy as np
import polars as pl

from aliquot.engine.columns import Floats, Integers
from aliquot.engine.results import has_nanoseconds
from aliquot.errors import QueryError
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.groups import FOURTH, HIGH, LOW, KnownValues
from aliquot.sampling.packed_batch import Mask
from aliquot.sampling.sketches import Range
from aliquot.sql import group_keys
from aliquot.sql.expression import UNKNOWN, Expression
from aliquot.sql.query import Query, evaluate

_PLACE = "__aliquot_value__"
_MOST_DERIVED = 100
"""For how many groups an expression's range is worked out from its columns'."""


@dataclass(frozen=True)
class ByColumn:
    """A query's rows, as far as one column tells them apart. Each array has an item for each key."""

    keys: pl.DataFrame
    """The distinct values of those of the query's keys that depend on the column alone."""
    known: KnownValues
    values: Integers
    """The places of the column's values that pass its part of the filter."""
    groups: Integers
    """The place in `keys` of each of those."""
    is_all: bool
    """Whether nothing else decides which rows the query has, or which group they are in."""
    _ranges: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)

    @property
    def rows(self) -> Floats:
        return self._sum(self.known.counts)

    @property
    def is_in_tail(self) -> Mask:
        return np.asarray(self._sum(~self.known.is_in_tail) == 0)

    def fourth_powers(self, name: str | None) -> Floats:
        extents = self.known.extents.get(name or "")
        return np.full(self._count, np.inf) if extents is None else self._sum(extents[:, FOURTH])

    def range(self, argument: Expression) -> tuple[Floats, Floats]:
        """With no values, a low end is above the high one."""
        if argument.sql not in self._ranges:
            self._ranges[argument.sql] = self._range(argument)
        return self._ranges[argument.sql]

    def _range(self, argument: Expression) -> tuple[Floats, Floats]:
        low, high = np.full(self._count, -np.inf), np.full(self._count, np.inf)
        columns = {n: self._ends(n) for n in argument.columns if n in self.known.extents}
        if argument.column:
            return columns.get(argument.column, (low, high))
        for at in range(self._count if columns and self._count <= _MOST_DERIVED else 0):
            own: dict[str, Range] = {n: (a[at], b[at]) for n, (a, b) in columns.items()}
            if all(a <= b for a, b in own.values()):
                low[at], high[at] = argument.range(lambda name, own=own: own.get(name, UNKNOWN))  # type: ignore[misc]
        return low, high

    def _ends(self, name: str) -> tuple[Floats, Floats]:
        low, high = np.full(self._count, np.inf), np.full(self._count, -np.inf)
        np.minimum.at(low, self.groups, self.known.extents[name][self.values, LOW])
        np.maximum.at(high, self.groups, self.known.extents[name][self.values, HIGH])
        return low, high

    @property
    def _count(self) -> int:
        return self.keys.height if self.keys.width else 1

    def _sum(self, by_value: Floats | Integers | Mask) -> Floats:
        return np.bincount(self.groups, by_value[self.values], self._count).astype(np.float64)

    def places(self, keys: pl.DataFrame, count: int) -> Integers:
        """Where in its `keys` each of `count` groups is."""
        if not self.keys.width:
            return np.zeros(count, np.int64)
        return group_keys.places(keys, self.keys)


def by_columns(blocks: Blocks, query: Query, types: pl.Schema) -> Iterator[ByColumn]:
    """For each column of few values by which the query groups or filters."""
    conditions = query.where.conjuncts if query.where else []
    keys = dict(zip(query.key_names, query.keys, strict=True))
    for name in dict.fromkeys(name for own in (*query.keys, *conditions) for name in own.columns):
        known = blocks.known_values(name)
        if known is None or has_nanoseconds(known.values.dtype):  # DuckDB may round those.
            continue
        own_keys = {as_name: key for as_name, key in keys.items() if _is_of(key, name)}
        own = [condition for condition in conditions if _is_of(condition, name)]
        is_all = len(own_keys) + len(own) == len(keys) + len(conditions)
        is_all &= known.is_exact and not query.joins
        if (own_keys or own) and (is_all or known.extents or known.is_in_tail.any()):
            # The rest of the filter may be what keeps an expression from failing.
            with suppress(QueryError):
                rows = _evaluated(known.values.alias(name), own_keys, own)
                values, distinct = rows[_PLACE].to_numpy(), pl.DataFrame()
                groups = np.zeros_like(values)
                if own_keys:
                    typed = [_as_type(rows[key], types[key]) for key in own_keys]
                    distinct, [groups] = group_keys.united([pl.DataFrame(typed)])
                yield ByColumn(distinct, known, values, groups, is_all)


def _as_type(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    is_coded = values.dtype in (pl.Enum, pl.Categorical)
    return (values.cast(pl.String) if is_coded else values).cast(dtype)


def _is_of(expression: Expression, name: str) -> bool:
    return list(expression.columns) == [name] and not expression.is_joined


def _evaluated(
    values: pl.Series, keys: dict[str, Expression], conditions: list[Expression]
) -> pl.DataFrame:
    """The keys of the values that pass, with their `_PLACE`."""
    places = pl.Series(_PLACE, np.arange(len(values)))
    if not conditions and all(key.column for key in keys.values()):
        return pl.DataFrame([places, *map(values.alias, keys)])
    where = None
    if conditions:
        sql = " and ".join(condition.sql for condition in conditions)
        where = Expression(sql, sql, conditions[0].columns)
    select = [_PLACE, *(f"{key.sql} as {name}" for name, key in keys.items())]
    return evaluate(select, list(keys.values()), pl.DataFrame([values, places]), where)


@dataclass(frozen=True)
class KnownGroups:
    """What is certain of the groups that a look has, in their order."""

    count: int
    columns: Sequence[tuple[ByColumn, Integers]]

    @classmethod
    def of(cls, columns: Sequence[ByColumn], keys: pl.DataFrame, count: int) -> Self:
        placed = ((own, own.places(keys, count)) for own in columns)
        return cls(count, [(own, places) for own, places in placed if (places >= 0).all()])

    @property
    def rows(self) -> Floats | None:
        """Each group's, if that is known."""
        return next((own.rows[at] for own, at in self.columns if own.is_all), None)

    @property
    def most_rows(self) -> Floats:
        return self._least(own.rows[at] for own, at in self.columns)

    @property
    def is_in_tail(self) -> Mask:
        """Whether the tail index has all of a group's rows."""
        found = (own.is_in_tail[at] for own, at in self.columns)
        return np.asarray(np.any([np.zeros(self.count, bool), *found], axis=0))

    def within(self, argument: Expression, known: Range) -> tuple[Floats, Floats]:
        """A range that is `known` of all groups, narrowed to each one's own."""
        low, high = np.full(self.count, float(known[0])), np.full(self.count, float(known[1]))
        for own, at in self.columns:
            below, above = (end[at] for end in own.range(argument))
            low, high = (
                np.where(below <= above, np.clip(end, low, high), before)
                for end, before in ((below, low), (above, high))
            )
        return low, high

    def reach(self, argument: Expression, rows: float) -> Floats:
        """A size that at most so many `rows` of a group exceed, by Markov's inequality."""
        powers = self._least(own.fourth_powers(argument.column)[at] for own, at in self.columns)
        # The last digits of a sum depend on its order.
        return np.asarray(((powers / rows) ** 0.25).astype(np.float32), np.float64)

    def _least(self, bounds: Iterable[Floats]) -> Floats:
        return reduce(np.minimum, bounds, np.full(self.count, np.inf))
