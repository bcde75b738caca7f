"""Tables and queries in DuckDB, SQLite and PostgreSQL, which are only ever read."""

import os
import re
from pathlib import Path
from threading import Lock

from aliquot.errors import needing_extra
from aliquot.io.locations import DatabaseUrl
from aliquot.io.options import ReadOptions
from aliquot.io.storage import AnyPath
from aliquot.io.table import Table

_MARKS = {"sqlite": rb"SQLite format 3\x00", "duckdb": rb".{8}DUCK.{3}\x00"}
_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_lock = Lock()
_open_files: dict[tuple[int, int], int] = {}
"""Closing a database's file would release the locks of this process's own connections to it."""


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
    key = (status := path.stat()).st_dev, status.st_ino
    with _lock:
        file = _open_files.pop(key) if key in _open_files else os.open(path, _READ_BYTES)
        os.lseek(file, 0, os.SEEK_SET)
        head = os.read(file, 16)
        scheme = next((name for name, mark in _MARKS.items() if re.match(mark, head, re.S)), None)
        if scheme and os.name == "posix":
            _open_files[key] = file
        else:
            os.close(file)
    return DatabaseUrl(scheme, str(path.absolute())) if scheme else None
