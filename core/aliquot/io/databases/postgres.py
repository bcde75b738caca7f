"""PostgreSQL, whose rows come through COPY for Polars to parse."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import polars as pl
import psycopg

from aliquot.engine.columns import distinct_names
from aliquot.errors import SourceError, first_line
from aliquot.io.databases.queries import QueryTable, Relation, choose, subquery
from aliquot.io.locations import DatabaseUrl
from aliquot.io.options import ReadOptions
from aliquot.io.spool import PIECE_BYTES, Stream
from aliquot.io.table import Address, Table

_RELATIONS = """
    SELECT nspname, relname, NOT pg_table_is_visible(c.oid), relkind IN ('r', 'p', 'm')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'm', 'v', 'f') AND nspname !~ '^pg_|^information_schema$'
"""
_OUTPUT = (
    "SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex"
)
_NUMBERS: dict[str, pl.DataType] = {
    "int2": pl.Int16(),
    "int4": pl.Int32(),
    "int8": pl.Int64(),
    "float4": pl.Float32(),
    "float8": pl.Float64(),
}
_TIMES: dict[str, tuple[pl.DataType, str]] = {
    "date": (pl.Date(), "%Y-%m-%d"),
    "timestamp": (pl.Datetime("us"), "%Y-%m-%d %H:%M:%S%.f"),
    "timestamptz": (pl.Datetime("us", "UTC"), "%Y-%m-%d %H:%M:%S%.f"),
    "time": (pl.Time(), "%H:%M:%S%.f"),
}
_MOST_DIGITS = 38


def open_postgres(url: DatabaseUrl, options: ReadOptions, location: str) -> Table:
    return QueryTable(Address(location=location, options=options), partial(_stream, url))


@contextmanager
def _stream(url: DatabaseUrl) -> Iterator[Stream]:
    settings: dict[str, Any] = {"client_encoding": "utf8", **url.secrets}
    dsn = f"postgresql://{url.database}"
    with _failures(url), closing(psycopg.connect(dsn, **settings)) as connection:
        connection.read_only = True
        connection.execute(_OUTPUT)
        rows = None
        if url.query:
            source = subquery(url.query)
        else:
            relation = choose(url, (Relation(*row) for row in connection.execute(_RELATIONS)))
            source = f"{relation.sql} AS q"
            if relation.is_stored:
                [(plan,)] = connection.execute(f"EXPLAIN (FORMAT JSON) SELECT FROM {source}")
                rows = int(plan[0]["Plan"]["Plan Rows"])
        # With binary results the server takes a single statement.
        columns = connection.execute(f"SELECT * FROM {source} LIMIT 0", binary=True).description
        if not columns:
            raise SourceError(f"{url} has no columns.")
        named = dict(zip(distinct_names(c.name for c in columns), columns, strict=True))
        untyped = frozenset(name for name, column in named.items() if _is_untyped(column))
        with closing(_chunks(url, connection, _selecting(source, columns))) as chunks:
            yield Stream((_parse(url, named, chunk).to_arrow() for chunk in chunks), rows, untyped)


@contextmanager
def _failures(url: DatabaseUrl) -> Iterator[None]:
    """The driver's own error refers to the connection, which holds the password."""
    try:
        yield
    except psycopg.Error as error:
        cause = first_line(error).rpartition("failed: ")[2].removeprefix("FATAL:").strip()
        advice = " Give it in the URL, PGPASSWORD or ~/.pgpass." * ("no password" in cause)
        raise SourceError(f"Cannot read {url}: {cause}.{advice}") from None


def _selecting(source: str, columns: list[psycopg.Column]) -> str:
    """Instants come in UTC, while the query itself keeps the session's time zone."""
    names = [f"c{place}" for place in range(len(columns))]
    cells = (
        f"{name} AT TIME ZONE 'UTC'" if _type_name(column) == "timestamptz" else name
        for name, column in zip(names, columns, strict=True)
    )
    return f"SELECT {', '.join(cells)} FROM {source}({', '.join(names)})"


def _chunks(
    url: DatabaseUrl, connection: psycopg.Connection[Any], query: str
) -> Generator[bytearray]:
    """Whole lines of CSV."""
    statement = f"COPY ({query}) TO STDOUT (FORMAT csv)"
    with _failures(url), connection.cursor().copy(statement) as copy:
        lines = bytearray()
        for line in copy:
            lines += line
            if len(lines) >= PIECE_BYTES // 2:
                yield lines
                lines = bytearray()
    yield lines


def _type_name(column: psycopg.Column) -> str:
    known = psycopg.postgres.types.get(column.type_code)
    return known.name if known and known.oid == column.type_code else "text"


def _is_untyped(column: psycopg.Column) -> bool:
    """A `numeric` that declares no digits is typed as the same text in a file would be."""
    fits = 0 <= (column.scale or 0) <= (column.precision or _MOST_DIGITS + 1) <= _MOST_DIGITS
    return _type_name(column) == "numeric" and not fits


def _parse(url: DatabaseUrl, columns: dict[str, psycopg.Column], lines: bytearray) -> pl.DataFrame:
    types = [_NUMBERS.get(_type_name(column), pl.String()) for column in columns.values()]
    schema = pl.Schema({str(place): dtype for place, dtype in enumerate(types)})
    # Without a header, a first cell could pass for a byte order mark or the start of a packed file.
    text = pl.read_csv(f"{','.join(schema)}\n".encode() + lines, schema=schema)
    parsed = {}
    for (name, column), cells in zip(columns.items(), text, strict=True):
        try:
            parsed[name] = _values(column, cells)
        except pl.exceptions.InvalidOperationError as error:
            raise SourceError(
                f"Column {name!r} of {url} has a {column.type_display} that Aliquot cannot hold, "
                "such as a date BC. Cast the column to text in a query."
            ) from error
    return pl.DataFrame(parsed)


def _values(column: psycopg.Column, cells: pl.Series) -> pl.Series:
    """A type with no counterpart here, such as an array or JSON, stays text."""
    kind = _type_name(column)
    if kind in _TIMES:
        return _times(cells, *_TIMES[kind])
    if kind == "numeric" and not _is_untyped(column):
        return cells.replace("NaN", None).cast(pl.Decimal(column.precision, column.scale or 0))
    if kind == "bytea":
        return cells.str.slice(2).str.decode("hex")
    return cells == "t" if kind == "bool" else cells


def _times(cells: pl.Series, dtype: Any, pattern: str) -> pl.Series:
    """An infinity lies beyond the calendar, where the parsed view counts it as an error."""
    signs = cells.replace_strict({"infinity": 1, "-infinity": -1}, default=None)
    if not signs.count():
        return cells.str.strptime(dtype, pattern)
    far = (signs * (2**31 - 1 if dtype == pl.Date else 2**63 - 1)).cast(dtype)
    return cells.set(signs.is_not_null(), None).str.strptime(dtype, pattern).fill_null(far)
