"""The blocks of the tables that were opened, kept in the cache folder as `tables/<key>/blocks*`."""

import hashlib
import os
import secrets
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from operator import itemgetter
from pathlib import Path

from filelock import FileLock, Timeout

from aliquot.api.inputs import load_blocks
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import parse_bytes
from aliquot.engine.limits import default_memory
from aliquot.errors import DatasetError, writing
from aliquot.io.leases import FileLeases
from aliquot.io.listing import MANIFEST
from aliquot.io.storage import cache_folder, cache_home, files_under
from aliquot.io.table import Address, Table
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.one_pass import sample_table
from aliquot.sampling.shuffle import shuffle

CACHE_SIZE = "10GB"
_held: "weakref.WeakSet[Blocks]" = weakref.WeakSet()


def key_of(location: str) -> str:
    return hashlib.sha256(location.encode(errors="replace")).hexdigest()[:16]


def folder_of(location: str) -> Path:
    return cache_folder("tables") / key_of(location)


def current(source: Table) -> Blocks | None:
    """A table's blocks, unless they are yet to be made from the table as it is now."""
    if (own := source.blocks) is not None:
        own.check_files()
        return own
    if (address := source.address()) and (fingerprint := source.fingerprint()):
        for blocks in _versions(address, source):
            with suppress(DatasetError):
                if blocks.manifest.fingerprint == fingerprint:
                    blocks.check_files()
                    return blocks
    return None


def latest(address: Address) -> Blocks | None:
    """The blocks last made of a table, which may have changed since or be gone."""
    return next(map(hold, _versions(address)), None)


def open_table(source: Table, progress: Progress, *, keep_all: bool = False) -> Blocks:
    """A table's blocks, made or refreshed if need be. Whoever comes second waits for the first.

    With `keep_all` they are a full shuffle, which then serves until the table changes.
    """
    if source.blocks is not None:
        source.blocks.check_files()
        return hold(source.blocks)
    if (address := source.address()) is None or source.fingerprint() is None:
        # No later call could tell that these are current, so they end with their object.
        folder, source = cache_folder("tables") / secrets.token_hex(8), source.pinned()
        with _locked(folder):
            blocks = hold(_make(source, folder / "blocks", None, keep_all, progress))
        weakref.finalize(blocks, _remove_scratch, os.getpid(), folder)
        evict()
        return blocks
    with _locked(folder := folder_of(address.location)):
        found = current(source)
        if is_new := found is None or (keep_all and not found.is_complete):
            paths = (folder / (f"blocks-{n}" if n > 1 else "blocks") for n in count(1))
            target = next(path for path in paths if not (path / MANIFEST).exists())
            found = _make(source, target, next(_versions(address), None), keep_all, progress)
        assert found is not None
        os.utime(str(hold(found).folder))
        for unused in {*folder.glob("blocks*")} - {folder / n for n in FileLeases(folder).held()}:
            with suppress(DatasetError):
                if load_blocks(unused).manifest.origin == address:
                    shutil.rmtree(unused, ignore_errors=True)
    if is_new:
        evict()
    return found


def refresh(blocks: Blocks, progress: Progress) -> Blocks:
    """The blocks of the same table as it is now. A user's own are replaced in their folder."""
    source = blocks.source.reopen()
    if is_cached(blocks):
        return blocks if blocks.source.is_same(source) else open_table(source, progress)
    blocks = load_blocks(blocks.folder, source if blocks.source.is_same(source) else None)
    if blocks.source.is_same(source):
        return blocks
    manifest = blocks.manifest
    write: Callable[..., object] = shuffle
    if manifest.sampling:
        write = partial(sample_table, keep=manifest.sampling.keep, earlier=blocks)
    options = {"block_rows": manifest.wanted_block_rows, "seed": manifest.seed}
    write(
        source, blocks.folder, memory=default_memory(), overwrite=True, progress=progress, **options
    )
    return load_blocks(blocks.folder, source)


def evict() -> None:
    """Remove the least recently opened blocks, until the cache is within its size.

    Those that a process holds stay. Those whose source is gone go last, as nothing could make them again.
    """
    folders = [path for path in cache_folder("tables").glob("*/blocks*") if path.is_dir()]
    sizes = {path: _bytes_in(path) for path in folders}
    excess = sum(sizes.values()) - parse_bytes(os.environ.get("ALIQUOT_CACHE_SIZE") or CACHE_SIZE)
    for path in sorted(folders, key=_worth) if excess > 0 else ():
        with suppress(Timeout, OSError), FileLock(path.parent.with_suffix(".lock"), timeout=0):
            if excess > 0 and path.name not in FileLeases(path.parent).held():
                shutil.rmtree(path)
                excess -= sizes[path]


def _bytes_in(folder: Path) -> int:
    with suppress(OSError):  # Another process may be removing it.
        return sum(version.size for version in files_under(folder).values())
    return 0


def _worth(folder: Path) -> tuple[bool, float]:
    with suppress(DatasetError, OSError):
        blocks = load_blocks(folder)
        return bool(blocks.manifest.origin) and blocks.source.find() is None, folder.stat().st_mtime
    return False, 0


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with writing(folder), FileLock(folder.with_suffix(".lock")):
        yield


def _remove_scratch(process: int, folder: Path) -> None:
    if os.getpid() == process:
        shutil.rmtree(folder, ignore_errors=True)
        folder.with_suffix(".lock").unlink(missing_ok=True)


@contextmanager
def discarding_damage(blocks: Blocks) -> Iterator[Blocks]:
    """Cached blocks that prove damaged are made again next time."""
    try:
        yield blocks
    except DatasetError as error:
        if str(blocks.folder) in str(error):
            discard(blocks)
        raise


def is_cached(blocks: Blocks) -> bool:
    """Whether Aliquot made these blocks by itself, and so may make them again."""
    return blocks.folder.parent.parent == cache_home() / "tables"


def hold(blocks: Blocks) -> Blocks:
    """Keep cached blocks on the disk for as long as something refers to them."""
    if isinstance(path := blocks.folder, Path) and is_cached(blocks) and blocks not in _held:
        _held.add(blocks)
        lease = FileLeases(path.parent).take([path.name])
        weakref.finalize(blocks, lambda: lease.release())
    return blocks


def discard(blocks: Blocks) -> None:
    """Have the source of damaged blocks read again, if they are cached."""
    if isinstance(blocks.folder, Path) and is_cached(blocks):
        shutil.rmtree(blocks.folder, ignore_errors=True)


def _versions(address: Address, source: Table | None = None) -> Iterator[Blocks]:
    """The blocks that were made of a table with these reading options, the newest first."""
    made = []
    for path in folder_of(address.location).glob("blocks*"):
        with suppress(DatasetError, OSError):
            if (blocks := load_blocks(path, source)).manifest.origin == address:
                made.append(((path / MANIFEST).stat().st_mtime_ns, blocks))
    return (blocks for _, blocks in sorted(made, key=itemgetter(0), reverse=True))


def _make(
    source: Table, target: Path, earlier: Blocks | None, keep_all: bool, progress: Progress
) -> Blocks:
    write = shuffle if keep_all else partial(sample_table, earlier=earlier)
    write(source, target, memory=default_memory(), overwrite=True, progress=progress)
    return load_blocks(target, source)
