"""Which of a store's partitions a query rules out."""

from contextlib import suppress

import polars as pl
from sqlglot import exp

from aliquot.engine.columns import identifier
from aliquot.errors import QueryError
from aliquot.sql import sandbox, syntax
from aliquot.store.partitions import Partitions

_DETERMINISTIC = "function_type = 'scalar' and stability != 'VOLATILE'"
_CLOCKS = {"now", "today", "age", "ago", "transaction_timestamp"}
_ROW_BY_ROW = (
    *(exp.Binary, exp.Unary, exp.Between, exp.In, exp.Case, exp.If, exp.Cast, exp.Extract),
    *(exp.Literal, exp.Boolean, exp.Null, exp.Interval, exp.Array, exp.Tuple, exp.Bracket),
    *(exp.Substring, exp.Trim, exp.Identifier, exp.Var, exp.DataType, exp.DataTypeParam),
)


def matching_sql(query: str, partitions: Partitions, schema: pl.Schema) -> set[str]:
    """The partitions that the query may read rows of. Where in doubt, that is all of them."""
    tree = syntax.parse(query)
    scans = syntax.scans(tree)
    if (
        partitions.values.is_empty()
        or not scans
        or not all(isinstance(scan.parent, exp.From) for scan in scans)
        or any(cte.alias.lower() == sandbox.TABLE for cte in tree.find_all(exp.CTE))
        or tree.find(exp.Join, exp.Pivot, exp.TableSample)  # A sample is drawn before the filter.
    ):
        return set(partitions.names)
    aliases = sandbox.sql_names(schema)
    aliases = {name: aliases[name] for name in partitions.values.columns}
    return set().union(*(_matching_scan(scan, partitions, aliases) for scan in scans))


def _matching_scan(scan: exp.Table, partitions: Partitions, aliases: dict[str, str]) -> set[str]:
    chosen, select, called = set(partitions.names), scan.parent_select, scan.alias_or_name
    if select is None or scan.alias_column_names:
        return chosen
    columns = {alias.lower() for alias in aliases.values()}
    values, source = sandbox.numbered(partitions.values), f"{sandbox.TABLE} as {identifier(called)}"
    for condition in syntax.conjuncts(select.args.get("where")):
        if all(_is_constant(node, called.lower(), columns) for node in condition.walk()):
            # What fails here either fails again in the query, or is guarded there.
            with suppress(QueryError):
                test = f"select {sandbox.PLACE} from {source} where {syntax.render(condition)}"
                places = sandbox.select(test, values, aliases)[sandbox.PLACE].to_pylist()
                chosen &= {partitions.names[place] for place in places}
    return chosen


def _is_constant(node: exp.Expr, table: str, columns: set[str]) -> bool:
    """Whether this part of an expression has one value for all rows of a partition, at any time."""
    if isinstance(node, exp.Column):
        return node.name.lower() in columns and node.table.lower() in ("", table) and not node.db
    if name := syntax.function_name(node):
        is_clock = name in _CLOCKS or "current" in name
        is_syntax = name in ("coalesce", "ifnull")
        return is_syntax or (name in sandbox.functions(_DETERMINISTIC) and not is_clock)
    return isinstance(node, _ROW_BY_ROW)
