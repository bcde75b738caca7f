"""Users' SQL, in a DuckDB that sees one table, `data`: no files, network or settings.

Two guards stand behind each other. DuckDB's own parser must find one SELECT that names nothing
else, and the database that runs it has external access off and its configuration locked.
"""

import atexit
import json
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl
import pyarrow as pa

from aliquot.engine.columns import ROW, check_names
from aliquot.engine.executor import cores
from aliquot.engine.formatting import parse_bytes
from aliquot.errors import AliquotError, QueryError, first_line
from aliquot.io.frames import from_arrow

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


Node = dict[str, Any]
"""A part of the syntax tree that DuckDB's `json_serialize_sql` gives."""
Part: TypeAlias = pl.DataFrame | pa.Table
Stream = Callable[[list[str]], Iterable[Part]]
"""Yields a table's rows, with the columns asked for."""

TABLE = "data"
_ROW_MAKERS = {"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"}
_INTERNALS = ("duckdb_", "pg_", "pragma_", "sqlite_")
_FORBIDDEN = {"current_setting", "getvariable", "setseed", "sleep_ms", "write_log"}
_THREAD_BYTES = 64 * 10**6
"""With less than this each, DuckDB's threads run out of memory before they can spill."""


class OutOfMemory(QueryError):
    """A query needs more memory than DuckDB may use, for work that it cannot spill."""


