"""A partition's values, the text by which the catalog knows it, and which partitions a query rules out."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers
from aliquot.errors import QueryError
from aliquot.sql import sandbox
from aliquot.sql.sandbox import Node
from aliquot.store.frames import numbered, take
from aliquot.store.spec import StoreError

WHOLE = "[]"
"""The one partition of a store that has no partition columns."""

_ROW_BY_ROW = {
    *("BETWEEN", "CASE", "CAST", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT"),
    *("FUNCTION", "OPERATOR", "TYPE"),
}
_CLOCKS = {"now", "today", "age", "ago", "transaction_timestamp"}


def encode(values: pl.DataFrame) -> list[str]:
    """Each row as a JSON list. Dates count days, and times microseconds, since 1970."""
    columns = [
        (c.cast(pl.Int64) if c.dtype.is_temporal() else c).to_list() for c in numbered(values)
    ]
    return [json.dumps(row, separators=(",", ":")) for row in zip(*columns, strict=True)]


class Partitions:
    """Some partitions, in the order of their values."""

    def __init__(self, names: Iterable[str], schema: pl.Schema) -> None:
        self.names = sorted(set(names), key=json.loads)
        self._positions = {name: position for position, name in enumerate(self.names)}
        rows = [json.loads(name) for name in self.names]
        self.values = pl.DataFrame(
            {
                name: pl.Series([row[i] for row in rows], dtype=schema[name])
                for i, name in enumerate(schema)
            }
        )

    @property
    def labels(self) -> list[str]:
        """The values as people write them."""
        if not self.values.width:
            return ["all rows"] * len(self.names)
        return [_label(row) for row in self.values.iter_rows()]

    def constants(self, name: str, wanted: Iterable[str], rows: int) -> list[pl.Series]:
        """Those of the wanted columns that one partition fixes."""
        position = self._positions[name]
        return [c.new_from_index(position, rows) for c in self.values if c.name in wanted]

    def values_of(self, names: Sequence[str], places: Integers) -> pl.DataFrame:
        """The values of the partition `names[place]` for each place."""
        return take(self.values, np.array([self._positions[n] for n in names], np.int64)[places])

    def choose(self, wanted: object) -> set[str]:
        """Find partitions by value, or by label. Several columns' values come as a tuple."""
        if wanted is None:
            return set(self.names)
        known: dict[object, str] = dict(zip(self.labels, self.names, strict=True))
        known |= zip(self.values.iter_rows(), self.names, strict=False)
        chosen = set()
        many = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
        for value in many:
            row = tuple(value) if isinstance(value, tuple | list) else (value,)
            if (name := known.get(row) or known.get(_label(row))) is None:
                listed = "; ".join(self.labels[:8]) + ("; ..." if len(self.names) > 8 else "")
                raise StoreError(f"There is no partition {value!r}. There are: {listed or 'none'}.")
            chosen.add(name)
        return chosen

    def holding(self, rows: pl.DataFrame) -> set[str]:
        """The partitions of some rows."""
        columns = self.values.columns
        return set(encode(numbered(rows[columns]).unique())) if columns else {WHOLE}

    def matching(self, predicate: pl.Expr | None) -> set[str]:
        """The partitions that may hold rows which pass a filter."""
        chosen = set(self.names)
        for condition in () if predicate is None else _conditions(predicate):
            names = set(condition.meta.root_names())
            if names and names <= set(self.values.columns):
                passes = self.values.select(condition).to_series()
                chosen &= {name for name, kept in zip(self.names, passes, strict=True) if kept}
        return chosen


def _label(row: Sequence[object]) -> str:
    return ", ".join(map(str, row))


def _conditions(predicate: pl.Expr) -> Iterator[pl.Expr]:
    """The parts of a predicate that are joined by `&`."""
    parts = predicate.meta.pop()
    if len(parts) == 2 and any(predicate.meta.eq(a & b) for a, b in (parts, parts[::-1])):
        for part in parts:
            yield from _conditions(part)
    else:
        yield predicate


def matching_sql(query: str, partitions: Partitions, schema: pl.Schema) -> set[str]:
    """The partitions that the query may read rows of. Where in doubt, that is all of them."""
    nodes = list(sandbox.walk(sandbox.parse(query)))
    selects = [node for node in nodes if _is_table(node.get("from_table", {}))]
    own_names = (e["key"].lower() for n in nodes for e in n.get("cte_map", {}).get("map", []))
    if (
        partitions.values.is_empty()
        or not 0 < len(selects) == sum(map(_is_table, nodes))
        or sandbox.TABLE in own_names
        or any(node.get("type") == "SHOW_REF" for node in nodes)
    ):
        return set(partitions.names)
    aliases = sandbox.sql_names(schema)
    aliases = {name: aliases[name] for name in partitions.values.columns}
    return set().union(*(_matching_select(select, partitions, aliases) for select in selects))


def _is_table(node: Node) -> bool:
    return node.get("type") == "BASE_TABLE" and node["table_name"].lower() == sandbox.TABLE


def _matching_select(select: Node, partitions: Partitions, aliases: dict[str, str]) -> set[str]:
    chosen, table = set(partitions.names), select["from_table"]
    # A sample is drawn before the rows are filtered.
    if select.get("sample") or table["sample"] or table["column_name_alias"]:
        return chosen
    called = table["alias"] or sandbox.TABLE
    columns = {alias.lower() for alias in aliases.values()}
    values, source = partitions.values, f"{sandbox.TABLE} as {sandbox.identifier(called)}"
    for condition in _conjuncts(select.get("where_clause")):
        if all(_is_constant(node, called.lower(), columns) for node in sandbox.walk(condition)):
            # What fails here either fails again in the query, or is guarded there.
            with suppress(QueryError):
                test = f"select ({sandbox.render(condition)})::boolean from {source}"
                passes = sandbox.run(test, lambda: [values], values, aliases).to_series()
                if len(passes) == values.height:
                    chosen -= {n for n, ok in zip(partitions.names, passes, strict=True) if not ok}
    return chosen


def _conjuncts(where: Node | None) -> Iterator[Node]:
    if where and where["type"] == "CONJUNCTION_AND":
        for child in where["children"]:
            yield from _conjuncts(child)
    elif where:
        yield where


def _is_constant(node: Node, table: str, columns: Collection[str]) -> bool:
    """Whether this part of an expression has one value for all rows of a partition, at any time."""
    kind: Any = node.get("class")
    if kind == "COLUMN_REF":
        *before, name = (word.lower() for word in node["column_names"])
        return name in columns and before in ([], [table])
    if kind == "FUNCTION":
        name = node["function_name"].lower()
        is_clock = name in _CLOCKS or "current" in name
        return name in _deterministic_functions() and not is_clock
    return kind is None or kind in _ROW_BY_ROW


@cache
def _deterministic_functions() -> frozenset[str]:
    query = (
        "select function_name from duckdb_functions() group by 1 "
        "having bool_and(function_type = 'scalar' and stability != 'VOLATILE')"
    )
    nothing = pl.DataFrame({"nothing": [0]})
    return frozenset(sandbox.run(query, list, nothing, {}).to_series())
