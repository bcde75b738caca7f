"""Running the split that the Split page asks for: on trial, and then for good."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aliquot import workspace
from aliquot.api.splitting import Split, split
from aliquot.charts import sections
from aliquot.split.report import SplitReport
from aliquot.tasks import Progress, part_of
from aliquot.ui import jobs, journal, parts, scheduler
from aliquot.ui.table import Table
from aliquot.ui.text import Code, command, python_call

_TRIAL_CELLS, _TRIAL_BYTES, _FEWEST_ROWS = 500_000, 2 * 10**7, 1000


@dataclass(frozen=True)
class Outcome:
    split: Split
    report: SplitReport
    scale: float = 1
    """How many of the table's rows each of the split's stands for."""


@dataclass(frozen=True)
class Request:
    table: Table
    options: dict[str, Any]
    target: str

    @property
    def _needs_blocks(self) -> bool:
        return "blocks" in self.options or bool(self.table.rules)

    @property
    def python(self) -> str:
        table = self.table
        if self._needs_blocks:
            start, call = (
                table.python,
                python_call("aq.split", Code("ds"), self.target, **self.options),
            )
        else:
            options = self.options | table.options
            start = "import aliquot as aq\n"
            call = python_call("aq.split", table.entry.location, self.target, **options)
        return f"{start}\nparts = {call}\nparts.report"

    @property
    def command(self) -> str:
        table = self.table
        if self._needs_blocks and table.is_ours and not table.rules:
            again = command(
                "split", "table.aq", self.target, **self.options, scheduler=scheduler.address()
            )
            return f"{table.command('partition', 'table.aq')}\n{again}"
        return table.command("split", self.target, **self.options)

    def trial(self, *, is_whole: bool) -> jobs.Job[Outcome]:
        """The split of every row, or of a sample that takes a moment, written nowhere."""

        def work(progress: Progress) -> Outcome:
            with tempfile.TemporaryDirectory(dir=workspace.folder("scratch")) as scratch:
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
            parts.keep(table.entry, written, table.version)
            checked(table, written)

        jobs.restart(parts.writing(table.version), work)

    def _split(self, target: str, progress: Progress, overwrite: bool = False) -> Split:
        # The file, not its blocks: those have lost the order and the spelling of its cells.
        table = self.table
        source, read = (
            (table.dataset, {}) if self._needs_blocks else (table.entry.location, table.read)
        )
        return split(source, target, overwrite=overwrite, progress=progress, **self.options | read)

    def _sample(self, target: str) -> tuple[Split, float]:
        blocks, wanted = self.table.dataset.blocks, trial_rows(self.table)
        count = min(len(blocks), math.ceil(wanted / blocks.sizes.max()))
        drawn = self.table.dataset.sample(blocks=count, parsed=True)
        rows = drawn.head(wanted)
        share = blocks.sizes[blocks.order(0)[:count]].sum() / blocks.sizes.sum()
        # Whole blocks are as good as random rows, and a sample has too few of a rare class.
        options = {n: v for n, v in self.options.items() if n not in ("blocks", "min_per_class")}
        return split(rows, target, **options), float(drawn.height / max(rows.height, 1) / share)


def trial_rows(table: Table) -> int:
    """As many rows as can be split and checked in a moment."""
    rows = max(_TRIAL_CELLS // len(table.layout), _FEWEST_ROWS)
    return max(min(rows, _TRIAL_BYTES // max(table.stored.manifest.row_bytes, 1)), 2)


def checked(table: Table, written: Split) -> jobs.Job[Outcome]:
    """The check of parts on disk, which goes into the report even if the user has moved on."""

    def work(progress: Progress) -> Outcome:
        report = written.check(progress=progress)
        python = request_of(table, written).python
        journal.note(table, "split", sections.split(written, report), python)
        return Outcome(written, report)

    return jobs.start(checking(written), work)


def checking(written: Split) -> tuple[str, ...]:
    return "check split", str(written.path), parts.identity(written)


def request_of(table: Table, written: Split) -> Request:
    return Request(table, written.manifest.recipe.options, str(written.path))
