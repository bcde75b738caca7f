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
from aliquot.storage import Location
from aliquot.ui import current
from aliquot.ui.recents import recent
from aliquot.workspace import Entry


def remember(path: Location) -> str:
    """List a store among the known ones, and give its key."""
    entry = Entry.of(path)
    with new_file(_record(entry.key), overwrite=True) as draft:
        draft.write_text(entry.model_dump_json(), encoding="utf-8")
    return entry.key


def known() -> dict[str, str]:
    """The stores that are still there, by key, latest first. S3 is not asked, as it may be slow."""
    stores, records = {}, workspace.data_folder("stores").glob("*.json")
    for record in sorted(records, key=os.path.getmtime, reverse=True):
        with suppress(OSError, ValidationError):
            location = Entry.model_validate_json(record.read_bytes()).location
            if location.startswith("s3://") or is_store(Path(location)):
                stores[record.stem] = location
    return stores


def demos() -> Path:
    return workspace.data_folder("demo-stores")


def is_demo(location: str) -> bool:
    return Path(location).resolve().parent == demos().resolve()


def remove(key: str, location: str) -> None:
    """Take a store off the list. Only a demo, which the app made, is deleted too."""
    with writing(_record(key)):
        if is_demo(location):
            for entry in (table.entry for table in recent()):
                if location in (entry.location, entry.location.rpartition("@")[0]):
                    current.delete(entry)
            shutil.rmtree(location)
        _record(key).unlink(missing_ok=True)


def _record(key: str) -> Path:
    return workspace.data_folder("stores") / f"{key}.json"
