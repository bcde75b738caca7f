"""Users' SQL as sqlglot's trees, and the check that it is one SELECT that names nothing outside.

sqlglot takes a tenth of a second to load, so only code that has SQL in hand imports this module.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar

import duckdb
import polars as pl
import sqlglot
from sqlglot import TokenType, exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ErrorLevel, SqlglotError
from sqlglot.parsers.duckdb import DuckDBParser

from aliquot.errors import QueryError, first_line
from aliquot.sql import sandbox
from aliquot.sql.sandbox import TABLE, Stream

_ROW_MAKERS = {"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"}
_INTERNALS = ("duckdb_", "pg_", "pragma_", "sqlite_", "information_schema")
_FORBIDDEN = {"current_setting", "getvariable", "setseed", "sleep_ms", "write_log"}
_VOLATILE = {"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval"}
_MACROS = {
    "histogram",
    "geomean",
    "geometric_mean",
    "wavg",
    "weighted_avg",
    "percentile_cont",
    "percentile_disc",
}
"""Aggregates that DuckDB does not list as such."""
_OWN_SYNTAX = ("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM", "OVERLAY")


class Verbatim(DuckDB):
    """Leaves every call as it was written, where sqlglot would translate it there and back."""

    class Parser(DuckDBParser):
        FUNCTIONS: ClassVar[dict[str, Any]] = {}
        FUNCTION_PARSERS: ClassVar = {n: DuckDBParser.FUNCTION_PARSERS[n] for n in _OWN_SYNTAX}
        # Since DuckDB 2.0, an arrow is always JSON's.
        LAMBDAS: ClassVar = {k: v for k, v in DuckDBParser.LAMBDAS.items() if k != TokenType.ARROW}

        def _parse_simplified_pivot(self, is_unpivot: bool | None = None) -> Any:
            """As a SELECT from the pivot, which can take the ORDER BY and LIMIT that may follow."""
            pivot = super()._parse_simplified_pivot(is_unpivot)
            return self._parse_query_modifiers(exp.select("*").from_(exp.Subquery(this=pivot)))


def read(sql: str) -> exp.Expr:
    """The tree of a statement or an expression. What sqlglot cannot read is one `Command`."""
    try:
        return sqlglot.parse_one(sql, read=Verbatim)
    except (SqlglotError, RecursionError):
        return exp.Command(this=sql)


def render(node: exp.Expr) -> str:
    return node.sql(
        Verbatim, comments=False, normalize_functions="lower", unsupported_level=ErrorLevel.IGNORE
    )


def parse(query: str, tables: Collection[str] = ()) -> exp.Expr:
    """The tree of a SELECT that is allowed to run, with these `tables` beside the usual one."""
    with sandbox.connect() as connection:
        try:
            statements = connection.extract_statements(query)
        except duckdb.ParserException as error:
            reason = first_line(error).removeprefix("Parser Error: ")
            raise QueryError(f"The SQL does not parse: {reason}.") from None
    # A PIVOT that has to find its columns first is several statements to DuckDB.
    kinds = [statement.type.name for statement in statements]
    is_pivot = kinds == ["MULTI"] and re.search(r"\bpivot\b", query, re.IGNORECASE)
    tree = read(statements[0].query) if kinds == ["SELECT"] or is_pivot else None
    is_query = isinstance(tree, exp.Query) or re.match(r"\s*pivot\b", query, re.IGNORECASE)
    if tree is None or (is_pivot and not is_query):
        raise QueryError(f"Give exactly one SELECT. The table is called {TABLE}.")
    if name := next(_outsiders(tree, {TABLE, *map(str.lower, tables)}), None):
        seen = f"tables {', '.join([TABLE, *tables])}" if tables else f"table called {TABLE}"
        raise QueryError(f"SQL sees only the {seen}, and cannot use {name!r}.")
    tree.meta["text"] = query
    return tree


def _outsiders(tree: exp.Expr, tables: set[str]) -> Iterator[str]:
    own = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    tables |= {name for name in own if not name.startswith(_INTERNALS)}
    for node in tree.walk():
        if name := function_name(node):
            is_table = isinstance(node.parent, exp.Table | exp.Lateral) and node.arg_key == "this"
            if _is_forbidden(name) or (is_table and name not in _ROW_MAKERS):
                yield name
        elif isinstance(node, exp.Table) and not function_name(node.this):
            name = ".".join(part.name for part in node.parts)
            if name.lower() not in tables:
                yield name
        elif isinstance(node, exp.Show):
            yield "show"
        elif isinstance(node, exp.Command | exp.Summarize | exp.Describe):
            # With no tree to say what a word is, none may be one that leads outside.
            words = set(re.findall(r"\w+", render(node).lower())) - _ROW_MAKERS
            readers = sandbox.functions("function_type like 'table%'") | {"histogram", "show"}
            is_opaque = isinstance(node, exp.Command) or isinstance(node.this, exp.Literal)
            yield from (w for w in words if is_opaque and (_is_forbidden(w) or w in readers))


def _is_forbidden(function: str) -> bool:
    return function in _FORBIDDEN or function.startswith(_INTERNALS)


def function_name(node: exp.Expr | None) -> str:
    """In lower case, or empty if the node is no call."""
    return node.name.lower() if isinstance(node, exp.Anonymous | exp.AnonymousAggFunc) else ""


def with_aggregates(tree: exp.Expr) -> exp.Expr:
    """The same tree, in which the calls of aggregates are now marked as such."""
    aggregates = sandbox.functions("function_type = 'aggregate'") | _MACROS
    for call in list(tree.find_all(exp.Anonymous)):
        if (name := function_name(call)) in aggregates:
            call.replace(exp.AnonymousAggFunc(this=name, expressions=call.expressions))
    return tree


def is_unnest(node: exp.Expr) -> bool:
    return isinstance(node, exp.Unnest) or function_name(node) in ("unnest", "unlist")


def is_volatile(tree: exp.Expr) -> bool:
    """Whether it would give a row another value each time the row is read."""
    return any(function_name(node) in _VOLATILE for node in tree.walk())


def is_row_wise(tree: exp.Expr) -> bool:
    """Whether an expression gives one value from one row. Aggregates are left to DuckDB to find."""
    beyond = (exp.Query, exp.Window, exp.PositionalColumn, exp.Placeholder)
    return not any(isinstance(n, beyond) or is_star(n) or is_unnest(n) for n in tree.walk())


def is_star(node: exp.Expr) -> bool:
    if isinstance(node, exp.Star):
        return function_name(node.parent) != "count"
    return function_name(node) == "columns"


def bare(node: exp.Expr) -> exp.Expr:
    """Without its alias and its parentheses."""
    while isinstance(node, exp.Paren | exp.Alias):
        node = node.this
    return node


def conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    """The conditions that AND joins, in a clause or an expression."""
    if condition is None:
        return []
    if isinstance(condition, exp.Where | exp.Having | exp.Qualify | exp.Paren):
        return conjuncts(condition.this)
    if isinstance(condition, exp.And):
        return conjuncts(condition.left) + conjuncts(condition.right)
    return [condition]


def scans(tree: exp.Expr, name: str = TABLE) -> list[exp.Table]:
    return [table for table in tree.find_all(exp.Table) if table.name.lower() == name.lower()]


def columns_used(tree: exp.Expr, names: Mapping[str, str], table: str = TABLE) -> list[str]:
    """The columns of a table that a tree may refer to, given their `sql_names`."""
    own = scans(tree, table)
    called = {table.lower(), *(scan.alias.lower() for scan in own)}

    def needs_all(node: exp.Expr) -> bool:
        if isinstance(node, exp.Column) and not node.table and node.name.lower() in called:
            return node.name.lower() not in map(str.lower, names.values())
        if isinstance(node, exp.Pivot):
            return not node.args.get("group")
        if isinstance(node, exp.Join):
            return node.method == "NATURAL"
        if isinstance(node, exp.Star) and (select := node.parent_select):
            # Over other selects, a star gives only what those name.
            is_direct = any(scan.parent_select is select for scan in own)
            return is_star(node) and is_direct and not isinstance(select.parent, exp.Exists)
        by_position = (exp.PositionalColumn, exp.Command, exp.Describe, exp.Summarize)
        return is_star(node) or isinstance(node, by_position)

    if any(scan.alias_column_names for scan in own) or any(map(needs_all, tree.walk())):
        return list(names)
    words = {word.name.lower() for word in tree.find_all(exp.Identifier, exp.Var)}
    # A whole query must run even where sqlglot mistakes a column for something else.
    words.update(re.findall(r"\w+", tree.meta.get("text", "").lower()))
    return [name for name, alias in names.items() if alias.lower() in words]


def run_select(query: str, stream: Stream, schema: pl.Schema) -> pl.DataFrame:
    """Run a user's SELECT over a table, reading only the columns that it names."""
    names = sandbox.sql_names(schema)
    used = columns_used(parse(query), names) or schema.names()[:1]
    with sandbox.naming_columns(names.values()):
        no_rows = pl.Schema({name: schema[name] for name in used}).to_frame()
        return sandbox.run(query, lambda: stream(used), no_rows, names)
