"""The results that were reached with a table, kept in its journal and gathered into its report."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from aliquot.app import records
from aliquot.app.table import PageTable
from aliquot.display.charts import Chart
from aliquot.display.document import (
    Document,
    Part,
    Plot,
    Text,
    TextTable,
    beside,
)
from aliquot.display.formatting import Line
from aliquot.display.html import Step
from aliquot.display.quality import cleaning_step
from aliquot.engine.results import plain
from aliquot.errors import writing
from aliquot.io.transaction import new_file

MOST_LINES, _MOST_COLUMNS, _MOST_ESTIMATES = 50, 12, 10

STEPS = {
    "estimate": "Estimate",
    "cleaning": "Clean",
    "split": "Split",
    "sparsity": "Sparsity",
    "model": "Models",
}
"""Each step, in order, with the page where it is taken."""


class Note(BaseModel, frozen=True, arbitrary_types_allowed=True):
    format_version: Literal[2] = 2
    step: str
    basis: str
    """The version of the table that the step worked on."""
    document: Document
    python: str


class _Section(BaseModel):
    title: str
    sentences: list[str]
    charts: list[dict[str, Any]] = []
    lines: list[Line] = []
    table: str = ""
    python: str = ""
    quotes: str | None = None
    """None stands for any column that it mentions."""


class _NoteOfVersion1(BaseModel):
    """As release 0.2.0 wrote it."""

    step: str
    basis: str
    section: _Section

    def upgraded(self) -> Note:
        old = self.section
        mentioned = "\n".join([old.python, *old.sentences, *(old.lines[0] if old.lines else ())])
        document = Document.of(
            *map(Text, old.sentences),
            beside(*(Plot(Chart(spec, spec.pop("data")["values"])) for spec in old.charts)),
            TextTable(old.lines),
            title=old.title,
            subtitle=old.table,
            summary=old.sentences[0],
            quotes=mentioned if old.quotes is None else old.quotes,
        )
        return Note(step=self.step, basis=self.basis, document=document, python=old.python)


def note(table: PageTable, step: str, document: Document, python: str) -> None:
    """Keep a step's result in place of its last one. Estimates gather, one for each question."""
    document = replace(document, title=document.title or step.capitalize(), subtitle=table.title)
    stored = document.cut(MOST_LINES, _MOST_COLUMNS).map(_built)
    record = Note(step=step, basis=table.version, document=stored, python=python)
    text = json.dumps(plain(dict(record)))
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


def _built(part: Part) -> Part:
    return (
        replace(part, chart=part.chart.built()) if isinstance(part, Plot) and part.chart else part
    )


def saved_notes(table: PageTable) -> dict[str, Note]:
    """By name, oldest first. One that cannot be read is as if its step had not been taken."""
    found = {}
    for path in _oldest_first(table, "*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            record = json.loads(path.read_bytes())
            is_old = record["format_version"] == 1
            found[path.stem] = _NoteOfVersion1(**record).upgraded() if is_old else Note(**record)
    return found


def _folder(table: PageTable) -> Path:
    return table.whole.entry.folder / "journal"


def _oldest_first(table: PageTable, pattern: str) -> list[Path]:
    return sorted(_folder(table).glob(pattern), key=lambda path: path.stat().st_mtime_ns)


@dataclass(frozen=True)
class Steps:
    current: dict[str, Step]
    """By name, in an order in which their code runs."""
    outdated: list[str]
    """The pages whose result came from other rules, parts or data than the table has now."""
    untaken: list[str]


def gather(table: PageTable) -> Steps:
    raw = table.uncleaned
    notes = saved_notes(table)
    if table.rules:
        document = cleaning_step(table.effect(), raw.quality(), table.quality())
        document = replace(document, title="Cleaning", subtitle=raw.title)
        notes["cleaning"] = Note(
            step="cleaning", basis=table.version, document=document, python=table.python
        )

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
        {name: Step(notes[name].document, notes[name].python) for name in current},
        [page for step, page in STEPS.items() if step in taken - kept],
        [page for step, page in STEPS.items() if step not in taken],
    )
