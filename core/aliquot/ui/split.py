"""The Split page's settings, and running the split that they ask for."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import streamlit as st

from aliquot import workspace
from aliquot.api.splitting import Split, split
from aliquot.estimate.profile import is_small
from aliquot.split.report import SplitReport
from aliquot.tasks import Progress, part_of
from aliquot.ui import jobs, widgets
from aliquot.ui.tables import Table
from aliquot.ui.text import command, python_call

ROWS, TIME, KEY, BLOCKS = KINDS = ("At random", "By time", "By a key's hash", "By whole blocks")
TWO, THREE, FOLDS = SHAPES = ("Train, test", "Train, validation, test", "Folds")
_FORMATS = {"Parquet": None, "CSV": "csv"}
_FEW_VALUES = 20


@dataclass(frozen=True)
class Outcome:
    split: Split
    report: SplitReport
    is_kept: bool


@dataclass(frozen=True)
class Request:
    table: Table
    options: dict[str, Any]
    target: str
    overwrite: bool

    @property
    def _needs_blocks(self) -> bool:
        return "blocks" in self.options or bool(self.table.rules)

    def job(self, *, is_asked: bool) -> jobs.Job[Outcome] | None:
        """The writing, once it was asked for. Until then a small table gets a trial run."""
        trial = ("split", self.table.version, repr(self.options))
        if is_asked:
            jobs.forget((*trial, self.target))
            return jobs.start((*trial, self.target), self._write)
        if written := jobs.find((*trial, self.target)):
            return written
        outline = self.table.dataset.blocks.outline()
        if is_small(outline.rows, len(outline.schema), outline.size):
            return jobs.start(trial, self._try)
        return None

    def reproduce(self) -> None:
        table, options = self.table, self.options
        if self._needs_blocks:
            call = python_call("aq.split", self.target, **options).replace("(", "(ds, ", 1)
            python = f"{table.python}\nparts = {call}\nparts.report"
            line = table.command("split", self.target, **options)
            if table.is_ours and not table.rules:
                again = command("split", "table.aq", self.target, **options)
                line = f"{table.command('partition', 'table.aq')}\n{again}"
        else:
            call = python_call(
                "aq.split", table.entry.location, self.target, **options | table.read
            )
            python = f"import aliquot as aq\n\nparts = {call}\nparts.report"
            line = table.command("split", self.target, **options)
        widgets.reproduce(python, line)

    def _write(self, progress: Progress) -> Outcome:
        written = self._split(Path(self.target), part_of(progress, 0, 0.6))
        return Outcome(written, written.check(progress=part_of(progress, 0.6, 1)), True)

    def _try(self, progress: Progress) -> Outcome:
        with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
            tried = self._split(Path(scratch, "split"), part_of(progress, 0, 0.6))
            return Outcome(tried, tried.check(progress=part_of(progress, 0.6, 1)), False)

    def _split(self, target: Path, progress: Progress) -> Split:
        # The file, not its blocks: those have lost the order and the spelling of its cells.
        table = self.table
        source, read = (
            (table.dataset, {}) if self._needs_blocks else (table.entry.location, table.read)
        )
        options = self.options | read
        return split(source, target, overwrite=self.overwrite, progress=progress, **options)


def settings(table: Table) -> Request:
    kind = st.selectbox("Split", KINDS[:-1] if table.rules else KINDS)
    options = _sizes() | (_at_random(table) if kind == ROWS else _otherwise(table, kind))
    seed, form = st.columns(2)
    options["seed"] = seed.number_input("Seed", 0, 2**31, disabled=kind == TIME)
    if kind != BLOCKS:
        options["format"] = _FORMATS[form.selectbox("Format", _FORMATS)]
    stem = re.sub(r"[^\w-]+", "-", table.entry.name.partition(".")[0]).strip("-") or "table"
    suggested = str(Path.cwd() / f"{stem}-split")
    target = st.text_input("Folder for the parts", suggested).strip().strip("\"'") or suggested
    overwrite = st.checkbox("Replace an earlier split there")
    return Request(table, {name: own for name, own in options.items() if own}, target, overwrite)


def _sizes() -> dict[str, Any]:
    shape = st.selectbox("Parts", SHAPES)
    if shape == FOLDS:
        return {"folds": st.number_input("Folds", 2, 100, 5)}
    names, usual = (["test"], 20) if shape == TWO else (["validation", "test"], 10)
    percents = {
        name: column.number_input(f"{name.capitalize()}, %", 1, 99, usual)
        for name, column in zip(names, st.columns(len(names)), strict=True)
    }
    percents = {"train": 100 - sum(percents.values())} | percents
    return {"sizes": {name: percent / 100 for name, percent in percents.items()}}


def _at_random(table: Table) -> dict[str, Any]:
    blocks, version = table.dataset.blocks, table.version
    plain = blocks.layout.of_kind("number", "time", "boolean", "text")
    stratify = st.multiselect("Keep the classes even in", plain, key=f"stratify-{version}")
    options: dict[str, Any] = {"stratify": stratify}
    ordered = blocks.layout.of_kind("number", "time")
    distinct = table.stored.distinct
    if any(
        n in ordered and (n not in distinct or distinct[n].value > _FEW_VALUES) for n in stratify
    ):
        options["bins"] = st.number_input("Classes to cut a number into", 2, 100, 10)
    options["group"] = st.multiselect("Keep each group in one part", plain, key=f"group-{version}")
    options["duplicates_together"] = st.checkbox("Keep identical rows together")
    if stratify and not (options["group"] or options["duplicates_together"]):
        options["min_per_class"] = st.number_input("Fewest rows of a class in a part", 0)
    return options


def _otherwise(table: Table, kind: str) -> dict[str, Any]:
    layout, version = table.dataset.blocks.layout, table.version
    if kind == KEY:
        st.caption("A row keeps its part as the table grows. Sizes are near, not exact.")
        key = st.multiselect("Key", layout.names, key=f"key-{version}", placeholder="Row position")
        return {"key": key, "coin": not key}
    if kind == TIME:
        if not (times := layout.of_kind("time") + layout.of_kind("number")):
            st.info("This table has no dates or numbers to order its rows by.")
            st.stop()
        return {
            "time": st.selectbox("Time", times, key=f"time-{version}"),
            "gap": st.text_input("Gap before each cut", placeholder="12h, 7d, 2w").strip(),
        }
    st.caption("Instant at any size. Each part is a dataset, and sizes are in whole blocks.")
    return {"blocks": True}
