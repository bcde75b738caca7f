"""The owner-only folders where the app and the commands keep what they make.

In the user's data folder, as nothing could make it again:

    tables/<key>/record.json  what was opened and how, and all that the user did with it
    tables/<key>/models/      the models that were trained on it in the app
    uploads/<hash>/<file>     an upload: the user's only copy, never removed unasked
    stores/<key>.json         where a sample store that was opened is
    demo-stores/              the stores that the app generated

In the cache folder, which the system may clear:

    tables/<key>/blocks*/     its datasets, rebuilt when the source changes
    demos/, assets/, scratch/
"""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from aliquot.api import record
from aliquot.api.cache import discarding_damage, folder_of, key_of, open_table
from aliquot.api.inputs import as_table
from aliquot.api.migration import gather_loose_files, move_out_of_cache
from aliquot.api.record import Record
from aliquot.engine.executor import Progress
from aliquot.errors import writing
from aliquot.io.locations import canonical, is_path, short_name
from aliquot.io.options import ReadOptions
from aliquot.io.storage import Location, cache_folder, cache_home, data_home, private_folder
from aliquot.io.table import Table
from aliquot.sampling.blocks import Blocks

_KEY = "[0-9a-f]{16}"


def data_folder(name: str) -> Path:
    """A folder for what cannot be made again."""
    move_out_of_cache(cache_home(), data_home())
    return private_folder(data_home() / name)


def folders() -> list[Path]:
    """All of Aliquot's own. `ALIQUOT_HOME` may hold the user's files beside them."""
    data, cached = (
        ("tables", "uploads", "stores", "demo-stores"),
        ("tables", "demos", "assets", "scratch"),
    )
    return [*(data_home() / name for name in data), *(cache_home() / name for name in cached)]


class Entry(BaseModel, frozen=True):
    """A table that was opened: its `canonical` location, and how to read it."""

    format_version: int = 1
    location: str
    options: ReadOptions = ReadOptions()

    @classmethod
    def of(cls, location: Location, options: ReadOptions | None = None) -> "Entry":
        return cls(location=canonical(location), options=options or ReadOptions())

    @property
    def read(self) -> dict[str, Any]:
        """Its options, as keywords for a public function."""
        return self.options.model_dump(exclude_defaults=True)

    @property
    def key(self) -> str:
        return key_of(self.location)

    @property
    def name(self) -> str:
        return short_name(self.location)

    @property
    def folder(self) -> Path:
        return data_folder("tables") / self.key

    @property
    def cache(self) -> Path:
        return folder_of(self.location)

    @property
    def record(self) -> Record:
        """As it is stored now."""
        return record.load(_record_folder(self.key)) or self._blank()

    @property
    def owned_source(self) -> Path | None:
        """The upload or the generated table that this reads, if it is one."""
        path = Path(self.location).resolve()
        ours = (data_folder("uploads").resolve(), cache_folder("demos").resolve())
        return path if is_path(self.location) and path.parent.parent in ours else None

    def source(self) -> Table:
        return as_table(self.location, self.options.model_dump())

    def open(self, progress: Progress, *, keep_all: bool = False) -> Blocks:
        """The table's blocks. From now on the app reads the table with these options."""
        blocks = open_table(self.source(), progress, keep_all=keep_all)
        self.save()
        return blocks

    def save(self) -> None:
        self.change(lambda stored: stored.with_(options=self.options))

    def change(self, edit: Callable[[Record], Record]) -> None:
        record.change(_record_folder(self.key), edit, self._blank())

    def _blank(self) -> Record:
        return Record(location=self.location, options=self.options)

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


def _record_folder(key: str) -> Path:
    gather_loose_files(folder := data_folder("tables") / key)
    return folder


def find(key: str) -> Entry | None:
    stored = record.load(_record_folder(key)) if re.fullmatch(_KEY, key) else None
    return Entry(location=stored.location, options=stored.options) if stored else None


def entries(warn: Callable[[record.RecordError], object] = lambda _: None) -> Iterator[Entry]:
    """Every table that has a record. `warn` is told of those that cannot be read."""
    for folder in data_folder("tables").iterdir():
        try:
            yield from filter(None, [find(folder.name)])
        except record.RecordError as error:
            warn(error)


def remembered(location: Location) -> Entry:
    """A table, with the corrections that were made to its reading."""
    entry = Entry.of(location)
    return find(entry.key) or entry


def open_listed(source: Table, progress: Progress) -> Blocks:
    """A table's blocks. If it can be opened again, it is listed on the app's home page too."""
    if source.blocks is not None or (address := source.address()) is None:
        return open_table(source, progress)
    entry = Entry(location=address.location, options=address.options)
    with suppress(record.RecordError):  # The table's pages explain it.
        find(entry.key)  # A record of 0.2.0 is made from the old blocks, which are about to go.
    blocks = open_table(source, progress)
    with suppress(record.RecordError):
        entry.change(lambda same: same)
    return blocks


@contextmanager
def blocks_of(source: Table, progress: Progress) -> Iterator[Blocks]:
    """Any source as blocks. Those of files and stores are kept for next time, a frame's are not."""
    with discarding_damage(open_listed(source, progress)) as blocks:
        yield blocks
