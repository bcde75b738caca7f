"""Forgetting old versions, and removing the files that nothing needs any more."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from aliquot import storage
from aliquot.errors import writing
from aliquot.storage import AnyPath
from aliquot.store import database as db
from aliquot.store.catalog import Catalog
from aliquot.store.datafiles import DATA
from aliquot.store.draft import FILE_NAME
from aliquot.store.errors import StoreError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Vacuum:
    files: int
    size: int
    """The bytes freed."""
    oldest_version: int
    """Versions before this one can be read only if they have a name."""


def vacuum(catalog: Catalog, folder: AnyPath, grace: timedelta | str) -> Vacuum:
    cutoff = time.time() - _seconds(grace)
    catalog.database.verify()
    runs, snapshots = db.runs.c, db.snapshots.c
    with catalog.database.writing() as (connection, head):
        # The version that was the latest at the cutoff stays, with all after it.
        recent = sa.select(sa.func.min(db.commits.c.version)).where(db.commits.c.time > cutoff)
        first_recent = connection.execute(recent).scalar()
        horizon = max(head.horizon, head.version if first_recent is None else first_recent - 1)
        is_named = sa.exists().where(
            runs.since <= snapshots.version, snapshots.version < runs.until
        )
        connection.execute(
            db.runs.delete().where(runs.until <= horizon, runs.replaced <= cutoff, ~is_named)
        )
        connection.execute(db.head.update(), {"horizon": horizon})
        forget_unused_files(connection)
    return Vacuum(*sweep(catalog, folder, "", cutoff), horizon)


def forget_unused_files(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> None:
    is_used = sa.exists().where(db.runs.c.file == db.files.c.name)
    connection.execute(db.files.delete().where(~is_used, *conditions))
    connection.execute(db.head.update().values(removals=db.head.c.removals + 1))


def sweep(catalog: Catalog, folder: AnyPath, ending: str, cutoff: float) -> tuple[int, int]:
    """Remove the store's own files that no one lists, and give their number and size."""
    with writing(folder):
        found = _sizes(folder / DATA, ending, cutoff)
        # A writer lets go after the catalog has its files, and a reader takes hold before it
        # checks that the catalog still has them. So leases are read on both sides of the catalog.
        needed = catalog.leases.held()
        needed |= catalog.file_names()
        needed |= catalog.leases.held()
        unused = [
            name
            for name in found
            if (ours := re.fullmatch(FILE_NAME, name)) and not needed & {name, ours[1]}
        ]
        storage.remove(folder / DATA, unused)
    return len(unused), sum(found[name] for name in unused)


def _sizes(data: AnyPath, ending: str, cutoff: float) -> dict[str, int]:
    """On a disk, whose locks may not reach every machine, recent files are left out."""
    if not isinstance(data, Path):
        return {
            n: stamp.size for n, stamp in storage.files_under(data).items() if n.endswith(ending)
        }
    sizes = {}
    for path in data.glob(f"*{ending}"):
        with suppress(FileNotFoundError):
            if (status := path.stat()).st_mtime <= cutoff:
                sizes[path.name] = status.st_size
    return sizes


def _seconds(grace: timedelta | str) -> float:
    if isinstance(grace, timedelta) and grace >= timedelta(0):
        return grace.total_seconds()
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])|0", str(grace)):
        return float(match[1]) * _SECONDS[match[2]] if match[1] else 0.0
    raise StoreError(f"{grace!r} is not a grace period. Write it like '7d', '12h', '30m' or '0'.")
