"""The owner-only folder where the app and the commands keep the datasets that they make.

tables/<key>/entry.json   what was opened, and how
tables/<key>/blocks/      its dataset, rebuilt when the source changes
tables/<key>/rules.toml   the cleaning rules written for it in the app
tables/<key>/parts.json   where the app wrote its split
tables/<key>/journal/     the results that go into its report
uploads/<name>/<file>     an upload: the user's only copy, never removed unasked
demos/, demo-stores/      the tables and the stores that the app generated
stores/<key>.json         where a sample store that was opened is
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock
from pydantic import BaseModel, ValidationError

from aliquot.blocks.plan import DEFAULT_MEMORY
from aliquot.blocks.shuffle import disk_needed, shuffle
from aliquot.blocks.stored import Blocks
from aliquot.errors import DatasetError, writing
from aliquot.inputs import as_source
from aliquot.output import new_file
from aliquot.sources.files import FileSource
from aliquot.sources.options import ReadOptions
from aliquot.sources.protocol import Source
from aliquot.sources.reader import Reader
from aliquot.storage import Location, locate
from aliquot.store.version import StoreVersion
from aliquot.tasks import Progress
from aliquot.units import parse_bytes

_KEY = "[0-9a-f]{16}"


def folder(name: str) -> Path:
    """One of the workspace's folders. The user's umask does not open it to others."""
    home = Path(os.environ.get("ALIQUOT_HOME") or platformdirs.user_cache_dir("aliquot"))
    path = home.expanduser().absolute() / name
    with writing(path):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.mkdir(0o700, exist_ok=True)
    return path


class Entry(BaseModel, frozen=True):
    """A table that was opened: its absolute path or pattern, and how to read it."""

    format_version: int = 1
    location: str
    options: ReadOptions = ReadOptions()

    @classmethod
    def of(cls, location: Location, options: ReadOptions | None = None) -> "Entry":
        return cls(location=str(locate(location).absolute()), options=options or ReadOptions())

    @property
    def key(self) -> str:
        return hashlib.sha256(self.location.encode(errors="replace")).hexdigest()[:16]

    @property
    def name(self) -> str:
        path = Path(self.location)
        is_vague = re.search(r"[*?]|^(train|validation|test)$", path.name)
        return f"{path.parent.name}/{path.name}" if is_vague else path.name

    @property
    def folder(self) -> Path:
        return folder("tables") / self.key

    @property
    def rules_path(self) -> Path:
        return self.folder / "rules.toml"

    @property
    def owned_source(self) -> Path | None:
        """The folder of the upload or the generated table that this reads, if it is one."""
        parent = Path(self.location).resolve().parent
        ours = [folder(name).resolve() for name in ("uploads", "demos")]
        return parent if parent.parent in ours else None

    def source(self) -> Source:
        return as_source(self.location, self.options.model_dump())

    def current_blocks(self, source: Source | None = None) -> Blocks | None:
        """The table's blocks, unless they are yet to be made from the source as it is now."""
        source = source or self.source()
        if isinstance(source, Blocks):
            source.check_files()
            return source
        with suppress(DatasetError):
            blocks = Blocks(self.folder / "blocks")
            if blocks.manifest.fingerprint == source.fingerprint():
                blocks.check_files()
                return blocks
        return None

    def disk_needed(self) -> int:
        """About how much `open` would write."""
        return 0 if self.current_blocks() else disk_needed(Reader(self.source()))

    def open(self, progress: Progress, version: Source | None = None) -> Blocks:
        """The table's blocks, made now if need be. Whoever comes second waits for the first.

        A store moves on, so the `version` that the caller holds may be given.
        """
        if version is None:
            self.source()
        with writing(self.folder), FileLock(self.folder.with_suffix(".lock")):
            blocks = self.current_blocks(version)
            if blocks is None:
                blocks = _shuffle(version or self.source(), self.folder / "blocks", progress)
            self.folder.mkdir(exist_ok=True)
            with new_file(self.folder / "entry.json", overwrite=True) as draft:
                draft.write_text(self.model_dump_json(), encoding="utf-8")
        return blocks

    def discard_blocks(self) -> None:
        """Have the next `open` shuffle the source again."""
        shutil.rmtree(self.folder / "blocks", ignore_errors=True)

    def delete(self) -> None:
        """Remove what Aliquot keeps for this table, an upload included. Never the user's files."""
        with writing(self.folder):
            for owned in (self.folder, self.owned_source):
                if owned and owned.exists():
                    shutil.rmtree(owned)


def find(key: str) -> Entry | None:
    with suppress(OSError, ValidationError):
        if re.fullmatch(_KEY, key):
            return Entry.model_validate_json((folder("tables") / key / "entry.json").read_bytes())
    return None


def has_blocks(source: Source) -> bool:
    if isinstance(source, StoreVersion):
        return Entry.of(source.name).current_blocks(source) is not None
    return isinstance(source, FileSource) and _entry_for(source).current_blocks() is not None


@contextmanager
def blocks_of(source: Source, progress: Progress) -> Iterator[Blocks]:
    """Any source as blocks. Those of files and stores are kept for next time, a frame's are not."""
    if isinstance(source, Blocks):
        source.check_files()
        yield source
    elif isinstance(source, FileSource):
        yield _entry_for(source).open(progress)
    elif isinstance(source, StoreVersion):
        yield Entry.of(source.name).open(progress, source)
    else:
        with tempfile.TemporaryDirectory(dir=folder("scratch")) as scratch:
            yield _shuffle(source, Path(scratch), progress)


def _entry_for(source: FileSource) -> Entry:
    return Entry.of(source.name, source.options)


def _shuffle(source: Source, target: Path, progress: Progress) -> Blocks:
    memory = parse_bytes(os.environ.get("ALIQUOT_MEMORY") or DEFAULT_MEMORY)
    shuffle(source, target, memory=memory, overwrite=True, progress=progress)
    return Blocks(target)
