"""Tables and queries in DuckDB, SQLite and PostgreSQL, which are only ever read."""

from pathlib import Path

from aliquot.errors import needing_extra
from aliquot.io.locations import DatabaseUrl
from aliquot.io.options import ReadOptions
from aliquot.io.storage import AnyPath
from aliquot.io.table import Table


def open_database(url: DatabaseUrl, options: ReadOptions, location: str) -> Table:
    """`location` is how the table's address spells the URL."""
    if url.scheme == "duckdb":
        from aliquot.io.databases.duckdb import open_duckdb

        return open_duckdb(url, options, location)
    if url.scheme == "sqlite":
        from aliquot.io.databases.sqlite import open_sqlite

        return open_sqlite(url, options, location)
    with needing_extra("postgres", "A postgresql:// URL"):
        from aliquot.io.databases.postgres import open_postgres
    return open_postgres(url, options, location)


def database_in(path: AnyPath) -> DatabaseUrl | None:
    """The URL of a file that is a database."""
    if not (isinstance(path, Path) and path.is_file()):
        return None
    with path.open("rb") as file:
        head = file.read(16)
    if head == b"SQLite format 3\0":
        return DatabaseUrl("sqlite", str(path.absolute()))
    is_duckdb = head[8:12] == b"DUCK" and head.endswith(b"\0")
    return DatabaseUrl("duckdb", str(path.absolute())) if is_duckdb else None
