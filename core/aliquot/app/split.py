"""The Split page: its settings, a trial run, and the parts with their check."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import streamlit as st

from aliquot.api.splitting import Split, split
from aliquot.app import inputs, jobs, journal, page, parts, widgets
from aliquot.app.code import Expression, command, python_call
from aliquot.app.markdown import escape
from aliquot.app.settings import Settings
from aliquot.app.table import PageTable
from aliquot.app.widgets import draw
from aliquot.display import split as display
from aliquot.display.document import Notes, Plot, Rows, Text, describe
from aliquot.engine.executor import Progress, part_of
from aliquot.io.storage import cache_folder, locate
from aliquot.splitting.keys import PARTITION_ROWS
from aliquot.splitting.report import SplitReport

_TRIAL_CELLS, _TRIAL_BYTES, _FEWEST_ROWS = 500_000, 2 * 10**7, 1000

ROWS, TIME, KEY, BLOCKS = KINDS = ("At random", "By time", "By a key's hash", "By whole blocks")
TWO, THREE, FOLDS = SHAPES = ("Train, test", "Train, validation, test", "Folds")
_FORMATS = {"Parquet": None, "CSV": "csv"}
_FEW_VALUES = 20


@dataclass(frozen=True)
class Outcome:
    split: Split
    report: SplitReport
    scale: float = 1
    """How many of the table's rows each of the split's stands for."""


@dataclass(frozen=True)
class Request:
    table: PageTable
    options: dict[str, Any]
    target: str

    @property
    def _needs_blocks(self) -> bool:
        return "blocks" in self.options or bool(self.table.rules)

    @property
    def _repeatable(self) -> dict[str, Any]:
        return self.options | {"overwrite": True}

    @property
    def python(self) -> str:
        table, options = self.table, self._repeatable
        start, source = table.python, Expression("ds")
        if self._shuffled:
            every = table.options | self._shuffling
            shuffle = python_call("aq.partition", table.location, self._shuffled, **every)
            start = f"import aliquot as aq\n\nds = {shuffle}"
        elif not self._needs_blocks:
            start, source = "import aliquot as aq\n", Expression(repr(table.location))
            options |= table.options
        call = python_call("aq.split", source, self.target, **options)
        return f"{start}\nparts = {call}\nprint(parts)\nprint(parts.report)"

    @property
    def command(self) -> str:
        table, options = self.table, self._repeatable
        if self._shuffled:
            again = command(
                "split", self._shuffled, self.target, **options, scheduler=jobs.address()
            )
            return f"{table.command('partition', self._shuffled, **self._shuffling)}\n{again}"
        return table.command("split", self.target, **options)

    @property
    def _shuffled(self) -> str | None:
        """Where code puts the full shuffle that a split by blocks needs, unless the user has one."""
        is_needed = "blocks" in self.options and self.table.is_ours
        return self.table.output_name("blocks", ".aq") if is_needed else None

    @property
    def _shuffling(self) -> dict[str, Any]:
        """The options that give the page's blocks. A small table's are a sample of all its rows."""
        blocks = self.table.stored
        return {"keep": blocks.table_rows if blocks.manifest.sampling else None, "overwrite": True}

    def trial(self, *, is_whole: bool) -> jobs.Job[Outcome]:
        """The split of every row, or of a sample that takes a moment, written nowhere."""

        def work(progress: Progress) -> Outcome:
            with tempfile.TemporaryDirectory(dir=cache_folder("scratch")) as scratch:
                target, first = str(Path(scratch, "split")), part_of(progress, 0, 0.6)
                tried, scale = (
                    (self._split(target, first), 1.0) if is_whole else self._sample(target)
                )
                return Outcome(tried, tried.check(progress=part_of(progress, 0.6, 1)), scale)

        return jobs.start(("trial split", self.table.version, repr(self.options), is_whole), work)

    def write(self, *, overwrite: bool) -> None:
        """Start on the parts, which the later pages then use."""
        table = self.table

        def work(progress: Progress) -> None:
            written = self._split(self.target, progress, overwrite)
            parts.save(table.entry, written, table.basis)
            checked(table, written)

        jobs.restart(parts.job(table.version), work)

    def _split(self, target: str, progress: Progress, overwrite: bool = False) -> Split:
        source = self.table.dataset if self._needs_blocks else self.table.in_order
        return split(source, target, overwrite=overwrite, progress=progress, **self.options)

    def _sample(self, target: str) -> tuple[Split, float]:
        blocks, wanted = self.table.dataset.blocks, trial_rows(self.table)
        count = min(len(blocks), math.ceil(wanted / blocks.sizes.max()))
        drawn = self.table.dataset.sample(blocks=count, parsed=True)
        rows = drawn.head(wanted)
        share = blocks.sizes[blocks.order(0)[:count]].sum() / blocks.table_rows
        # Whole blocks are as good as random rows, and a sample has too few of a rare class.
        options = {n: v for n, v in self.options.items() if n not in ("blocks", "min_per_class")}
        return split(rows, target, **options), float(drawn.height / max(rows.height, 1) / share)


def trial_rows(table: PageTable) -> int:
    """As many rows as can be split and checked in a moment."""
    rows = max(_TRIAL_CELLS // len(table.schema), _FEWEST_ROWS)
    return max(min(rows, _TRIAL_BYTES // max(table.stored.manifest.row_bytes, 1)), 2)


def checked(table: PageTable, written: Split) -> jobs.Job[Outcome]:
    """The check of parts on disk, which goes into the report even if the user has moved on."""

    def work(progress: Progress) -> Outcome:
        report = written.check(progress=progress)
        python = request_of(table, written).python
        journal.note(table, "split", describe(written, report=report), python)
        return Outcome(written, report)

    return jobs.start(checking(written), work)


def checking(written: Split) -> tuple[str, ...]:
    return "check split", str(written.path), parts.identity(written)


def request_of(table: PageTable, written: Split) -> Request:
    return Request(table, written.manifest.recipe.options, str(written.path))


def ask(table: PageTable) -> Request:
    """The split that the settings describe. The button above them starts writing it."""
    is_clicked = st.button("Write the parts", type="primary", width="stretch")
    where, kept = st.empty(), table.settings("split")
    kind = kept.selectbox("kind", "Split", KINDS[:-1] if table.rules else KINDS, ROWS)
    options = _sizes(kept) | (
        _at_random(table, kept) if kind == ROWS else _otherwise(table, kept, kind)
    )
    seed, form = st.columns([2, 3])
    with seed:
        options["seed"] = kept.number_input(
            "seed", "Seed", 0, min_value=0, max_value=2**31, disabled=kind == TIME
        )
    if kind != BLOCKS:
        with form:
            options["format"] = _FORMATS[kept.selectbox("format", "Format", _FORMATS, "Parquet")]
    suggested = table.output_name("split")
    target, overwrite = inputs.destination("Folder for the parts", suggested, kept, "folder")
    where.caption(f"to the folder {escape(locate(target))}")
    request = Request(table, {name: own for name, own in options.items() if own}, target)
    if is_clicked:
        request.write(overwrite=overwrite)
        st.rerun()
    return request


def start_over(table: PageTable, written: Split) -> None:
    jobs.forget(checking(written))
    parts.forget(table.entry)


def _sizes(kept: Settings) -> dict[str, Any]:
    shape = kept.selectbox("parts", "Parts", SHAPES, TWO)
    if shape == FOLDS:
        return {"folds": kept.number_input("folds", "Folds", 5, min_value=2, max_value=100)}
    names, usual = (["test"], 20) if shape == TWO else (["validation", "test"], 10)
    percents = {}
    for name, column in zip(names, st.columns(len(names)), strict=True):
        with column:
            percents[name] = kept.number_input(
                f"{name} of {len(names) + 1}",
                f"{name.capitalize()}, %",
                usual,
                min_value=1,
                max_value=99,
            )
    percents = {"train": 100 - sum(percents.values())} | percents
    return {"sizes": {name: percent / 100 for name, percent in percents.items()}}


def _at_random(table: PageTable, kept: Settings) -> dict[str, Any]:
    plain = table.schema.of_kind("number", "time", "boolean", "text")
    stratify = kept.multiselect(
        "stratify", "Stratify by", plain, placeholder="the column to predict"
    )
    options: dict[str, Any] = {"stratify": stratify}
    ordered = [name for name in stratify if table.schema[name].kind in ("number", "time")]
    if table.with_values(ordered, _FEW_VALUES + 1, float("inf")):
        options["bins"] = kept.number_input(
            "bins", "Classes to cut a number into", 10, min_value=2, max_value=100
        )
    options["group"] = kept.multiselect(
        "group", "Keep each group in one part", plain, placeholder="such as a user's id"
    )
    options["duplicates_together"] = kept.checkbox("together", "Keep identical rows together")
    if stratify and not (options["group"] or options["duplicates_together"]):
        options["min_per_class"] = kept.number_input(
            "fewest", "Fewest rows of a class in a part", 0, min_value=0
        )
    return options


def _otherwise(table: PageTable, kept: Settings, kind: str) -> dict[str, Any]:
    schema = table.schema
    if kind == KEY:
        st.caption("A row keeps its part as the table grows. Sizes are near, not exact.")
        key = kept.multiselect("key", "Key", schema.names, placeholder="Row position")
        return {"key": key, "coin": not key}
    if kind == TIME:
        if not (times := schema.of_kind("time") + schema.of_kind("number")):
            st.info("This table has no dates or numbers to order its rows by.")
            st.stop()
        return {
            "time": kept.selectbox("time", "Time", times, times[0]),
            "gap": kept.text_input("gap", "Gap before each cut", placeholder="12h, 7d, 2w").strip(),
        }
    if not table.stored.is_complete:
        st.info("This needs every block, and only a sample of this table is kept as blocks.")
        page.link("Blocks", table.entry, "Shuffle every row")
        st.stop()
    st.caption("Instant at any size. Each part is a dataset, and sizes are in whole blocks.")
    return {"blocks": True}


def verdicts(outcome: Outcome) -> None:
    report = outcome.report
    # A sample that shows no leak does not clear the table, and its parts differ more by chance.
    basis, good = ("", "green") if outcome.scale == 1 else ("In the sample: ", "gray")
    leaks, drift = display.leak_verdict(report), escape(display.drift_verdict(report))
    st.markdown(
        f":{good if report.passed else 'red'}-background[{basis}{leaks}] "
        f":{'orange' if report.drifting else good}-background[{drift}]"
    )
    draw(Notes(outcome.split.notes))
    views = {"Drift": _drift, "Class balance": _balance, "Leaks": _leaks}
    exact = {"Apportioning": _apportioning} if outcome.scale == 1 else {}
    widgets.tabs("view", views | exact, outcome.split, report)


def _drift(split: Split, report: SplitReport) -> None:
    draw(display.drifting(report))
    if columns := list(dict.fromkeys(own.column for own in report.drift)):
        draw(Plot(display.spread(report, st.selectbox("Look closer at", columns))))


def _balance(split: Split, report: SplitReport) -> None:
    unasked = Text("Choose a column whose classes to keep even.", "caption")
    draw(display.classes(report) if report.balance.height else unasked)


def _leaks(split: Split, report: SplitReport) -> None:
    st.caption("A leak lets a model see in training what it is later tested on.")
    draw(display.leakage(report))


def _apportioning(split: Split, report: SplitReport) -> None:
    if not split.manifest.partitions:
        st.caption("Whole blocks were assigned, so no rows were apportioned.")
        return
    st.caption(
        f"Rows are assigned in partitions of {PARTITION_ROWS:,}. In a plain split each gives a part "
        "its quota, rounded at random so that the totals are exact."
    )
    if len(split.manifest.partitions) > 1:
        draw(Plot(display.apportioning(split)))
    draw(Rows(split.apportioning()))
