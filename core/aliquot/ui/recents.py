"""The tables that were opened before, with what they take of the workspace."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from aliquot.workspace import Entry, data_folder, find


@dataclass(frozen=True)
class Recent:
    entry: Entry
    opened: datetime
    size: int
    """The bytes that deleting it frees."""


def recent() -> list[Recent]:
    """What was opened, latest first. An upload is listed even if it could never be read."""
    entries = [entry for path in data_folder("tables").iterdir() if (entry := find(path.name))]
    known = {entry.location for entry in entries}
    uploads = [
        Entry.of(path) for path in data_folder("uploads").glob("*/[!.]*") if str(path) not in known
    ]
    return sorted(map(_describe, entries + uploads), key=lambda item: item.opened, reverse=True)


def _describe(entry: Entry) -> Recent:
    size, paths = 0, {*entry.folder.rglob("*"), *entry.cache.rglob("*"), entry.owned_source}
    for path in filter(None, paths):
        with suppress(FileNotFoundError):  # A shuffle may be clearing its spill.
            size += path.stat().st_size
    record = entry.folder / "entry.json"
    opened = (record if record.exists() else Path(entry.location)).stat().st_mtime
    return Recent(entry, datetime.fromtimestamp(opened), size)
