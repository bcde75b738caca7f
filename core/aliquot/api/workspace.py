"""The owner-only folders where the app and the commands keep what they make.

In the user's data folder, as nothing could make it again:

    tables/<key>/entry.json   what was opened, and how
    tables/<key>/rules.toml   the cleaning rules written for it in the app
    tables/<key>/parts.json   where the app wrote its split
    tables/<key>/journal/     the results that go into its report
    uploads/<hash>/<file>     an upload: the user's only copy, never removed unasked
    stores/<key>.json         where a sample store that was opened is
    demo-stores/              the stores that the app generated

In the cache folder, which the system may clear:

    tables/<key>/blocks*/     its datasets, rebuilt when the source changes
    demos/, assets/, scratch/
"""

import filecmp
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from aliquot.api.cache import current, discarding_damage, folder_of, key_of, open_table
from aliquot.api.inputs import as_table
from aliquot.engine.executor import Progress
from aliquot.errors import writing
from aliquot.io.options import ReadOptions
from aliquot.io.reader import Reader
from aliquot.io.storage import Location, cache_folder, cache_home, data_home, locate, private_folder
from aliquot.io.table import Table
from aliquot.io.transaction import new_file
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.shuffle import disk_needed

_KEY = "[0-9a-f]{16}"


def data_folder(name: str) -> Path:
    """A folder for what cannot be made again."""
    _move_out_of_cache(cache_home(), data_home())
    return private_folder(data_home() / name)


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
        return key_of(self.location)

    @property
    def name(self) -> str:
        path = Path(self.location)
        is_vague = re.search(r"[*?]|^(train|validation|test)$", path.name)
        return f"{path.parent.name}/{path.name}" if is_vague else path.name

    @property
    def folder(self) -> Path:
        return data_folder("tables") / self.key

    @property
    def cache(self) -> Path:
        return folder_of(self.location)

    @property
    def rules_path(self) -> Path:
        return self.folder / "rules.toml"

    @property
    def owned_source(self) -> Path | None:
        """The upload or the generated table that this reads, if it is one."""
        path = Path(self.location).resolve()
        ours = (data_folder("uploads").resolve(), cache_folder("demos").resolve())
        return path if path.parent.parent in ours else None

    def source(self) -> Table:
        return as_table(self.location, self.options.model_dump())

    def current_blocks(self) -> Blocks | None:
        """The table's blocks, unless they are yet to be made from the source as it is now."""
        return current(self.source())

    def disk_needed(self) -> int:
        """About how much `open` would write."""
        return 0 if self.current_blocks() else disk_needed(Reader(self.source()))

    def open(self, progress: Progress) -> Blocks:
        """The table's blocks. From now on the app reads the table with these options."""
        blocks = open_table(self.source(), progress)
        self.save()
        return blocks

    def save(self) -> None:
        with writing(self.folder):
            self.folder.mkdir(exist_ok=True)
        with new_file(self.folder / "entry.json", overwrite=True) as draft:
            draft.write_text(self.model_dump_json(), encoding="utf-8")

    def delete(self) -> None:
        """Remove what Aliquot keeps for this table, an upload included. Never the user's files."""
        with writing(self.folder):
            for owned in (self.folder, self.cache):
                if owned.exists():
                    shutil.rmtree(owned)
            if file := self.owned_source:
                file.unlink(missing_ok=True)
                with suppress(OSError):  # An upload of the same bytes may share the folder.
                    file.parent.rmdir()


def find(key: str) -> Entry | None:
    with suppress(OSError, ValidationError):
        if re.fullmatch(_KEY, key):
            record = data_folder("tables") / key / "entry.json"
            return Entry.model_validate_json(record.read_bytes())
    return None


def remember(source: Table) -> None:
    """List a table on the app's home page, if it can be opened again."""
    if source.blocks is None and (address := source.address()):
        entry = Entry(location=address.location, options=address.options)
        if find(entry.key) is None:
            entry.save()


@contextmanager
def blocks_of(source: Table, progress: Progress) -> Iterator[Blocks]:
    """Any source as blocks. Those of files and stores are kept for next time, a frame's are not."""
    with discarding_damage(open_table(source, progress)) as blocks:
        remember(source)
        yield blocks


@cache
def _move_out_of_cache(old: Path, new: Path) -> None:
    """Release 0.2.0 kept everything in the cache. A move that is cut short is taken up again."""
    movable = ("uploads", "demo-stores")

    def moved(record: Path) -> Entry | None:
        """A record as it reads once what it points to has moved, which gives it another key."""
        with suppress(OSError, ValidationError):
            entry = Entry.model_validate_json(record.read_bytes())
            if any(Path(entry.location).is_relative_to(old / name) for name in movable):
                return Entry.of(new / Path(entry.location).relative_to(old), entry.options)
            return entry
        return None

    def move(file: Path, target: Path, entry: Entry | None = None) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            with new_file(target) as draft:
                if entry:
                    draft.write_text(entry.model_dump_json(), encoding="utf-8")
                else:
                    shutil.copy2(file, draft)
        # Through a link, the old name may lead to the new file itself.
        if file.resolve() != target.resolve() and (entry or filecmp.cmp(file, target, False)):
            file.unlink()

    def move_tree(source: Path, target: Path) -> None:
        for path in sorted(source.rglob("*")):
            if path.is_dir():
                (target / path.relative_to(source)).mkdir(parents=True, exist_ok=True)
            else:
                move(path, target / path.relative_to(source))

    if old.resolve() == new.resolve() or not old.exists():
        return
    with writing(new), FileLock(private_folder(new / "tables").with_suffix(".lock")):
        for name in movable:
            move_tree(old / name, private_folder(new / name))
        for record in old.glob("stores/*.json"):
            if entry := moved(record):
                move(record, private_folder(new / "stores") / f"{entry.key}.json", entry)
        for record in old.glob("tables/*/entry.json"):
            if entry := moved(record):
                table, target = record.parent, new / "tables" / entry.key
                move_tree(table / "journal", target / "journal")
                for file in filter(Path.exists, (table / "rules.toml", table / "parts.json")):
                    move(file, target / file.name)
                move(record, target / record.name, entry)
                if entry.key != table.name:
                    for blocks in table.glob("blocks*"):
                        shutil.rmtree(blocks, ignore_errors=True)