@cache
def _database(budget: str | None) -> "DuckDBPyConnection":
    import duckdb

    spill = tempfile.TemporaryDirectory(prefix="aliquot-")
    off = (
        "autoinstall_known_extensions",
        "autoload_known_extensions",
        "python_enable_replacements",
    )
    config: dict[str, Any] = {**dict.fromkeys(off, False), "temp_directory": spill.name}
    if budget:
        memory = parse_bytes(budget)
        threads = max(1, min(cores(), memory // _THREAD_BYTES))
        config |= {"memory_limit": f"{memory}B", "threads": threads}
    database = duckdb.connect(config=config)
    database.execute(
        "set global TimeZone = 'UTC'; set enable_external_access = false; "
        "set lock_configuration = true"
    )
    atexit.register(spill.cleanup)
    return database


@contextmanager
def _connection() -> Iterator["DuckDBPyConnection"]:
    import duckdb

    try:
        with _database(os.environ.get("ALIQUOT_MEMORY")).cursor() as connection:
            yield connection
    except duckdb.OutOfMemoryException as error:
        raise OutOfMemory(
            f"The query does not fit in memory: {first_line(error).partition(': ')[2]}. "
            "Filter or group by less, or raise ALIQUOT_MEMORY."
        ) from error
    except duckdb.Error as error:
        # What follows "LINE 1:" is the query as it was rewritten, not as the user wrote it.
        raise QueryError(" ".join(str(error).partition("\nLINE ")[0].split())) from error


@contextmanager
def naming_columns(names: Collection[str]) -> Iterator[None]:
    """DuckDB sees only the columns that a query uses, so it cannot suggest the others."""
    try:
        yield
    except QueryError as error:
        if unknown := re.search(r'Referenced column "(.*?)" (?:was )?not found', str(error)):
            try:
                check_names([unknown[1]], names)
            except AliquotError as listed:
                raise QueryError(str(listed)) from None
        if f'"{ROW}" must appear' in str(error):
            raise QueryError(
                "An aggregate cannot stand where a row's own value is meant."
            ) from None
        raise


@lru_cache(256)
def _call(function: str, argument: str) -> str:
    with _connection() as connection:
        return str(connection.execute(f"select {function}({literal(argument)})").fetchall()[0][0])


def _serialise(query: str) -> str:
    return _call("json_serialize_sql", query)


def parse(query: str) -> Node:
    """The syntax tree of a SELECT that is allowed to run."""
    parsed = json.loads(_serialise(query))
    if parsed["error"] and parsed["error_type"] == "parser":
        raise QueryError(f"The SQL does not parse: {parsed['error_message']}.")
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise QueryError(f"Give exactly one SELECT. The table is called {TABLE}.")
    tree: Node = parsed["statements"][0]["node"]
    own = {
        entry["key"].lower() for n in walk(tree) for entry in n.get("cte_map", {}).get("map", [])
    }
    tables = {TABLE, *(name for name in own if not name.startswith(_INTERNALS))}
    for node in walk(tree):
        if name := _outsider(node, tables):
            raise QueryError(f"SQL sees only the table called {TABLE}, and cannot use {name!r}.")
    return tree


def _outsider(node: Node, tables: set[str]) -> str | None:
    if node.get("type") in ("BASE_TABLE", "SHOW_REF") and node.get("table_name"):
        name = ".".join(filter(None, (node.get("schema_name"), node["table_name"])))
        return None if name.lower() in tables else name
    if node.get("type") == "TABLE_FUNCTION":
        name = node["function"].get("function_name", "that function")
        return None if name.lower() in _ROW_MAKERS else name
    name = node.get("function_name", "").lower()
    return name if name in _FORBIDDEN or name.startswith(_INTERNALS) else None


def render(expression: Node) -> str:
    """An expression's syntax tree as SQL."""
    if expression["class"] == "COLUMN_REF":
        return ".".join(map(identifier, expression["column_names"]))
    statement = json.loads(_serialise("select 1"))
    statement["statements"][0]["node"]["select_list"] = [{**expression, "alias": ""}]
    return _call("json_deserialize_sql", json.dumps(statement)).removeprefix("SELECT ")


def walk(tree: Node | list[Any]) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(child, dict | list):
            yield from walk(child)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def sql_names(names: Iterable[str]) -> dict[str, str]:
    """What each column is called in SQL, which cannot tell `A` from an earlier `a`: `A_1`."""
    given = list(names)
    taken, result = {name.lower() for name in given}, {}
    seen: set[str] = set()
    for name in given:
        alias, copy = name, 0
        while alias.lower() in (taken if copy else seen) or not alias:
            copy += 1
            alias = f"{name}_{copy}"
        taken.add(alias.lower())
        seen.add(alias.lower())
        result[name] = alias
    return result


def columns_used(tree: Node, names: dict[str, str]) -> list[str]:
    """The table's columns that a syntax tree may refer to, given their `sql_names`."""
    nodes = list(walk(tree))
    words = {word.lower() for node in nodes for word in node.get("column_names", [])}
    tables = {TABLE, *(n["alias"].lower() for n in nodes if n.get("type") == "BASE_TABLE")}
    is_whole_row = any(
        len(n.get("column_names", [])) == 1 and n["column_names"][0].lower() in tables
        for n in nodes
    )
    by_position = any(
        node.get("class") in ("STAR", "POSITIONAL_REFERENCE")
        or node.get("type") in ("PIVOT", "SHOW_REF")
        or node.get("ref_type") == "NATURAL"
        or node.get("using_columns")
        or node.get("column_name_alias")
        for node in nodes
    )
    return [
        n for n, alias in names.items() if by_position or is_whole_row or alias.lower() in words
    ]


def run_select(query: str, stream: Stream, schema: pl.Schema) -> pl.DataFrame:
    """Run a user's SELECT over a table, reading only the columns that it names."""
    names = sql_names(schema)
    used = columns_used(parse(query), names) or schema.names()[:1]
    with naming_columns(names.values()):
        no_rows = pl.Schema({name: schema[name] for name in used}).to_frame()
        return run(query, lambda: stream(used), no_rows, names)


def run(
    query: str, parts: Callable[[], Iterable[Part]], no_rows: Part, aliases: Mapping[str, str]
) -> pl.DataFrame:
    """Run SQL that was checked already, over a table that `parts` gives anew for each scan.

    `no_rows` stands in for the parts if there are none. `aliases` are the columns' names in SQL.
    """
    table = _Table(parts, no_rows, aliases)
    try:
        with _connection() as connection:
            connection.register(TABLE, table)
            result = connection.sql(query).to_arrow_table()
        columns = list(map(_without_intervals, result.columns))
        return from_arrow(pa.Table.from_arrays(columns, result.column_names))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise QueryError(f"Cast the result to plainer types: {first_line(error)}.") from error
    except QueryError:
        if table.failures:
            raise table.failures[0] from None
        raise


def _without_intervals(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars has durations only. As in DuckDB's own arithmetic, a month counts as 30 days."""
    if not pa.types.is_interval(column.type):
        return column
    spans = (
        span and timedelta(30 * span.months + span.days, microseconds=span.nanoseconds // 1000)
        for span in column.to_pylist()
    )
    return pa.chunked_array([pl.Series(spans, dtype=pl.Duration("us")).to_arrow()])


class _Table:
    def __init__(
        self, parts: Callable[[], Iterable[Part]], no_rows: Part, aliases: Mapping[str, str]
    ) -> None:
        self._parts, self._aliases = parts, aliases
        self.failures: list[BaseException] = []
        """DuckDB would pass on only the text of an error in the stream."""
        # The first part tells the encodings, and the first scan goes on from it.
        self._rest: Iterator[Part] | None = iter(parts())
        self._first = self._to_arrow(next(self._rest, no_rows))

    def __arrow_c_schema__(self) -> object:
        return self._first.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self._first.schema, self._batches())
        return reader.__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        rest, self._rest = self._rest or islice(self._parts(), 1, None), None
        try:
            yield from self._first.to_batches()
            for table in map(self._to_arrow, rest):
                is_alike = table.schema.types == self._first.schema.types
                yield from (table if is_alike else table.cast(self._first.schema)).to_batches()
        except GeneratorExit:
            raise
        except BaseException as error:
            self.failures.append(error)
            raise

    def _to_arrow(self, part: Part) -> pa.Table:
        table = (
            part.to_arrow(compat_level=pl.CompatLevel.newest())
            if isinstance(part, pl.DataFrame)
            else part
        )
        columns = [
            column.cast(pa.float32())
            if column.type == pa.float16()
            else column  # Unknown to DuckDB.
            for column in table.columns
        ]
        return pa.Table.from_arrays(columns, [self._aliases.get(n, n) for n in table.column_names])
