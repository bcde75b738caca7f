"""A store's folder: making one, which many processes may try at once, and opening it."""

from contextlib import nullcontext, suppress

import sqlalchemy as sa
from filelock import FileLock

from aliquot.errors import AliquotError, OutputError, StorageError, writing
from aliquot.io import storage
from aliquot.io.checksums import dump_versioned
from aliquot.io.leases import COMPACTION_LOCK, LEASES
from aliquot.io.listing import STORE, is_store
from aliquot.io.storage import AnyPath
from aliquot.io.transaction import create_file
from aliquot.store import database as db
from aliquot.store.catalog import SQLITE, Catalog
from aliquot.store.files import DATA
from aliquot.store.spec import Spec, StoreError

_MOST_PATHS = 16


def create_store(folder: AnyPath, spec: Spec, location: str | None, *, exist_ok: bool) -> None:
    catalog = Catalog(folder, spec, location)
    if location is not None:
        spec = spec.model_copy(update={"catalog": catalog.database.name})
    with writing(folder):
        if not is_store(folder):
            _check_empty(folder)
            folder.mkdir(parents=True, exist_ok=True)
            lock = catalog.creation_lock
            with (
                writing(lock.parent if lock else folder),
                FileLock(lock) if lock else nullcontext(),
            ):
                if not is_store(folder):
                    _create(catalog, spec)
    if (found := Spec.load(folder)).id != spec.id:
        if not exist_ok:
            raise StoreError(f"{folder} is a store already. Open it, or choose another folder.")
        found.check_like(spec, folder)


def _check_empty(folder: AnyPath) -> None:
    """It may hold what an unfinished creation leaves."""
    others = [
        name
        for name in storage.names_in(folder)
        if name not in (DATA, LEASES, COMPACTION_LOCK) and not name.startswith((SQLITE, ".aliquot"))
    ] or storage.names_in(folder / DATA)
    # What was found may belong to a store that another process has just made.
    if others and not is_store(folder):
        raise StoreError(f"{folder} holds {others[0]}. A store needs a new or empty folder.")


def _create(catalog: Catalog, spec: Spec) -> None:
    """A store exists once its JSON file does, and the storage takes the first contender's."""
    folder, database = catalog.folder, catalog.database
    if spec.catalog and isinstance(database, db.Sqlite) and database.path.exists():
        raise StoreError(f"{database.name} exists. A new store needs a new file for its catalog.")
    for name in (DATA, LEASES):
        (folder / name).mkdir(exist_ok=True)
    catalog.create()
    try:
        create_file(folder / STORE, dump_versioned(spec))
    except (StorageError, OutputError):
        # A request that was sent twice may have been refused for its own first success.
        if not is_store(folder):
            database.discard()
            raise
    storage.sync(folder.parent)
    if Spec.load(folder).id != spec.id:
        database.discard()


stand_ins: dict[Spec, str] = {}
"""The catalogs' URLs that were typed into the app. Their passwords live here and nowhere else."""


def open_store(folder: AnyPath, location: str | None = None) -> Catalog:
    """`location` stands in for the recorded one of the catalog."""
    spec = Spec.load(folder)
    if location is not None and spec.catalog is None:
        raise StoreError(f"The store {folder} has its catalog in its folder. Give no URL.")
    catalog = Catalog(folder.absolute(), spec, location or stand_ins.get(spec, spec.catalog))
    if spec.catalog:
        _claim(catalog)
    return catalog


def _claim(catalog: Catalog) -> None:
    """Refuse a folder that does not belong to its catalog, and record one that does.

    With two folders on one catalog, each would lack the other's files. The catalog lists the paths
    at which it was opened, latest first, as machines may mount the folder at different ones. It
    belongs to the first that still holds the store. If none does, the store has moved.
    """
    folder, database = catalog.folder, catalog.database
    with database.reading() as connection:
        # With another store's catalog, a vacuum would take all of this one's files for orphans.
        if database.with_leases and connection.scalar(db.owner.select()) != catalog.spec.id:
            raise StoreError(f"The catalog {database.name} is another store's. Give this one's.")
        identity, paths = database.identity(connection), None
        if sa.inspect(connection).has_table("folders", connection.schema_for_object(db.folders)):
            own = sa.select(db.folders.c.paths).where(db.folders.c.catalog == identity)
            paths = connection.scalar(own)
    paths, here = paths or [], str(folder.resolve())
    if paths[:1] == [here]:
        return
    home = next((path for path in paths if path == here or _holds(path, catalog.spec)), here)
    if not storage.is_same(storage.locate(home), folder):
        raise StoreError(
            f"{folder} is a copy of the store {home}, and using the catalog that they share would "
            "damage both. Open that store, and to copy it, upsert it into a new one. If you meant "
            "to move it, remove or rename its old folder."
        )
    with suppress(StoreError), database.writing() as (connection, _):  # A reader may not write.
        db.folders.create(connection, checkfirst=True)
        connection.execute(db.folders.delete())
        paths = [here, *(path for path in paths if path != here)][:_MOST_PATHS]
        connection.execute(db.folders.insert(), {"catalog": identity, "paths": paths})


def _holds(path: str, spec: Spec) -> bool:
    with suppress(AliquotError, OSError):
        return Spec.load(storage.locate(path)).id == spec.id
    return False
