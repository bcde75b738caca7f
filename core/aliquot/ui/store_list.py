"""The sample stores that were opened in the app, as the workspace remembers them."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from aliquot import workspace
from aliquot.errors import writing
from aliquot.output import new_file
from aliquot.sources.listing import is_store
from aliquot.ui.recents import recent
from aliquot.workspace import Entry


def remember(path: Path) -> str:
    """List a store among the known ones, and give its key."""
    entry = Entry.of(path)
    with new_file(_record(entry.key), overwrite=True) as draft:
        draft.write_text(entry.model_dump_json(), encoding="utf-8")
    return entry.key


def known() -> dict[str, Path]:
    """The stores that are still there, by key, latest first."""
    stores, records = {}, workspace.folder("stores").glob("*.json")
    for record in sorted(records, key=os.path.getmtime, reverse=True):
        with suppress(OSError, ValidationError):
            if is_store(path := Path(Entry.model_validate_json(record.read_bytes()).location)):
                stores[record.stem] = path
    return stores


def demos() -> Path:
    return workspace.folder("demo-stores")


def is_demo(path: Path) -> bool:
    return path.resolve().parent == demos().resolve()


def remove(key: str, path: Path) -> None:
    """Take a store off the list. Only a demo, which the app made, is deleted too."""
    with writing(path):
        if is_demo(path):
            for entry in (table.entry for table in recent()):
                if str(path) in (entry.location, entry.location.rpartition("@")[0]):
                    entry.delete()
            shutil.rmtree(path)
        _record(key).unlink(missing_ok=True)


def _record(key: str) -> Path:
    return workspace.folder("stores") / f"{key}.json"
