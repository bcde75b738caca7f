"""Making a store, which many processes may try at once. It exists once its JSON file does."""

import secrets
from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock

from aliquot.errors import StorageError, writing
from aliquot.io import storage
from aliquot.io.leases import LEASES, UPKEEP_LOCK
from aliquot.io.listing import is_store
from aliquot.io.storage import AnyPath
from aliquot.store.catalog import Catalog
from aliquot.store.database import SQLITE, Address, Database, Given, address_of, without_secrets
from aliquot.store.files import DATA
from aliquot.store.schema import Schema
from aliquot.store.spec import Names, Spec, StoreError, names_in


def create(
    folder: AnyPath,
    *,
    key: Names,
    partition_by: Names | None = None,
    buckets: int = 1,
    event_time: str | None = None,
    catalog: Given = None,
    exist_ok: bool = False,
) -> None:
    address = address_of(folder, catalog)
    spec = Spec.of(
        id=secrets.token_hex(8),
        key=names_in(key),
        partition_by=names_in(partition_by),
        buckets=buckets,
        event_time=event_time,
        catalog=None if catalog is None else without_secrets(address),
    )
    if (
        _on_disk(folder, spec, address)
        if isinstance(folder, Path)
        else _on_s3(folder, spec, address)
    ):
        return
    if not exist_ok:
        raise StoreError(f"{folder} is a store already. Open it, or choose another folder.")
    Spec.load(folder).check_like(spec, folder)


def _on_disk(folder: Path, spec: Spec, address: Address) -> bool:
    """Whether this call made the store."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if is_store(folder):
            return False
        _check_empty(folder, _foreign(folder))
        with FileLock(folder / UPKEEP_LOCK):
            if is_store(folder):
                return False
            for name in (DATA, LEASES):
                (folder / name).mkdir(exist_ok=True)
            _make_catalog(folder, spec, address)
            spec.save(folder)
            storage.sync(folder.parent)
            return True


def _on_s3(folder: AnyPath, spec: Spec, address: Address) -> bool:
    """Each contender makes a catalog of its own, and the storage takes the first one's JSON file."""
    is_file = isinstance(address, Path)
    with (
        writing(without_secrets(address)),
        FileLock(f"{address}.lock") if is_file else nullcontext(),
    ):
        if is_store(folder):
            return False
        _check_empty(folder, next(iter(storage.files_under(folder)), None))
        if isinstance(address, Path) and address.exists():
            raise StoreError(f"{address} exists. A new store needs a new file for its catalog.")
        database = _make_catalog(folder, spec, address)
        try:
            spec.save(folder)
        except StorageError:
            # A request that was sent twice may have been refused for its own first success.
            if not is_store(folder):
                database.discard()
                raise
        if Spec.load(folder).id != spec.id:
            database.discard()
            return False
        return True


def _make_catalog(folder: AnyPath, spec: Spec, address: Address) -> Database:
    database = Database(address, spec.id, for_s3=storage.is_remote(folder))
    Catalog(database, folder).create(Schema.untyped(spec.identity))
    return database


def _check_empty(folder: AnyPath, other: str | None) -> None:
    # What was found may belong to a store that another process has just made.
    if other and not is_store(folder):
        raise StoreError(f"{folder} holds {other}. A store needs a new or empty folder.")


def _foreign(folder: Path) -> str | None:
    """Something that an unfinished `create` would not have left."""
    own = (DATA, LEASES, UPKEEP_LOCK)
    names = [p.name for p in folder.iterdir() if not p.name.startswith((SQLITE, ".aliquot"))]
    others = [name for name in names if name not in own]
    return next(iter(others or (path.name for path in (folder / DATA).glob("*"))), None)
