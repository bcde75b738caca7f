"""What the app keeps for a table: its rules, its split, and a journal of results for its report."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import streamlit as st
from pydantic import BaseModel, ValidationError

from aliquot.api.splitting import Split, open_split
from aliquot.api.workspace import Entry
from aliquot.cleaning.rule_file import Rules
from aliquot.display.charts import Chart
from aliquot.display.document import Document, Part, Plot, Step, Text, TextTable, beside
from aliquot.display.formatting import Line
from aliquot.display.quality import cleaning_step
from aliquot.engine.results import plain
from aliquot.errors import AliquotError, StorageError, writing
from aliquot.io.transaction import new_file

if TYPE_CHECKING:
    from aliquot.app.table import PageTable


MOST_LINES, _MOST_COLUMNS, _MOST_ESTIMATES = 50, 12, 10

STEPS = {
    "estimate": "Estimate",
    "cleaning": "Clean",
    "split": "Split",
    "sparsity": "Sparsity",
    "model": "Models",
}
"""Each step, in order, with the page where it is taken."""


def load_rules(entry: Entry) -> Rules:
    return Rules.load(entry.rules_path) if entry.rules_path.exists() else Rules()


def change_rules(entry: Entry, rules: Rules) -> None:
    _history(entry).append(load_rules(entry))
    rules.save(entry.rules_path, overwrite=True)


def can_undo(entry: Entry) -> bool:
    return bool(_history(entry))


def undo(entry: Entry) -> None:
    _history(entry).pop().save(entry.rules_path, overwrite=True)


def _history(entry: Entry) -> list[Rules]:
    history: list[Rules] = st.session_state.setdefault(f"earlier-rules-{entry.key}", [])
    return history


class _SplitRecord(BaseModel, frozen=True):
    format_version: int = 1
    folder: str
    basis: str
    """The version of the table that was split."""
    manifest: str
    """Tells this split from a later one in the same folder."""


@dataclass(frozen=True)
class Written:
    split: Split
    basis: str

    @property
    def has_train_part(self) -> bool:
        return {"train", "test"} <= set(self.split.sizes)

    def entry(self, part: str) -> Entry:
        return Entry.of(self.split.paths[part], self.split.manifest.csv_options)


def split_job(basis: str) -> tuple[str, str]:
    """The key of the job that writes the parts of this version of a table."""
    return "write split", basis


def save_split(entry: Entry, split: Split, basis: str) -> None:
    record = _SplitRecord(folder=str(split.path), basis=basis, manifest=identity(split))
    with new_file(_split_record(entry), overwrite=True) as draft:
        draft.write_text(record.model_dump_json(), encoding="utf-8")


def find_split(entry: Entry) -> Written | None:
    """The table's split, unless its folder has since been removed or written anew."""
    try:
        record = _SplitRecord.model_validate_json(_split_record(entry).read_bytes())
        split = open_split(record.folder)
    except StorageError:
        raise  # The parts may well be there, and a model must not quietly learn from test rows.
    except (OSError, ValidationError, AliquotError):
        return None
    return Written(split, record.basis) if identity(split) == record.manifest else None


def forget_split(entry: Entry) -> None:
    """The parts themselves are the user's, and stay."""
    _split_record(entry).unlink(missing_ok=True)


def identity(split: Split) -> str:
    return split.manifest.model_dump_json(include={"fingerprint", "recipe", "rows"})


def _split_record(entry: Entry) -> Path:
    return entry.folder / "parts.json"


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


def note(table: "PageTable", step: str, document: Document, python: str) -> None:
    """Keep a step's result in place of its last one. Estimates gather, one for each question."""
    document = replace(document, title=document.title or step.capitalize(), subtitle=table.title)
    stored = document.cut(MOST_LINES, _MOST_COLUMNS).map(_built)
    record = Note(step=step, basis=table.version, document=stored, python=python)
    text = json.dumps(plain(dict(record)))
    digest = hashlib.sha256(python.encode(errors="replace")).hexdigest()[:16]
    path = _journal(table) / (f"{step}-{digest}.json" if step == "estimate" else f"{step}.json")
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


def saved_notes(table: "PageTable") -> dict[str, Note]:
    """By name, oldest first. One that cannot be read is as if its step had not been taken."""
    found = {}
    for path in _oldest_first(table, "*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            record = json.loads(path.read_bytes())
            is_old = record["format_version"] == 1
            found[path.stem] = _NoteOfVersion1(**record).upgraded() if is_old else Note(**record)
    return found


def _journal(table: "PageTable") -> Path:
    return table.whole.entry.folder / "journal"


def _oldest_first(table: "PageTable", pattern: str) -> list[Path]:
    return sorted(_journal(table).glob(pattern), key=lambda path: path.stat().st_mtime_ns)


@dataclass(frozen=True)
class Steps:
    current: dict[str, Step]
    """By name, in an order in which their code runs."""
    outdated: list[str]
    """The pages whose result came from other rules, parts or data than the table has now."""
    untaken: list[str]


def gather(table: "PageTable") -> Steps:
    raw = table.uncleaned
    notes = saved_notes(table)
    if table.rules:
        document = cleaning_step(table.effect(), raw.quality(), table.quality())
        document = replace(document, title="Cleaning", subtitle=raw.title)
        notes["cleaning"] = Note(
            step="cleaning", basis=table.version, document=document, python=table.python
        )

    stages, written = [raw.version, table.version], find_split(table.entry)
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
