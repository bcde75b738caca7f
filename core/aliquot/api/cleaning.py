"""Cleaning any table into a file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from aliquot import workspace
from aliquot.blocks.stored import Blocks
from aliquot.inputs import Location, Table, as_source
from aliquot.quality.export import Cleaning, check_target, write_rows, write_view
from aliquot.quality.program import Program
from aliquot.quality.rulefile import Rules
from aliquot.quality.rules import needs_the_table
from aliquot.quality.view import Cleaned
from aliquot.sources.reader import Reader
from aliquot.tasks import Progress, part_of, silent


def clean(
    source: Table,
    target: Location,
    rules: Rules,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
    **read: Any,
) -> Cleaning:
    """Apply rules to every row, and write .parquet, .csv or .tsv in source order, or a .aq dataset.

    The table is shuffled first only if a rule has to learn from it or to find duplicates in it.
    """
    resolved, path = as_source(source, read), Path(target).expanduser()
    kind, _ = check_target(path, resolved.paths, overwrite=overwrite)
    if isinstance(resolved, Blocks) or kind == ".aq" or any(map(needs_the_table, rules)):
        with workspace.blocks_of(resolved, progress) as blocks:
            return write_view(
                Cleaned(blocks, rules, progress=progress),
                path,
                overwrite=overwrite,
                progress=progress,
            )
    reader = Reader(resolved)
    reader.settle_types(part_of(progress, 0, 0.3))
    program = Program.of(reader.layout, rules)
    report = write_rows(
        reader, program, path, overwrite=overwrite, progress=part_of(progress, 0.3, 1)
    )
    return replace(report, notes=[*reader.notes, *report.notes])
