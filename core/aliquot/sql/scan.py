"""SQL over every row of a table. DuckDB reads plain Parquet itself, and is handed all else.

By itself it skips the columns, files and row groups that a query does not need. That goes for
a view too, if its rules only filter the columns in use.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent import futures
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa

from aliquot.engine.columns import identifier
from aliquot.engine.executor import Progress
from aliquot.sampling.aggregate import every_row
from aliquot.sampling.blocks import Blocks
from aliquot.sql import sandbox
from aliquot.sql.expression import Expression
from aliquot.sql.sandbox import NO_TABLES, TABLE, Stored

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_KEY_SPELLINGS = {"BIGINT": r"-?\d+", "DATE": r"\d{4}-\d\d-\d\d", "VARCHAR": r"[\w.-]+"}
"""Those of a folder's key that DuckDB reads as the pass did."""
_WORTH_A_DATABASE = 10**6
"""Blocks with fewer rows are scanned before a database of the source's files would have opened."""


def run(
    blocks: Blocks,
    query: str,
    columns: Mapping[str, str],
    progress: Progress,
    tables: Stored = NO_TABLES,
) -> pl.DataFrame:
    """Run checked SQL over the parsed view's `columns`, each given with its name in SQL."""
    schema = blocks.schema.parsed
    columns = columns or dict([next(iter(sandbox.sql_names(schema).items()))])
    no_rows = pl.Schema({name: schema[name] for name in columns}).to_frame()
    is_small = blocks.is_complete and blocks.table_rows <= _WORTH_A_DATABASE
    filters = blocks.filters_on_base(list(columns))
    source = None if is_small or filters is None else blocks.base.original()
    files = [str(path) for path in source.parquet_files()] if source else []
    # DuckDB would take these for patterns.
    if source and files and not any(re.search(r"[*?\[]", file) for file in files):
        try:
            with sandbox.connect(tables, files, blocks.manifest.run) as connection:
                if view := _filtered(connection, blocks.base, files, columns, filters or []):
                    connection.execute(f"create temp view {TABLE} as {view}")
                    return _watched(connection, query, progress)
        finally:
            source.fingerprint()  # It refuses if a file has changed meanwhile.

    def parts() -> Iterator[pa.Table]:
        names = list(columns)
        return (rows.select(names) for rows in every_row(blocks, names, progress))

    return sandbox.run(query, parts, no_rows, columns, tables)


def _filtered(
    connection: "DuckDBPyConnection",
    blocks: Blocks,
    files: Sequence[str],
    columns: Mapping[str, str],
    filters: Sequence[str],
) -> str | None:
    conditions = [Expression.parse(text, blocks.schema.parsed) for text in filters]
    read = {**columns, **{name: alias for own in conditions for name, alias in own.columns.items()}}
    if rows := _view(connection, blocks, files, read):
        where = " and ".join(f"{own.sql}::boolean" for own in conditions) or "true"
        shown = ", ".join(map(identifier, columns.values()))
        return f"select {shown} from ({rows}) as {TABLE} where {where}"
    return None


def _view(
    connection: "DuckDBPyConnection",
    blocks: Blocks,
    files: Sequence[str],
    columns: Mapping[str, str],
) -> str | None:
    """SQL for the parsed view, unless DuckDB would read some column in another way."""
    import duckdb

    def reading(*, hive: bool) -> str:
        options = f"hive_partitioning = {hive}, hive_types_autocast = false"
        return f"read_parquet({sandbox.literals(files)}, union_by_name = true, {options})"

    try:
        relation = connection.sql(f"from {reading(hive=False)}")
    except duckdb.Error:
        return None
    no_rows = blocks.schema.select(columns).parsed.to_frame()
    types = [dtype for _, dtype in sandbox.describe(f"from {TABLE}", no_rows, columns)]
    found, select = dict(zip(relation.columns, map(str, relation.types), strict=True)), []
    for (name, alias), wanted in zip(columns.items(), types, strict=True):
        if name in found:
            is_alike = found[name] == wanted.replace("TIMESTAMP_MS", "TIMESTAMP")
            sql = _parsed(blocks, name) if is_alike and name == alias else None
        else:
            sql = _key(blocks, name, wanted, files)
        if sql is None:
            return None
        select.append(f"{sql} as {identifier(alias)}")
    return f"select {', '.join(select)} from {reading(hive=not found.keys() >= columns.keys())}"


def _parsed(blocks: Blocks, name: str) -> str | None:
    column, stats, cell = blocks.schema[name], blocks.stats[name], identifier(name)
    if column.spelling or (stats.errors and not column.dtype.is_float()):
        return None
    if column.dtype.is_float() and (stats.nan or stats.errors):
        return f"case when isfinite({cell}) then {cell} end"
    if column.placeholders and stats.missing:
        return f"case when {cell} not in {sandbox.literals(column.placeholders)} then {cell} end"
    return cell


def _key(blocks: Blocks, name: str, dtype: str, files: Sequence[str]) -> str | None:
    """A column that the folders give, as in `year=2025/`."""
    stats, spelling = blocks.stats[name], _KEY_SPELLINGS.get(dtype)
    if not spelling or stats.missing or stats.errors:
        return None
    folder = re.compile(rf"[/\\]{re.escape(name)}={spelling}(?=[/\\])")
    is_plain = all(len(folder.findall(file)) == 1 for file in files)
    return f"{identifier(name)}::{dtype}" if is_plain else None


def _watched(connection: "DuckDBPyConnection", query: str, progress: Progress) -> pl.DataFrame:
    """The query's result, with its progress told meanwhile, which may cancel it."""
    with futures.ThreadPoolExecutor(1) as thread:
        progress("Reading every row", 0)
        running = thread.submit(sandbox.fetch, connection, query)
        try:
            while not futures.wait([running], 0.1).done:
                progress("Reading every row", max(connection.query_progress(), 0) / 100)
        except BaseException:
            connection.interrupt()
            raise
        return running.result()
