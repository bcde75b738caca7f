"""The results that a table's record keeps for its report: the latest of each step, and pins."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import BaseModel

from aliquot.api.record import Json, Record, basis
from aliquot.app import parts
from aliquot.app.table import PageTable
from aliquot.display.charts import Chart
from aliquot.display.document import Document, Part, Plot, Step, Text, TextTable, beside
from aliquot.display.formatting import Line
from aliquot.display.quality import cleaning_step
from aliquot.engine.results import plain

MOST_LINES, _MOST_COLUMNS, _MOST_ESTIMATES = 50, 12, 10

STEPS = {
    "explore": "Explore",
    "estimate": "Estimate",
    "cleaning": "Clean",
    "comparison": "Compare",
    "split": "Split",
    "sparsity": "Sparsity",
    "model": "Models",
}
"""Each step, in order, with the page where it is taken."""
_PINNED = ("explore", "comparison")


class Note(BaseModel, frozen=True, arbitrary_types_allowed=True):
    format_version: Literal[2] = 2
    step: str
    basis: str
    """The version of the table that the step worked on."""
    document: Document
    python: str
    settings: Json | None = None
    """Those of its page, to ask it again."""
    identifiers: list[str] = []

    def as_step(self) -> Step:
        return Step(self.document, self.python, self.identifiers)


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


def note(
    table: PageTable,
    step: str,
    document: Document,
    python: str,
    *,
    about: str | None = None,
    settings: Json | None = None,
    identifiers: Sequence[str] = (),
) -> None:
    """Keep a step's result in place of its last one, or of the last one `about` the same thing."""
    if table.where:
        selected = Text(f"Among the rows where {table.where}.", "caption")
        quotes = f"{document.quotes}\n{table.where}"
        document = replace(document, parts=[selected, *document.parts], quotes=quotes)
    document = replace(document, title=document.title or step.capitalize(), subtitle=table.title)
    name = name_of(step, about)
    result = {
        "format_version": 2,
        "step": step,
        "basis": table.basis,
        "identifiers": [*identifiers],
    }
    fields = {**result, "document": stored(document), "python": python, "settings": settings}

    def noted(record: Record) -> Record:
        results = {own: kept for own, kept in record.results.items() if own != name}
        results[name] = fields
        for old in [own for own in results if own.startswith("estimate")][:-_MOST_ESTIMATES]:
            del results[old]
        return record.with_(results=results)

    table.whole.entry.change(noted)


def name_of(step: str, about: str | None) -> str:
    digest = about and hashlib.sha256(about.encode(errors="replace")).hexdigest()[:16]
    return f"{step}-{digest}" if digest else step


def pin(
    table: PageTable,
    document: Document,
    python: str,
    step: str = "explore",
    identifiers: Sequence[str] = (),
) -> None:
    """Keep a result for the report until it is unpinned."""
    note(table, step, document, python, about=python, identifiers=identifiers)


def pins(table: PageTable, step: str = "explore") -> dict[str, Note]:
    """Those of the table as it is now. The report leaves out the others, so they can be pinned again."""
    return {name: own for name, own in notes(table, step).items() if table.is_basis(own.basis)}


def unpin(table: PageTable, name: str) -> None:
    """Take any result out of the report."""
    table.whole.entry.change(
        lambda record: record.with_(results={n: r for n, r in record.results.items() if n != name})
    )


def stored(document: Document) -> Json:
    """In JSON's types, and cut to the size of a report."""
    fields: Json = plain(document.cut(MOST_LINES, _MOST_COLUMNS).map(_built))
    return fields


def restored(fields: Json) -> Document:
    return Note(step="", basis="", document=fields, python="").document  # type: ignore[arg-type]


def _built(part: Part) -> Part:
    return (
        replace(part, chart=part.chart.built()) if isinstance(part, Plot) and part.chart else part
    )


def notes(table: PageTable, step: str = "") -> dict[str, Note]:
    """By name, oldest first. One that cannot be read is as if its step had not been taken."""
    found = {}
    for name, fields in table.whole.entry.record.results.items():
        with suppress(ValueError, LookupError, TypeError):
            if name.startswith(step):
                is_old = fields["format_version"] == 1
                found[name] = _NoteOfVersion1(**fields).upgraded() if is_old else Note(**fields)
    return found


@dataclass(frozen=True)
class Steps:
    current: dict[str, Step]
    """By name, in an order in which their code runs."""
    outdated: list[str]
    """The pages with a result that came from other rules, parts or data than the table has now."""
    untaken: list[str]


def gather(table: PageTable) -> Steps:
    raw, found = table.uncleaned, notes(table)
    if table.rules:
        document = cleaning_step(table.effect(), raw.quality(), table.quality())
        document = replace(document, title="Cleaning", subtitle=raw.title)
        python = f"{table.python}\nprint(ds.effect())"
        found["cleaning"] = Note(
            step="cleaning", basis=table.basis, document=document, python=python
        )

    stages, written = [raw.basis, table.basis], None
    with suppress(parts.PartsLost):
        written = parts.find(table.entry)
    is_split = written is not None and table.is_basis(written.basis)
    if written and is_split and written.has_train_part:
        stages.append(basis(written.entry("train").source().fingerprint() or "", None))

    def stage(note: Note) -> int | None:
        """Which of the tables it came from, if it is one that its page would use now."""
        first = 0 if note.step in (*_PINNED, "estimate") else 1
        places = (at for at in range(first, len(stages)) if stages[at].startswith(note.basis))
        return None if note.step == "split" and not is_split else next(places, None)

    places = {
        name: (
            at if table.rules else max(at, 1),
            note.step != "cleaning",
            [*STEPS].index(note.step),
        )
        for name, note in found.items()
        if (at := stage(note)) is not None
    }
    current = sorted(places, key=places.__getitem__)
    taken, kept = {note.step for note in found.values()}, {found[name].step for name in current}
    return Steps(
        {name: found[name].as_step() for name in current},
        [page for step, page in STEPS.items() if step in taken - kept],
        [page for step, page in STEPS.items() if step not in taken and step not in _PINNED],
    )
