"""Which partitions a SQL query's WHERE rules out."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import polars as pl

from aliquot import sandbox
from aliquot.errors import QueryError
from aliquot.sandbox import Node
from aliquot.store.partitions import Partitions

_ROW_BY_ROW = {
    *("BETWEEN", "CASE", "CAST", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT"),
    *("FUNCTION", "OPERATOR", "TYPE"),
}
_CLOCKS = {"now", "today", "age", "ago", "transaction_timestamp"}


def admitted(query: str, partitions: Partitions, schema: pl.Schema) -> set[str]:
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
    return set().union(*(_admitted_by(select, partitions, aliases) for select in selects))


def _is_table(node: Node) -> bool:
    return node.get("type") == "BASE_TABLE" and node["table_name"].lower() == sandbox.TABLE


def _admitted_by(select: Node, partitions: Partitions, aliases: dict[str, str]) -> set[str]:
    chosen, table = set(partitions.names), select["from_table"]
    # A sample is drawn before the rows are filtered.
    if select.get("sample") or table["sample"] or table["column_name_alias"]:
        return chosen
    called = table["alias"] or sandbox.TABLE
    columns = {alias.lower() for alias in aliases.values()}
    values, source = partitions.values, f"{sandbox.TABLE} as {sandbox.identifier(called)}"
    for condition in _conditions(select.get("where_clause")):
        if all(_is_fixed(node, called.lower(), columns) for node in sandbox.walk(condition)):
            # What fails here either fails again in the query, or is guarded there.
            with suppress(QueryError):
                test = f"select ({sandbox.render(condition)})::boolean from {source}"
                passes = sandbox.run(test, lambda: [values], values, aliases).to_series()
                if len(passes) == values.height:
                    chosen -= {n for n, ok in zip(partitions.names, passes, strict=True) if not ok}
    return chosen


def _conditions(where: Node | None) -> Iterator[Node]:
    if where and where["type"] == "CONJUNCTION_AND":
        for child in where["children"]:
            yield from _conditions(child)
    elif where:
        yield where


def _is_fixed(node: Node, table: str, columns: Collection[str]) -> bool:
    """Whether this part of an expression has one value for all rows of a partition, at any time."""
    kind: Any = node.get("class")
    if kind == "COLUMN_REF":
        *before, name = (word.lower() for word in node["column_names"])
        return name in columns and before in ([], [table])
    if kind == "FUNCTION":
        name = node["function_name"].lower()
        is_clock = name in _CLOCKS or "current" in name
        return name in _steady_functions() and not is_clock
    return kind is None or kind in _ROW_BY_ROW


@cache
def _steady_functions() -> frozenset[str]:
    query = (
        "select function_name from duckdb_functions() group by 1 "
        "having bool_and(function_type = 'scalar' and stability != 'VOLATILE')"
    )
    nothing = pl.DataFrame({"nothing": [0]})
    return frozenset(sandbox.run(query, list, nothing, {}).to_series())
