"""What was done with a table, kept in its folder of the workspace until the report asks for it."""

import hashlib
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from aliquot.charts.sections import Section
from aliquot.errors import writing
from aliquot.output import new_file
from aliquot.ui.table import Table

_MOST_ESTIMATES = 10


class Note(BaseModel, frozen=True):
    format_version: int = 1
    step: str
    basis: str
    """The version of the table that the step worked on."""
    section: Section


def note(table: Table, step: str, section: Section, python: str) -> None:
    """Keep a step's result in place of its last one. Estimates gather, one for each question."""
    section = section.model_copy(update={"table": table.title, "python": python})
    text = Note(step=step, basis=table.version, section=section).model_dump_json()
    digest = hashlib.sha256(python.encode(errors="replace")).hexdigest()[:16]
    path = _folder(table) / (f"{step}-{digest}.json" if step == "estimate" else f"{step}.json")
    with writing(path):
        if path.exists() and path.read_text(encoding="utf-8") == text:
            return
        path.parent.mkdir(exist_ok=True)
        with new_file(path, overwrite=True) as draft:
            draft.write_text(text, encoding="utf-8")
        for old in _oldest_first(table, "estimate-*.json")[:-_MOST_ESTIMATES]:
            old.unlink(missing_ok=True)


def notes(table: Table) -> dict[str, Note]:
    """By name, oldest first. One that cannot be read is as if its step had not been taken."""
    found = {}
    for path in _oldest_first(table, "*.json"):
        with suppress(OSError, ValidationError):
            found[path.stem] = Note.model_validate_json(path.read_bytes())
    return found


def _folder(table: Table) -> Path:
    return table.whole.entry.folder / "journal"


def _oldest_first(table: Table, pattern: str) -> list[Path]:
    return sorted(_folder(table).glob(pattern), key=lambda path: path.stat().st_mtime_ns)
