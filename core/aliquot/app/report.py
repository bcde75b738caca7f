"""The results that were reached with a table, kept in the workspace and gathered into its report."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from aliquot.api.dataset import Dataset
from aliquot.app import records
from aliquot.app.table import PageTable
from aliquot.display import document
from aliquot.display.document import Section
from aliquot.errors import writing
from aliquot.io.transaction import new_file

_MOST_ESTIMATES = 10

STEPS = {
    "estimate": "Estimate",
    "cleaning": "Clean",
    "split": "Split",
    "sparsity": "Sparsity",
    "model": "Models",
}
"""Each step, in order, with the page where it is taken."""


class Note(BaseModel, frozen=True):
    format_version: int = 1
    step: str
    basis: str
    """The version of the table that the step worked on."""
    section: Section


def note(table: PageTable, step: str, section: Section, python: str) -> None:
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


def saved_notes(table: PageTable) -> dict[str, Note]:
    """By name, oldest first. One that cannot be read is as if its step had not been taken."""
    found = {}
    for path in _oldest_first(table, "*.json"):
        with suppress(OSError, ValidationError):
            found[path.stem] = Note.model_validate_json(path.read_bytes())
    return found


def _folder(table: PageTable) -> Path:
    return table.whole.entry.folder / "journal"


def _oldest_first(table: PageTable, pattern: str) -> list[Path]:
    return sorted(_folder(table).glob(pattern), key=lambda path: path.stat().st_mtime_ns)


@dataclass(frozen=True)
class Steps:
    current: dict[str, Section]
    """By name, in an order in which their code runs."""
    outdated: list[str]
    """The pages whose result came from other rules, parts or data than the table has now."""
    untaken: list[str]


def uncleaned(table: PageTable) -> PageTable:
    return PageTable(table.entry, Dataset(table.stored))


def gather(table: PageTable) -> Steps:
    raw = uncleaned(table)
    notes = saved_notes(table)
    if table.rules:
        section = document.cleaning(table.effect(), raw.quality(), table.quality())
        section = section.model_copy(update={"table": raw.title, "python": table.python})
        notes["cleaning"] = Note(step="cleaning", basis=table.version, section=section)

    stages, written = [raw.version, table.version], records.find_split(table.entry)
    if written is None or written.basis != table.version:
        written = None
    elif written.has_train_part and (train := written.entry("train").current_blocks()):
        stages.append(train.fingerprint())

    def is_current(note: Note) -> bool:
        if note.step == "split":
            return written is not None and note.basis == written.basis
        return note.basis in (stages if note.step == "estimate" else stages[1:])

    def place(name: str) -> tuple[int, bool, int]:
        note = notes[name]
        return stages.index(note.basis), note.step != "cleaning", list(STEPS).index(note.step)

    current = sorted((name for name, note in notes.items() if is_current(note)), key=place)
    taken, kept = {note.step for note in notes.values()}, {notes[name].step for name in current}
    return Steps(
        {name: notes[name].section for name in current},
        [page for step, page in STEPS.items() if step in taken - kept],
        [page for step, page in STEPS.items() if step not in taken],
    )
