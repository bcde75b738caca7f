"""The blocks of the tables that were opened, kept in the cache folder as `tables/<key>/blocks*`."""

import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

from aliquot.api.inputs import load_blocks
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import parse_bytes
from aliquot.engine.limits import DEFAULT_MEMORY
from aliquot.errors import DatasetError, writing
from aliquot.io.leases import FileLeases
from aliquot.io.storage import cache_folder, cache_home
from aliquot.io.table import Address, Table
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.shuffle import shuffle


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


def open_table(source: Table, progress: Progress) -> Blocks:
    """A table's blocks, made now if need be. Whoever comes second waits for the first."""
    if source.blocks is not None:
        source.blocks.check_files()
        return hold(source.blocks)
    if (address := source.address()) is None:
        scratch = Path(tempfile.mkdtemp(dir=cache_folder("scratch")))
        blocks = _make(source, scratch, progress)
        weakref.finalize(blocks, shutil.rmtree, scratch, ignore_errors=True)
        return blocks
    folder = folder_of(address.location)
    with writing(folder), FileLock(folder.with_suffix(".lock")):
        if (found := current(source)) is None:
            paths = (folder / (f"blocks-{n}" if n > 1 else "blocks") for n in count(1))
            found = _make(source, next(p for p in paths if not p.exists()), progress)
        held = FileLeases(folder).held()
        for other in _versions(address):
            if other.folder != found.folder and other.folder.name not in held:
                discard(other)
        return hold(found)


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
    if isinstance(path := blocks.folder, Path) and is_cached(blocks):
        lease = FileLeases(path.parent).take([path.name])
        weakref.finalize(blocks, lambda: lease.release())
    return blocks


def discard(blocks: Blocks) -> None:
    """Have the source of damaged blocks read again, if they are cached."""
    if isinstance(blocks.folder, Path) and is_cached(blocks):
        shutil.rmtree(blocks.folder, ignore_errors=True)


def _versions(address: Address, source: Table | None = None) -> Iterator[Blocks]:
    """The blocks that were made of a table with these reading options, at any time."""
    for path in folder_of(address.location).glob("blocks*"):
        with suppress(DatasetError):
            if (blocks := load_blocks(path, source)).manifest.origin == address:
                yield blocks


def _make(source: Table, target: Path, progress: Progress) -> Blocks:
    memory = parse_bytes(os.environ.get("ALIQUOT_MEMORY") or DEFAULT_MEMORY)
    shuffle(source, target, memory=memory, overwrite=True, progress=progress)
    return load_blocks(target, source)
