"""Gathering the steps that were taken with a table into the sections of its report."""

from dataclasses import dataclass

from aliquot.charts import sections
from aliquot.charts.sections import Section
from aliquot.dataset import Dataset
from aliquot.ui import journal, parts
from aliquot.ui.table import Table

STEPS = {
    "estimate": "Estimate",
    "cleaning": "Clean",
    "split": "Split",
    "sparsity": "Sparsity",
    "model": "Models",
}
"""Each step, in order, with the page where it is taken."""


@dataclass(frozen=True)
class Steps:
    current: dict[str, Section]
    """By name, in an order in which their code runs."""
    outdated: list[str]
    """The pages whose result came from other rules, parts or data than the table has now."""
    untaken: list[str]


def uncleaned(table: Table) -> Table:
    return Table(table.entry, Dataset(table.stored))


def gather(table: Table) -> Steps:
    raw = uncleaned(table)
    notes = journal.notes(table)
    if table.rules:
        section = sections.cleaning(table.effect(), raw.quality(), table.quality())
        section = section.model_copy(update={"table": raw.title, "python": table.python})
        notes["cleaning"] = journal.Note(step="cleaning", basis=table.version, section=section)

    stages, written = [raw.version, table.version], parts.find(table.entry)
    if written is None or written.basis != table.version:
        written = None
    elif written.has_train_part and (train := written.entry("train").current_blocks()):
        stages.append(train.fingerprint())

    def is_current(note: journal.Note) -> bool:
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
